"""Holds skills to the letter of the specification, where loading only warns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.skills.discovery import find_everything, skill_files, skill_places
from cmux_team.skills.roles import role_places
from cmux_team.skills.skill import FILE_NAME, load
from cmux_team.skills.specification import unknown_field_faults
from cmux_team.store.team import Team


class Verdict(NamedTuple):
    path: Path
    faults: list[str]


def validate(team: Team | None, targets: Sequence[str] = ()) -> list[Verdict]:
    """A target is a skill's name, its folder, its file or a folder of skills. None means every skill."""
    if not targets:
        return [verdict for place in (*skill_places(team), *role_places(team)) for verdict in _under(place)]
    folders = [_folder(team, target) for target in targets]
    return [
        verdict
        for folder in folders
        for verdict in _under(folder) or [Verdict(folder, [f"There is no {FILE_NAME} here. Add one."])]
    ]


def _folder(team: Team | None, target: str) -> Path:
    path = Path(target).absolute()
    if path.is_dir():
        return path.resolve() if path.name == ".." else path
    if path.name.lower() == FILE_NAME.lower():
        return path.parent
    if "/" in target or path.exists():
        raise TeamError(f"{target} is neither a folder nor a {FILE_NAME}. Name a skill, or its folder.")
    return find_everything(team).named(target).folder


def _under(place: Path) -> list[Verdict]:
    skipped: list[str] = []
    verdicts = [Verdict(location.parent, _faults(location)) for location in skill_files(place, skipped)]
    return [*verdicts, Verdict(place, skipped)] if skipped else verdicts


def _faults(location: Path) -> list[str]:
    try:
        skill = load(location)
    except TeamError as error:
        return [str(error)]
    return [*skill.warnings, *unknown_field_faults(skill.fields)]
