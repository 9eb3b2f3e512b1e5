"""A change to files: git's patch read into numbered lines, and what was found in it."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

MAX_LINE_LENGTH = 2000
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)")


class FileChange(NamedTuple):
    """One file before and after. None means absent, so a rename is a deletion and an addition."""

    path: str
    old: str | None
    new: str | None


class Finding(NamedTuple):
    """One place where a change makes the tests weaker."""

    path: str  # empty if the finding comes from a test report
    line: int  # in the new file, or in the old file for what was removed; 0 if there is no line
    test: str  # empty if the finding is about a command or a setting
    message: str  # a whole sentence, which names the test or the setting
    is_unknown: bool = False  # the file could not be read, so its tests may be as strong as before


class TestChanges(NamedTuple):
    """What a change does to the tests. Each name has the form `path::group::test`."""

    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    renamed: tuple[tuple[str, str], ...] = ()  # (old name, new name); a moved test counts too
    skipped: tuple[str, ...] = ()  # those added that are marked never to run, or to fail


class TestStatus(StrEnum):
    """How a test fared in a report."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class PatchLine(NamedTuple):
    kind: Literal["added", "removed", "context", "hunk", "note"]
    text: str  # without the patch's `+`, `-` or space
    old_number: int = 0  # 0 where the line is not in that version
    new_number: int = 0


class PatchFile(NamedTuple):
    path: str
    lines: list[PatchLine]

    def count_lines(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines)


def parse_patch(patch: str, paths: Sequence[str]) -> list[PatchFile]:
    """Split a patch into files.

    `paths` are given apart, in the patch's order, as a patch quotes unusual names.
    """
    files: list[PatchFile] = []
    lines: list[PatchLine] = []
    unused_paths, file_header = iter(paths), ""
    is_in_hunk, old, new = False, 0, 0
    for row in patch.removesuffix("\n").split("\n") if patch else ():
        if row.startswith("diff --git "):
            is_in_hunk = False
            if row != file_header:  # a file that became a link is in the patch twice
                lines, file_header = [], row
                files.append(PatchFile(next(unused_paths, ""), lines))
        elif hunk := _HUNK_HEADER.match(row):
            is_in_hunk, old, new = True, int(hunk[1]), int(hunk[2])
            lines.append(PatchLine("hunk", _shortened(row)))
        elif not is_in_hunk or row.startswith("\\"):
            if not row.startswith(("index ", "--- ", "+++ ")):
                lines.append(PatchLine("note", row))
        elif row.startswith("-"):
            lines.append(PatchLine("removed", _shortened(row[1:]), old_number=old))
            old += 1
        elif row.startswith("+"):
            lines.append(PatchLine("added", _shortened(row[1:]), new_number=new))
            new += 1
        else:
            lines.append(PatchLine("context", _shortened(row[1:]), old, new))
            old, new = old + 1, new + 1
    return files


def _shortened(text: str) -> str:
    hidden = len(text) - MAX_LINE_LENGTH
    return f"{text[:MAX_LINE_LENGTH]} [{hidden:,} more characters]" if hidden > 0 else text.removesuffix("\r")
