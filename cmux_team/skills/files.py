"""Copies and hashes a skill's files, and never follows a link out of their source."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.skills.skill import IGNORED_NAMES, files_under

MAX_ENTRIES = 10_000
MAX_BYTES = 200 * 1024 * 1024


def resolve_inside(path: Path, boundary: Path) -> Path:
    """Resolve links in `path`. The result must be inside `boundary`, and not in its `.git`."""
    real = Path(os.path.realpath(path))
    root = boundary.resolve()
    if not real.is_relative_to(root) or ".git" in (part.lower() for part in real.relative_to(root).parts):
        shown = os.path.relpath(path, boundary)
        raise TeamError(f"{shown} leads out of {boundary.name}, to {real}. Put a copy in its place.")
    return real


def copy_skill(folder: Path, target: Path, boundary: Path) -> None:
    """The copy has plain files only: a link within `boundary` is replaced by its target."""
    size = 0
    for count, (source, destination) in enumerate(_walk(folder, target, boundary, ()), 1):
        size += source.stat().st_size
        if count > MAX_ENTRIES or size > MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} files and {MAX_BYTES // 2**20} MB"
            raise TeamError(f"{folder.name} is over the limits of {limits}. Remove what it does not need.")
        if source.is_dir():
            destination.mkdir()
        else:
            shutil.copyfile(source, destination)
            is_executable = source.stat().st_mode & stat.S_IXUSR
            destination.chmod(0o755 if is_executable else 0o644)


def digest(folder: Path) -> str:
    checksum = hashlib.sha256()
    for path in files_under(folder):
        content = (folder / path).read_bytes() if (folder / path).is_file() else b""
        content = content.replace(b"\r\n", b"\n")  # git may convert line endings, which is not an edit
        checksum.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
    return checksum.hexdigest()


def _walk(
    path: Path, target: Path, boundary: Path, ancestors: tuple[Path, ...]
) -> Iterator[tuple[Path, Path]]:
    real = resolve_inside(path, boundary)
    if real in ancestors or not (os.path.isdir(real) or os.path.isfile(real)):
        raise TeamError(f"{os.path.relpath(path, boundary)} is a loop, a broken link or a device. Remove it.")
    yield real, target
    for name in sorted(os.listdir(real)) if real.is_dir() else []:
        if name not in IGNORED_NAMES and name.lower() != ".git":
            yield from _walk(path / name, target / name, boundary, (*ancestors, real))
