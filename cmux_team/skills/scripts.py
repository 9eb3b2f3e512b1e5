"""Finds a skill's script, and the program that runs it."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills.skill import Skill

INTERPRETERS = {
    ".py": "python3",
    ".sh": "sh",
    ".bash": "bash",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".ts": "node",
    ".rb": "ruby",
    ".pl": "perl",
}


def find_script(skill: Skill, name: str) -> Path:
    """The script's path within the skill. `scripts/` and the extension may be left out."""
    root = skill.folder.resolve()
    without_extension = [path for path in sorted((root / "scripts").glob("*")) if path.stem == name]
    for path in (root / name, root / "scripts" / name, *without_extension):
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(root):
            raise TeamError(f"{name} is outside the skill {skill.name}. Name one of its own scripts.")
        if real.is_file():
            return real.relative_to(root)
    scripts = [
        str(path) for path in skill.resources() if "scripts" in path.parts or path.suffix in INTERPRETERS
    ]
    raise TeamError(f"The skill {skill.name} has no script {name!r}.{did_you_mean(name, scripts)}")


def interpreter(script: Path) -> list[str]:
    """The command that runs the script. We read `#!` ourselves, as copies often lose the executable bit."""
    with script.open("rb") as file:
        first_line = file.readline(512).decode("utf-8-sig", errors="replace")
    if first_line.startswith("#!") and (words := first_line[2:].strip().split(maxsplit=1)):
        return words
    if script.suffix in INTERPRETERS:
        return [INTERPRETERS[script.suffix]]
    if os.access(script, os.X_OK):
        return []
    raise TeamError(f"Cannot tell which program runs {script}. Start it with a `#!` line.")


def on_this_machine(skill: Skill, script: Path, arguments: Sequence[str]) -> list[str]:
    command = [*interpreter(skill.folder / script), str(skill.folder / script), *arguments]
    if shutil.which(command[0]):
        return command
    if command[0] == "python3":
        return [sys.executable, *command[1:]]
    raise TeamError(f"{script} needs {command[0]}, which is not installed. Install it, and try again.")
