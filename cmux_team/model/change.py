"""A change to files, and what was found in it."""

from enum import StrEnum
from typing import NamedTuple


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
