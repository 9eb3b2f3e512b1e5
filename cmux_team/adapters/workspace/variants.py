"""Makes commits that are on no branch and differ from another in a few files, for the check to run on."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cmux_team.analysis.sources import fail_on_load
from cmux_team.model.text import valid_text
from cmux_team.system.git import Git

_ABSENT = "0"  # as a mode, it takes a file out of the index
_REGULAR_FILES = ("100644", "100755")


class _Entry(NamedTuple):
    path: str
    mode: str
    sha: str


def commit_failing(git: Git, commit: str, paths: Collection[str]) -> str:
    """The commit, with these files made to fail on load."""
    entries = [entry for entry in _entries(git, commit, paths) if entry.mode in _REGULAR_FILES]
    blobs = zip(entries, git.read_objects([entry.sha for entry in entries]), strict=True)
    contents = {entry: fail_on_load(entry.path, b"".join(chunks)) for entry, chunks in blobs}
    return _commit(git, commit, _write_blobs(git, contents))


def commit_part(git: Git, old: str, new: str, paths: Collection[str], texts: Mapping[str, str]) -> str:
    """`old`, with these files as they are in `new`, and with other text in those of `texts`."""
    taken = [
        _Entry(change.path, _ABSENT if change.status == "D" else change.mode, change.new_sha)
        for change in git.changes(old, new)
        if valid_text(change.path) in paths
    ]
    contents = {entry: texts[valid_text(entry.path)].encode() for entry in _entries(git, old, texts)}
    return _commit(git, old, [*taken, *_write_blobs(git, contents)])


def _entries(git: Git, commit: str, paths: Collection[str]) -> Iterator[_Entry]:
    wanted = set(paths)
    for line in git.paths("ls-tree", "-r", commit) if wanted else ():
        facts, _, path = line.partition("\t")
        mode, _, sha = facts.split()
        if valid_text(path) in wanted:
            yield _Entry(path, mode, sha)


def _write_blobs(git: Git, contents: Mapping[_Entry, bytes]) -> list[_Entry]:
    """One git process writes them all."""
    with _scratch_folder() as folder:
        files = [folder / str(number) for number in range(len(contents))]
        for file, content in zip(files, contents.values(), strict=True):
            file.write_bytes(content)
        shas = git("hash-object", "-w", "--no-filters", "--", *map(str, files)).split() if files else []
    return [entry._replace(sha=sha) for entry, sha in zip(contents, shas, strict=True)]


def _commit(git: Git, parent: str, entries: list[_Entry]) -> str:
    with _scratch_folder() as folder:
        settings = ("core.sparseCheckout=false", "core.splitIndex=false")
        git = Git(git.folder, *settings, hooks=False, index=folder / "index")
        git("read-tree", parent)
        lines = "".join(f"{entry.mode} {entry.sha}\t{entry.path}\0" for entry in entries)
        git("update-index", "-z", "--index-info", stdin=lines)
        return git("commit-tree", "--no-gpg-sign", "-p", parent, git("write-tree"), stdin="Try the check")


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="cmux-team-") as folder:
        yield Path(folder)
