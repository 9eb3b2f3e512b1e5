"""Sets up a project: a first `.agent/climpt/`, and a `climpt-<c1>` command for each profile."""

import shlex
import sys
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.prompts.library import FOLDER, Library
from cmux_team.prompts.registry import write_registry
from cmux_team.prompts.template import DEFAULT, safe_name
from cmux_team.store.files import atomic_write, read_text

STARTER = Path(__file__).parent / "starter"
LINK_MARKER = "# Made by `cmux-team prompt link`."

_APP_YML = """working_dir: "{folder}"
app_prompt:
  base_dir: "prompts/{c1}"
app_schema:
  base_dir: "schema/{c1}"
"""
# Climpt itself accepts only a few words unless it is given patterns.
_USER_YML = """params:
  two:
    directiveType:
      pattern: "^[a-z0-9_-]+$"
    layerType:
      pattern: "^[a-z0-9_-]+$"
"""


def create_starter_prompts(library: Library) -> list[Path]:
    """Write the starter prompts and return their paths. Does nothing if there are profiles already."""
    if library.profile_names():
        return []
    prompts = {library.prompts / file.relative_to(STARTER): read_text(file) for file in STARTER.rglob("*.md")}
    files = dict(prompts)
    for c1 in (folder.name for folder in STARTER.iterdir() if folder.is_dir()):
        files[library.config / f"{c1}-app.yml"] = _APP_YML.format(folder=FOLDER, c1=c1)
        files[library.config / f"{c1}-user.yml"] = _USER_YML
    for path, text in files.items():
        if not path.exists():
            atomic_write(path, text)
    write_registry(library)
    return sorted(prompts)


def link(library: Library, folder: Path, *, force: bool = False) -> list[Path]:
    """Write a `climpt-<c1>` script for each profile. It uses the prompts of the project that it is run in."""
    names = [safe_name(name, "a profile") for name in library.profile_names()]
    if not names:
        raise TeamError(f"There are no profiles in {library.folder}. Run `cmux-team prompt init` first.")
    scripts = {folder / ("climpt" if name == DEFAULT else f"climpt-{name}"): name for name in names}
    foreign = [
        str(path) for path in scripts if path.exists() and LINK_MARKER.encode() not in path.read_bytes()
    ]
    if foreign and not force:
        raise TeamError(f"Another program is at {', '.join(foreign)}. Choose another --dir, or add --force.")
    for path, name in scripts.items():
        command = shlex.join([sys.executable, "-P", "-m", "cmux_team", "prompt", f"--config={name}"])
        atomic_write(path, f'#!/bin/sh\n{LINK_MARKER}\nexec {command} "$@"\n', mode=0o777)
    return list(scripts)
