"""Adds, updates and removes the skills in `.team/skills/`. All is fetched and checked before any change."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills import marketplace, sources, tree
from cmux_team.skills.lock import Origin, Pin, read_pins, write_pins
from cmux_team.skills.skill import Skill, load, name_key
from cmux_team.store.team import Team


class Change(NamedTuple):
    name: str
    outcome: Literal["added", "updated", "unchanged"]
    commit: str | None


class Report(NamedTuple):
    changes: list[Change]
    notes: list[str]


class _Staged(NamedTuple):
    folder: Path
    pin: Pin


def add(team: Team, origin: Origin, only: Sequence[str] = (), *, force: bool = False) -> Report:
    """Install what `origin` offers, or `only` some of it."""
    if not sources.is_url(origin.source) and (folder := Path(origin.source).expanduser()).exists():
        folder = folder.resolve()
        is_shared = folder.is_relative_to(team.repository)  # so a colleague's clone has it too
        source = os.path.relpath(folder, team.root) if is_shared else str(folder)
        origin = msgspec.structs.replace(origin, source=source)
    notes: list[str] = []
    with _scratch(team) as scratch:
        staged = _stage(team, origin, [name_key(name) for name in only], scratch, notes)
        return Report(_install(team, staged, scratch, force), notes)


def update(team: Team, names: Sequence[str] = (), *, force: bool = False) -> Report:
    """Move skills, or all that were added, to what their sources have now."""
    pins = read_pins(team)
    by_origin: dict[Origin, list[str]] = {}
    for name in [_pinned(name, pins) for name in names] or pins:
        by_origin.setdefault(pins[name].origin, []).append(name)
    notes: list[str] = []
    staged: dict[str, _Staged] = {}
    with _scratch(team) as scratch:
        for origin, wanted in by_origin.items():
            staged |= _stage(team, origin, wanted, scratch, notes)
        return Report(_install(team, staged, scratch, force), notes)


def remove(team: Team, names: Sequence[str], *, force: bool = False) -> list[str]:
    with _scratch(team) as scratch, team.lock():
        pins = read_pins(team)
        removed = list(dict.fromkeys(_pinned(name, pins) for name in names))
        for name in [] if force else removed:
            _refuse_to_lose_edits(team.skills / name, pins[name])
        for name in removed:
            _move_away(team.skills / name, scratch)
            del pins[name]
        write_pins(team, pins)
    return removed


def _pinned(name: str, pins: dict[str, Pin]) -> str:
    if name_key(name) not in pins:
        raise TeamError(f"`skills add` has installed no skill {name!r}.{did_you_mean(name, pins)}")
    return name_key(name)


@contextmanager
def _scratch(team: Team) -> Iterator[Path]:
    """On the skills' own file system, so that a skill moves in by one rename."""
    team.run.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="skills-", dir=team.run) as folder:
        (Path(folder) / "new").mkdir()
        (Path(folder) / "old").mkdir()
        yield Path(folder)


def _stage(
    team: Team, origin: Origin, only: list[str], scratch: Path, notes: list[str]
) -> dict[str, _Staged]:
    source = sources.obtain(origin.source, origin.ref, team.root, scratch)
    offer = marketplace.offer(source, origin.plugin, scratch)
    origin = Origin(sources.without_password(origin.source), origin.ref, offer.plugin)
    skills = _readable(offer)
    said = [note.replace(f"{offer.tree.root}/", "") for note in offer.notes]
    if not skills:
        raise TeamError("\n".join([f"{origin.source} has no skill: a folder with a SKILL.md.", *said]))
    notes += said
    if (unknown := next((name for name in only if name not in skills), None)) is not None:
        raise TeamError(f"{origin.source} has no skill {unknown!r}.{did_you_mean(unknown, skills)}")
    chosen = [skill for name, skill in skills.items() if name in only or not only]
    copies = [_copy(skill, offer.tree.root, scratch, notes) for skill in chosen]
    commits = sources.commits_of(offer.tree, [skill.folder for skill in chosen], scratch)
    staged = {}
    for skill, copy, commit in zip(chosen, copies, commits, strict=True):
        path = str(skill.folder.relative_to(offer.tree.root))
        staged[skill.key] = _Staged(copy, Pin(origin, commit, path, tree.digest(copy)))
    return staged


def _copy(skill: Skill, boundary: Path, scratch: Path, notes: list[str]) -> Path:
    if scratch.is_relative_to(skill.folder):
        raise TeamError(f"{skill.folder} holds this team, so it cannot be copied into it.")
    tree.copy(skill.folder, copy := scratch / "new" / skill.key, boundary)
    notes += [f"{skill.key}: {warning}" for warning in load(copy / skill.location.name).warnings]
    return copy


def _readable(offer: marketplace.Offer) -> dict[str, Skill]:
    skills: dict[str, Skill] = {}
    for location in offer.locations:
        try:
            skill = load(location)
        except TeamError as error:
            offer.notes.append(f"Skipped: {error}")
            continue
        if (first := skills.setdefault(skill.key, skill)) is not skill:
            offer.notes.append(f"Skipped: {location} has the same name as {first.location}.")
    return skills


def _install(team: Team, staged: dict[str, _Staged], scratch: Path, force: bool) -> list[Change]:
    with team.lock():
        pins = read_pins(team)
        for name, (_, pin) in staged.items():
            if not force:
                _refuse_to_replace(team.skills / name, pins.get(name), pin)
        changes = [_change(team, name, pins.get(name), pin) for name, (_, pin) in staged.items()]
        for name, (folder, pin) in staged.items():
            team.skills.mkdir(exist_ok=True)
            _move_away(team.skills / name, scratch)
            folder.rename(team.skills / name)
            pins[name] = pin
            write_pins(team, pins)
    return changes


def _change(team: Team, name: str, old: Pin | None, new: Pin) -> Change:
    is_same = tree.digest(team.skills / name) == new.sha256
    return Change(name, "added" if not old else "unchanged" if is_same else "updated", new.commit)


def _refuse_to_replace(folder: Path, old: Pin | None, new: Pin) -> None:
    if not os.path.lexists(folder) or tree.digest(folder) == new.sha256:
        return
    if not old or old.origin.source != new.origin.source:
        whose = f"came from {old.origin.source}" if old else "is the project's own"
        raise TeamError(f"{folder} exists, and {whose}. Add --force to replace it.")
    _refuse_to_lose_edits(folder, old)


def _refuse_to_lose_edits(folder: Path, pin: Pin) -> None:
    if folder.exists() and tree.digest(folder) != pin.sha256:
        raise TeamError(f"{folder} was edited since it was added. Add --force to discard the edits.")


def _move_away(folder: Path, scratch: Path) -> None:
    if os.path.lexists(folder):
        folder.rename(scratch / "old" / folder.name)
