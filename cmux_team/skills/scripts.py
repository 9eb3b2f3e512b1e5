"""Finds a skill's script, and the command that runs it: on this machine, or in the skill's container."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, last_lines, slug
from cmux_team.skills.skill import Skill
from cmux_team.skills.sources import digest
from cmux_team.system import process

ENGINES = ("docker", "podman")
MOUNT_POINT = Path("/skill")
QUERY_TIMEOUT = 30.0
BUILD_TIMEOUT = 3600.0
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


def local_command(skill: Skill, script: Path, arguments: Sequence[str]) -> list[str]:
    command = [*interpreter(skill.folder / script), str(skill.folder / script), *arguments]
    if shutil.which(command[0]):
        return command
    if command[0] == "python3":
        return [sys.executable, *command[1:]]
    raise TeamError(f"{script} needs {command[0]}, which is not installed. Install it, and try again.")


# Containers, with docker or podman.


def dockerfile(skill: Skill) -> Path | None:
    """The skill's Dockerfile or Containerfile, if it has one."""
    candidates = [skill.folder / "Dockerfile", skill.folder / "Containerfile"]
    return next((path for path in candidates if path.is_file()), None)


def working_engine(skill: Skill, choices: Sequence[str] = ENGINES) -> str:
    causes = []
    for engine in choices:
        if not shutil.which(engine):
            causes.append(f"{engine} is not installed.")
        elif (result := process.run([engine, "version"], timeout=QUERY_TIMEOUT)).ok:
            return engine
        else:
            causes.append(f"{engine}: {last_lines(result.err, 1)}")
    remedy = "Start docker or podman, or use `skills run --engine none` to run it on this machine."
    raise TeamError("\n".join([f"The skill {skill.name} has a Dockerfile. {remedy}", *causes]))


def ensure_image(engine: str, skill: Skill) -> str:
    """Build the image if it is missing. Its tag is a hash of the skill's files, so an edit rebuilds it."""
    image = f"localhost/cmux-team-skill-{slug(skill.key, 'unnamed')}:{digest(skill.folder)[:16]}"
    if not process.run([engine, "image", "inspect", image], timeout=QUERY_TIMEOUT).ok:
        build = [engine, "build", f"--tag={image}", f"--file={dockerfile(skill)}", str(skill.folder)]
        result = process.run(build, timeout=BUILD_TIMEOUT)
        if not result.ok:
            raise TeamError(
                f"The image did not build. Fix {dockerfile(skill)}.\n{last_lines(result.output, 30)}"
            )
    return image


def container_command(engine: str, skill: Skill, script: Path, arguments: Sequence[str]) -> list[str]:
    """The command line. The current folder is mounted at the same path, so paths in arguments still work."""
    command = [*interpreter(skill.folder / script), str(MOUNT_POINT / script), *arguments]
    cwd = Path.cwd()
    return [
        *(engine, "run", "--rm", "--interactive", "--init", "--pull=never"),
        "--userns=keep-id" if engine == "podman" else f"--user={os.getuid()}:{os.getgid()}",
        f"--mount={_bind_mount(skill.folder.resolve(), MOUNT_POINT)},readonly",
        f"--mount={_bind_mount(cwd, cwd)}",
        f"--workdir={cwd}",
        f"--env=SKILL_DIR={MOUNT_POINT}",
        f"--entrypoint={command[0]}",
        ensure_image(engine, skill),
        *command[1:],
    ]


def _bind_mount(source: Path, target: Path) -> str:
    """The value for `--mount`. It is written as CSV, since a path may hold commas and quotes."""
    fields = ["type=bind", f"source={source}", f"target={target}"]
    return ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)
