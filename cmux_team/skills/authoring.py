"""For a skill's author: writes the first SKILL.md, and validates it with every warning as an error."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.skills.discovery import find_everything, role_places, skill_files, skill_places
from cmux_team.skills.skill import FILE_NAME, field_errors, load, name_key, unknown_field_errors
from cmux_team.store import front_matter
from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team

DESCRIPTION = "Say what this does and when to use it. An agent chooses by these words alone."
BODY = """# {name}

Write the steps that cover most cases here, in under 500 lines.

Put detail that is seldom needed in `references/`, and say here when to read each file. Put fixed
procedures in `scripts/`, and say here when to run each: `cmux-team skills run {name} SCRIPT`.
"""


def scaffold(place: Path, name: str, description: str | None = None) -> Path:
    fields = {"name": name, "description": description or DESCRIPTION}
    if error := next(field_errors(fields, name), None):
        valid_name = name_key(name)
        hint = f" Try {valid_name!r}." if valid_name and valid_name != name else ""
        raise TeamError(error + hint)
    if os.path.lexists(place / name):
        raise TeamError(f"{place / name} exists. Edit it, or choose another name.")
    atomic_write(place / name / FILE_NAME, front_matter.render(fields, BODY.format(name=name)))
    return place / name / FILE_NAME


class ValidationResult(NamedTuple):
    path: Path
    errors: list[str]


def validate(team: Team | None, targets: Sequence[str] = ()) -> list[ValidationResult]:
    """Validate these skills, or else all.

    A target is a name, a skill's folder or file, or a folder of skills.
    """
    results = []
    if not targets:
        for place in (*skill_places(team), *role_places(team)):
            results += _validate_folder(place)
    for target in targets:
        folder = _target_folder(team, target)
        no_skill = ValidationResult(folder, [f"There is no {FILE_NAME} here. Add one."])
        results += _validate_folder(folder) or [no_skill]
    return results


def _target_folder(team: Team | None, target: str) -> Path:
    path = Path(target).absolute()
    if path.is_dir():
        return path.resolve() if path.name == ".." else path
    if path.name.lower() == FILE_NAME.lower():
        return path.parent
    if "/" in target or path.exists():
        raise TeamError(f"{target} is neither a folder nor a {FILE_NAME}. Name a skill, or its folder.")
    return find_everything(team).named(target).folder


def _validate_folder(place: Path) -> list[ValidationResult]:
    skipped: dict[Path, str] = {}
    results = [
        ValidationResult(location.parent, _errors_in(location)) for location in skill_files(place, skipped)
    ]
    return [*results, ValidationResult(place, list(skipped.values()))] if skipped else results


def _errors_in(location: Path) -> list[str]:
    try:
        skill = load(location)
    except TeamError as error:
        return [str(error)]
    return [*skill.warnings, *unknown_field_errors(skill.fields)]
