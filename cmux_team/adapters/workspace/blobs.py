"""Lists and reads the versions of files in git's history, and searches them for credentials."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from cmux_team.analysis.secrets import Secret, find_secrets
from cmux_team.model.candidate import MAX_NEW_FILE_MB, Blob, Candidate, TooLargeToRead
from cmux_team.model.marks import FileStat
from cmux_team.model.text import valid_text
from cmux_team.system.git import Git

BATCH_BYTES = 32 * 1024 * 1024  # what one git process writes to a temporary file, unless one blob is larger


def blobs_in(git: Git, commit: str, paths: Iterable[str]) -> list[Blob]:
    wanted, blobs = set(paths), []
    for line in git.paths("ls-tree", "-r", "--long", commit) if wanted else ():
        facts, _, path = valid_text(line).partition("\t")
        _, kind, sha, size = facts.split()
        if path in wanted and kind == "blob":
            blobs.append(Blob(path, sha, int(size)))
    return blobs


def file_stats(git: Git, old: str, new: str) -> list[FileStat]:
    """git lists each file's status first, and then each file's lines, in the same order."""
    words = iter(git.paths("diff-tree", "-r", "--find-renames", "--raw", "--numstat", old, new))
    files: list[tuple[str, str]] = []
    counts: list[list[int]] = []
    for word in words:
        if word.startswith(":"):
            status = word.split()[-1][0]
            paths = list(islice(words, 2 if status == "R" else 1))
            files.append((valid_text(paths[-1]), status))
        else:
            *lines, path = word.split("\t", 2)
            counts.append([0 if count == "-" else int(count) for count in lines])
            if not path:  # the two paths of a rename follow
                next(words), next(words)
    return [
        FileStat(path, added, removed, is_new=status == "A", is_deleted=status == "D")
        for (path, status), (added, removed) in zip(files, counts, strict=True)
    ]


def new_blobs(git: Git, candidate: Candidate) -> list[Blob]:
    objects = git("rev-list", "--objects", *_own_commits(candidate))
    listing = "--batch-check=%(objecttype) %(objectname) %(objectsize) %(rest)"
    rows = (line.split(" ", 3) for line in git("cat-file", listing, stdin=objects).split("\n"))
    return [Blob(row[3], row[1], int(row[2])) for row in rows if row[0] == "blob"]


def read_texts(git: Git, blobs: list[Blob]) -> dict[str, str]:
    """Return each blob's text by its path. Raises `TooLargeToRead`."""
    if large := [blob.path for blob in blobs if blob.size > MAX_NEW_FILE_MB * 2**20]:
        raise TooLargeToRead(large[0], MAX_NEW_FILE_MB)
    return {blob.path: _decode(b"".join(chunks)) for blob, chunks in _read(git, blobs)}


def _decode(content: bytes) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def new_secrets(git: Git, candidate: Candidate, blobs: list[Blob], limit: int) -> list[Secret]:
    """Search the candidate for credentials, with only a few chunks of one file in memory at a time."""

    @cache
    def on_base() -> set[bytes]:
        paths = [*candidate.files, *(blob.path for blob in blobs)]
        return {secret.digest for secret in _secrets_in(git, blobs_in(git, candidate.baseline, paths))}

    def everywhere() -> Iterator[Secret]:
        yield from _secrets_in(git, blobs)
        messages = git.read_chunks("log", "--format=%B", *_own_commits(candidate))
        yield from find_secrets("", messages)

    found: list[Secret] = []
    counts: Counter[bool] = Counter()
    for secret in everywhere():
        if counts[secret.is_allowed] < limit and secret not in found and secret.digest not in on_base():
            found.append(secret)
            counts[secret.is_allowed] += 1
    return found


def _own_commits(candidate: Candidate) -> tuple[str, ...]:
    """The baseline has the base and any premade commits behind it."""
    return candidate.head, f"^{candidate.baseline}"


def _secrets_in(git: Git, blobs: Iterable[Blob]) -> Iterator[Secret]:
    for blob, chunks in _read(git, blobs):
        yield from find_secrets(blob.path, chunks)


def _read(git: Git, blobs: Iterable[Blob]) -> Iterator[tuple[Blob, Iterator[bytes]]]:
    for batch in _batches(blobs):
        yield from zip(batch, git.read_objects([blob.sha for blob in batch]), strict=True)


def _batches(blobs: Iterable[Blob]) -> Iterator[list[Blob]]:
    batch: list[Blob] = []
    size = 0
    for blob in blobs:
        if batch and size + blob.size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(blob)
        size += blob.size
    if batch:
        yield batch
