"""Resolves the conflicts of a changelog where both sides only add lines, so that no agent has to."""

import re
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.analysis.sources import is_changelog
from cmux_team.system.git import Git, literal

_PLAIN_FILE_MODE = "100644"
_ANCESTOR, _OURS, _THEIRS = "1", "2", "3"  # git's stages of a conflicted file
_MARKER_SIZE = 201  # longer than any line under a heading
_CONFLICT = re.compile(
    rb"^<{%d}[^\n]*\n(.*?)^\|{%d}[^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d}[^\n]*\n" % ((_MARKER_SIZE,) * 4),
    re.DOTALL | re.MULTILINE,
)
# Markdown's `## Title`, AsciiDoc's `== Title`, or a title with a line under it. Blank lines before it count.
_HEADING = re.compile(
    rb"(?:^\r?\n)*^(?:(?P<marks>#+|=+) |\w[^\n]*\n(?P<underline>[=~^-])(?P=underline){2,}\r?$)", re.MULTILINE
)
_UNDERLINES = b"=-~^"  # from the highest level down
_LIST_ITEM = re.compile(rb"\s*[-*+] ")


def resolve_changelogs(git: Git, conflicts: list[str], *, ours_first: bool) -> list[str]:
    """Resolve and stage what can be, in the merge that is in progress. Return the conflicts that are left.

    The lines that land first come first. So the merge queue predicts the very tree that the task will get.
    """
    order = (_OURS, _ANCESTOR, _THEIRS) if ours_first else (_THEIRS, _ANCESTOR, _OURS)
    return [path for path in conflicts if not (is_changelog(path) and _resolve(git, path, order))]


def _resolve(git: Git, path: str, order: tuple[str, ...]) -> bool:
    entries = [
        entry.split(maxsplit=3) for entry in git.paths("ls-files", "--unmerged", "--", *literal([path]))
    ]
    blobs = {stage: sha for mode, sha, stage, _ in entries if mode == _PLAIN_FILE_MODE}
    if len(blobs) < len(entries) or not {_OURS, _THEIRS} <= blobs.keys():
        return False
    if git.paths("check-attr", "merge", "--", path)[2] not in ("unspecified", "set", "text"):
        return False  # the project says itself how this file merges
    with TemporaryDirectory() as scratch:
        for stage in order:
            with Path(scratch, stage).open("wb") as file:
                if stage in blobs:  # there is no ancestor if both sides have created the file
                    git("cat-file", "--filters", f"--path={path}", blobs[stage], output=file)
        result = Git(Path(scratch)).run("merge-file", "--diff3", f"--marker-size={_MARKER_SIZE}", *order)
        is_merged = 0 <= result.code < 128  # the number of conflicts, unless the file is binary
        resolved = _keep_both_additions(Path(scratch, order[0]).read_bytes()) if is_merged else None
    if resolved is None or (git.folder / path).is_symlink():
        return False
    (git.folder / path).write_bytes(resolved)
    git.for_paths("add", "--force", paths=[path])
    return True


def _keep_both_additions(merged: bytes) -> bytes | None:
    """The text without its conflicts. None if, in any of them, a side has changed or removed a line."""
    parts = _CONFLICT.split(merged)
    resolved = parts[0]
    for first, ancestor, second, following in zip(*(parts[start::4] for start in (1, 2, 3, 4)), strict=True):
        # A last line that had no line break is part of the conflict, though both sides keep it.
        if not (first.startswith(ancestor) and second.startswith(ancestor)):
            return None
        resolved += _combine(first, second) + following
    return resolved


def _combine(first: bytes, second: bytes) -> bytes:
    """Join what two sides add at one place, so that each line stays under the heading that it was under."""
    # Both may begin alike, as with a new heading.
    pairs = zip(first.splitlines(keepends=True), second.splitlines(keepends=True), strict=False)
    shared = b"".join(line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    first, second = first.removeprefix(shared), second.removeprefix(shared)
    (entries, sections), (more_entries, more_sections) = _split_at_heading(first), _split_at_heading(second)
    if _LIST_ITEM.match(entries) and _LIST_ITEM.match(more_entries):
        entries = re.sub(rb"(?<=\n)(\r?\n)+\Z", b"", entries)  # one list, with no gap in it
    # A new release's heading goes last, since it takes in the older lines below it.
    deepest_first = sorted((sections, more_sections), key=_heading_level, reverse=True)
    return b"".join([shared, entries, more_entries, *deepest_first])


def _split_at_heading(text: bytes) -> tuple[bytes, bytes]:
    start = heading.start() if (heading := _HEADING.search(text)) else len(text)
    return text[:start], text[start:]


def _heading_level(text: bytes) -> int:
    if not (heading := _HEADING.match(text)):
        return 0
    return len(heading["marks"]) if heading["marks"] else _UNDERLINES.index(heading["underline"]) + 1
