"""Writes the first SKILL.md of a new skill or role."""

import os
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.skills.skill import FILE_NAME, name_key
from cmux_team.skills.specification import field_errors
from cmux_team.store import front_matter
from cmux_team.store.files import atomic_write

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
