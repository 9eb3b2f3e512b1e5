"""Adds, updates and removes the skills in `.team/skills/`, and records each in `.team/skills.lock`.

Every skill is first fetched, copied to a scratch folder and checked. Only then is anything changed.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills import sources
from cmux_team.skills.skill import Skill, load, name_key
from cmux_team.skills.sources import copy_skill, digest
from cmux_team.store.files import atomic_write, read_text
from cmux_team.store.team import Team


class SkillOrigin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The arguments of `skills add`, which `skills update` uses again."""

    source: str
    ref: str | None = None
    plugin: str | None = None


class Pin(msgspec.Struct, frozen=True):
    """The exact version of a skill that is installed."""

    origin: SkillOrigin
    commit: str | None  # None for a folder with uncommitted changes, or outside git
    path: str
    sha256: str


class _LockFile(msgspec.Struct):
    skills: dict[str, Pin] = {}


class SkillChange(NamedTuple):
    name: str
    outcome: Literal["added", "updated", "unchanged"]
    commit: str | None


class InstallReport(NamedTuple):
    changes: list[SkillChange]
    notes: list[str]


class _Staged(NamedTuple):
    """A skill in the scratch folder, ready to be moved into place."""

    folder: Path
    pin: Pin


def add(team: Team, origin: SkillOrigin, only: Sequence[str] = (), *, force: bool = False) -> InstallReport:
    """Install the skills of `origin`: all of them, or `only` those named."""
    folder = Path(origin.source).expanduser()
    if not sources.is_url(origin.source) and folder.exists():
        folder = folder.resolve()
        is_shared = folder.is_relative_to(team.repository)  # so a colleague's clone has it too
        source = os.path.relpath(folder, team.root) if is_shared else str(folder)
        origin = msgspec.structs.replace(origin, source=source)
    notes: list[str] = []
    with _scratch(team) as scratch:
        staged = _stage(team, origin, [name_key(name) for name in only], scratch, notes)
        return InstallReport(_install(team, staged, scratch, force), notes)


def update(team: Team, names: Sequence[str] = (), *, force: bool = False) -> InstallReport:
    """Update the named skills, or all installed ones, from their sources."""
    pins = read_pins(team)
    by_origin: dict[SkillOrigin, list[str]] = {}
    for name in [_installed_name(name, pins) for name in names] or pins:
        by_origin.setdefault(pins[name].origin, []).append(name)
    notes: list[str] = []
    staged: dict[str, _Staged] = {}
    with _scratch(team) as scratch:
        for origin, wanted in by_origin.items():
            staged |= _stage(team, origin, wanted, scratch, notes)
        return InstallReport(_install(team, staged, scratch, force), notes)


def remove(team: Team, names: Sequence[str], *, force: bool = False) -> list[str]:
    with _scratch(team) as scratch, team.lock():
        pins = read_pins(team)
        removed = list(dict.fromkeys(_installed_name(name, pins) for name in names))
        for name in removed:
            if not force:
                _check_not_edited(team.skills / name, pins[name])
        for name in removed:
            _move_away(team.skills / name, scratch)
            del pins[name]
        write_pins(team, pins)
    return removed


def lock_file(team: Team) -> Path:
    return team.folder / "skills.lock"


def read_pins(team: Team) -> dict[str, Pin]:
    file = lock_file(team)
    if not file.exists():
        return {}
    try:
        pins = msgspec.json.decode(read_text(file), type=_LockFile).skills
    except msgspec.DecodeError as error:
        raise TeamError(f"{file} is damaged ({error}). Restore it from git.") from None
    for name in pins:
        if not name or name != name_key(name):
            raise TeamError(f"{file} lists {name!r}, which is not a skill's name. Remove that entry.")
    return pins


def write_pins(team: Team, pins: dict[str, Pin]) -> None:
    encoded = msgspec.json.encode(_LockFile(dict(sorted(pins.items()))))
    atomic_write(lock_file(team), msgspec.json.format(encoded, indent=2) + b"\n")


def _installed_name(name: str, pins: dict[str, Pin]) -> str:
    if name_key(name) not in pins:
        raise TeamError(f"`skills add` has installed no skill {name!r}.{did_you_mean(name, pins)}")
    return name_key(name)


