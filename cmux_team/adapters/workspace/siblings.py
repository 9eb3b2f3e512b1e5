"""The folders beside the user's checkout, which a project may need, as with `"money": "file:../money"`."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cmux_team.adapters.environment import ENVIRONMENTS
from cmux_team.model.settings import Settings
from cmux_team.store.team import Team
from cmux_team.system.git import Git

MIRRORED_LEVELS = 3
MAX_MIRRORED_ENTRIES = 2000  # in one folder
_RELATIVE_PATH = r"(\.\./)+[[:alnum:]_@+.-]+"
_OUR_NAMES = re.compile(r"(\d+|checks|doctor|kept|merge|kubernetes)(-review|\..*)?|\..*")


def link_siblings(team: Team, settings: Settings, git: Git) -> None:
    """Beside this checkout, link to each of the user's folders that its manifests or commands name."""
    manifests = [f":(glob)**/{glob}" for glob in (*settings.setup_inputs, "tsconfig*.json") if glob[0] != "!"]
    search = ("grep", "-I", "-z", "-o", "-E", "--no-line-number", "--no-column", "--no-color")
    found = git.run(*search, "-e", _RELATIVE_PATH, "--", *manifests).out
    paths = [Path(line.partition("\0")[0]).parent / line.partition("\0")[2] for line in found.splitlines()]
    paths += map(Path, re.findall(r"(?<![\w./])\.\./[\w@+.-]+", f"{settings.setup} {settings.check}"))
    for path in set(map(os.path.normpath, paths)):
        up, _, name = path.partition("/")
        if up == ".." and name and not _OUR_NAMES.fullmatch(name):
            _link(team, git.folder.parent / name, team.repository.parent / name)


def mirror_surroundings(team: Team, scratch: Path) -> Path:
    """Return a place in `scratch` that has the name of the user's checkout, and links to all around it."""
    users = team.repository
    levels = users.parents[:MIRRORED_LEVELS]
    place = scratch / users.relative_to(levels[-1])
    place.mkdir(parents=True)
    for theirs, ours in zip(levels, place.parents, strict=False):
        with suppress(OSError):  # A folder above the checkout may be closed to the user.
            for entry in islice(theirs.iterdir(), MAX_MIRRORED_ENTRIES):
                if entry.name not in (ENVIRONMENTS, ".git") and not entry.name.startswith(f"{users.name}."):
                    _link(team, ours / entry.name, entry)
    return place


def _link(team: Team, link: Path, target: Path) -> None:
    """No link may lead into the user's checkout, whose files would then be checked in place of the task's."""
    real = Path(os.path.realpath(target))
    if os.path.exists(real) and not (
        real.is_relative_to(team.repository) or team.repository.is_relative_to(real)
    ):
        with suppress(FileExistsError):
            link.symlink_to(target)
