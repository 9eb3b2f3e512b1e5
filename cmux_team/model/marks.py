"""How large a change is, and the files in it that a person should look at."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from cmux_team.model.text import counted, list_some

LISTED = 3


class FileStat(NamedTuple):
    """One line of `git diff --numstat`. A binary file has no lines, and a renamed one has its new path."""

    path: str
    added: int = 0
    removed: int = 0
    is_new: bool = False
    is_deleted: bool = False


class Size(Struct, frozen=True):
    files: int
    added: int  # lines
    removed: int

    @classmethod
    def of(cls, stats: Sequence[FileStat]) -> "Size":
        return cls(len(stats), sum(each.added for each in stats), sum(each.removed for each in stats))

    @property
    def lines(self) -> int:
        return self.added + self.removed

    def describe(self) -> str:
        return f"+{self.added} -{self.removed} in {counted(self.files, 'file')}"


class MarkKind(StrEnum):
    DELETED = "deleted"
    MANIFEST = "manifest"
    OUTSIDE = "outside"  # of the task's `files`
    CHANGELOG_ALONE = "changelog_alone"


class Mark(Struct, frozen=True):
    """Files that no gate objects to, but that a person may not have expected the task to touch."""

    kind: MarkKind
    paths: tuple[str, ...]

    @property
    def flag(self) -> str:
        wording = {
            MarkKind.DELETED: "it deleted {}",
            MarkKind.MANIFEST: "it changed the manifest {}",
            MarkKind.OUTSIDE: "it changed {}, outside the task's `files`",
            MarkKind.CHANGELOG_ALONE: "it changed {}, but nothing that a changelog describes",
        }
        return wording[self.kind].format(list_some(self.paths, LISTED))
