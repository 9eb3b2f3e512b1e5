"""Runs a script in the image that its skill's Dockerfile describes, with docker or podman."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.text import last_lines, slug
from cmux_team.skills.scripts import interpreter
from cmux_team.skills.skill import Skill
from cmux_team.skills.tree import digest
from cmux_team.system import process

ENGINES = ("docker", "podman")
MOUNT_POINT = Path("/skill")
ANSWER_TIMEOUT = 30.0
BUILD_TIMEOUT = 3600.0


def recipe(skill: Skill) -> Path | None:
    return next(filter(Path.is_file, (skill.folder / "Dockerfile", skill.folder / "Containerfile")), None)


def working_engine(skill: Skill, choices: Sequence[str] = ENGINES) -> str:
    causes = []
    for engine in choices:
        if not shutil.which(engine):
            causes.append(f"{engine} is not installed.")
        elif (answer := process.run([engine, "version"], timeout=ANSWER_TIMEOUT)).ok:
            return engine
        else:
            causes.append(f"{engine}: {last_lines(answer.err, 1)}")
    remedy = "Start docker or podman, or use `skills run --engine none` to run it on this machine."
    raise TeamError("\n".join([f"The skill {skill.name} has a Dockerfile. {remedy}", *causes]))


def built_image(engine: str, skill: Skill) -> str:
    """The tag follows the skill's files, so it is built once for each version of them."""
    image = f"localhost/cmux-team-skill-{slug(skill.key, 'unnamed')}:{digest(skill.folder)[:16]}"
    if not process.run([engine, "image", "inspect", image], timeout=ANSWER_TIMEOUT).ok:
        build = [engine, "build", f"--tag={image}", f"--file={recipe(skill)}", str(skill.folder)]
        if not (result := process.run(build, timeout=BUILD_TIMEOUT)).ok:
            raise TeamError(
                f"The image did not build. Mend {recipe(skill)}.\n{last_lines(result.output, 30)}"
            )
    return image


def in_container(engine: str, skill: Skill, script: Path, arguments: Sequence[str]) -> list[str]:
    """The current folder keeps its path inside, so that paths among the arguments stay true."""
    command = [*interpreter(skill.folder / script), str(MOUNT_POINT / script), *arguments]
    here = Path.cwd()
    return [
        *(engine, "run", "--rm", "--interactive", "--init", "--pull=never"),
        "--userns=keep-id" if engine == "podman" else f"--user={os.getuid()}:{os.getgid()}",
        f"--mount={_bind(skill.folder.resolve(), MOUNT_POINT)},readonly",
        f"--mount={_bind(here, here)}",
        f"--workdir={here}",
        f"--env=SKILL_DIR={MOUNT_POINT}",
        f"--entrypoint={command[0]}",
        built_image(engine, skill),
        *command[1:],
    ]


def _bind(source: Path, target: Path) -> str:
    """The value is a line of CSV, and a path may hold commas and quotes."""
    fields = ["type=bind", f"source={source}", f"target={target}"]
    return ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)