@contextmanager
def _scratch(team: Team) -> Iterator[Path]:
    """A scratch folder on the same file system as the skills, so that one rename installs a skill."""
    team.run.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="skills-", dir=team.run) as folder:
        (Path(folder) / "new").mkdir()
        (Path(folder) / "old").mkdir()
        yield Path(folder)


def _stage(
    team: Team, origin: SkillOrigin, only: list[str], scratch: Path, notes: list[str]
) -> dict[str, _Staged]:
    source = sources.resolve_source(origin.source, origin.ref, team.root, scratch)
    found = sources.skills_in(source, origin.plugin, scratch)
    origin = SkillOrigin(sources.without_password(origin.source), origin.ref, found.plugin)
    skills = _load_all(found)
    source_notes = [note.replace(f"{found.source.root}/", "") for note in found.notes]
    if not skills:
        raise TeamError(
            "\n".join([f"{origin.source} has no skill: a folder with a SKILL.md.", *source_notes])
        )
    notes += source_notes
    for name in only:
        if name not in skills:
            raise TeamError(f"{origin.source} has no skill {name!r}.{did_you_mean(name, skills)}")
    chosen = [skill for name, skill in skills.items() if name in only or not only]
    copies = [_copy(skill, found.source.root, scratch, notes) for skill in chosen]
    commits = sources.commits_of(found.source, [skill.folder for skill in chosen], scratch)
    staged = {}
    for skill, copy, commit in zip(chosen, copies, commits, strict=True):
        path = str(skill.folder.relative_to(found.source.root))
        staged[skill.key] = _Staged(copy, Pin(origin, commit, path, digest(copy)))
    return staged


def _copy(skill: Skill, boundary: Path, scratch: Path, notes: list[str]) -> Path:
    if scratch.is_relative_to(skill.folder):
        raise TeamError(f"{skill.folder} holds this team, so it cannot be copied into it.")
    copy = scratch / "new" / skill.key
    copy_skill(skill.folder, copy, boundary)
    notes += [f"{skill.key}: {warning}" for warning in load(copy / skill.location.name).warnings]
    return copy


def _load_all(found: sources.SourceSkills) -> dict[str, Skill]:
    skills: dict[str, Skill] = {}
    for location in found.locations:
        try:
            skill = load(location)
        except TeamError as error:
            found.notes.append(f"Skipped: {error}")
            continue
        first = skills.setdefault(skill.key, skill)
        if first is not skill:
            found.notes.append(f"Skipped: {location} has the same name as {first.location}.")
    return skills


def _install(team: Team, staged: dict[str, _Staged], scratch: Path, force: bool) -> list[SkillChange]:
    with team.lock():
        pins = read_pins(team)
        for name, (_, pin) in staged.items():
            if not force:
                _check_can_replace(team.skills / name, pins.get(name), pin)
        changes = [_describe_change(team, name, pins.get(name), pin) for name, (_, pin) in staged.items()]
        for name, (folder, pin) in staged.items():
            team.skills.mkdir(exist_ok=True)
            _move_away(team.skills / name, scratch)
            folder.rename(team.skills / name)
            pins[name] = pin
            write_pins(team, pins)
    return changes


def _describe_change(team: Team, name: str, old: Pin | None, new: Pin) -> SkillChange:
    if not old:
        return SkillChange(name, "added", new.commit)
    is_same = digest(team.skills / name) == new.sha256
    return SkillChange(name, "unchanged" if is_same else "updated", new.commit)


def _check_can_replace(folder: Path, old: Pin | None, new: Pin) -> None:
    if not os.path.lexists(folder) or digest(folder) == new.sha256:
        return
    if not old or old.origin.source != new.origin.source:
        whose = f"came from {old.origin.source}" if old else "is the project's own"
        raise TeamError(f"{folder} exists, and {whose}. Add --force to replace it.")
    _check_not_edited(folder, old)


def _check_not_edited(folder: Path, pin: Pin) -> None:
    if folder.exists() and digest(folder) != pin.sha256:
        raise TeamError(f"{folder} was edited since it was added. Add --force to discard the edits.")


def _move_away(folder: Path, scratch: Path) -> None:
    if os.path.lexists(folder):
        folder.rename(scratch / "old" / folder.name)
