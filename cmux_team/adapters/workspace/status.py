"""What has changed in a checkout, without the false edits that `git status` reports.

A file that was committed before `.gitattributes` gave it a conversion (`text`, or a filter such as LFS)
looks edited although it has exactly the committed bytes.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.store.team import git_folder
from cmux_team.system.git import Git

_SHA1_LENGTH = 40


class GitStatus(NamedTuple):
    head: str
    changed: list[str]  # tracked files, staged or not
    added: list[str]  # those of them that HEAD lacks
    unstaged: list[str]  # those of them that differ from the index
    untracked: list[str]
    false_edits: list[str]


def read_status(git: Git, *, untracked: str = "no") -> GitStatus:
    """`untracked` is as in `git status --untracked-files`."""
    options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames")
    status = GitStatus("", [], [], [], [], [])
    for line in git.paths("status", *options, f"--untracked-files={untracked}"):
        if line.startswith("# branch.oid "):
            status = status._replace(head=line.split()[2])
        elif line[0] == "?":
            status.untracked.append(line[2:])
        elif line[0] == "u":
            status.changed.append(line.split(" ", 10)[10])
        elif line[0] == "1":
            _add_tracked_file(status, git.folder, line)
    return status


def hide_false_edits(git: Git, names: list[str]) -> None:
    """git believes a file's size and time, without reading it, once the index is a second newer than it."""
    if names:
        git("checkout-index", "--force", "--index", "-z", "--stdin", stdin="\0".join([*names, ""]))
        time.sleep(1.02 - time.time() % 1)
        os.utime(git_folder(git.folder) / "index")


def _add_tracked_file(status: GitStatus, checkout: Path, line: str) -> None:
    _, flags, _, _, index_mode, disk_mode, _, sha, name = line.split(" ", 8)
    in_index, on_disk = flags[0], flags[1]
    is_regular_file = index_mode == disk_mode and disk_mode.startswith("100")
    if on_disk == "M" and is_regular_file and _has_content(checkout / name, sha):
        status.false_edits.append(name)
    elif on_disk != ".":
        status.unstaged.append(name)
    if in_index != "." or name in status.unstaged[-1:]:
        status.changed.append(name)
    if "A" in (in_index, on_disk):
        status.added.append(name)


def _has_content(path: Path, sha: str) -> bool:
    """Whether the file's bytes, as they are, make this blob."""
    algorithm = "sha1" if len(sha) == _SHA1_LENGTH else "sha256"
    with suppress(OSError), path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest() == sha
    return False
