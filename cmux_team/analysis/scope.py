"""Finds what a change holds beyond its task: scratch files, and the files that earn a mark."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from cmux_team.analysis.sources import is_changelog, is_manifest, is_test
from cmux_team.model.globs import matching
from cmux_team.model.marks import FileStat, Mark, MarkKind

_LEFTOVER = re.compile(r"(\.(tmp|temp|bak|orig|rej|sw[op]|log|out|pid)|~)$", re.IGNORECASE)
_CREDITS = re.compile(r"(AUTHORS|CONTRIBUTORS|THANKS)(\.\w+)?")
_SCRATCH = re.compile(
    r"(^|/)((repro(duce|duction)?|debug|scratch|tmp|temp|playground)([_-][\w-]*|\d*)"
    r"|(check|verify|try)[_-](the[_-])?(fix|bug|issue)[\w-]*|out(put)?\d*(?=\.txt))"
    r"\.(py|[cm]?[jt]s|sh|rb|php|pl|lua|txt)$"
    r"|^(tmp|temp|scratch)/"
    # In these languages no file names another, so only one in the top folder can be told to be unused.
    r"|^(repro(duce|duction)?|scratch)[\w-]*\.(go|rs|java|kt|c|cc|cpp|cs)$",
    re.IGNORECASE,
)


def looks_like_scratch(path: str) -> bool:
    """Whether the name is one that people give to a file that they mean to throw away."""
    return bool(_LEFTOVER.search(path) or _SCRATCH.search(path)) and not is_test(path)


def module_name(path: str) -> str:
    """The word that any reference to the file has in it."""
    name = PurePosixPath(path).name
    return name.lstrip(".").partition(".")[0] or name


def refers_to(path: str, text: str) -> bool:
    """Whether the text names or imports the file. A word alone, as in `log.debug(...)`, does neither."""
    name, module = re.escape(PurePosixPath(path).name), re.escape(module_name(path))
    as_module = (
        rf"^\s*(from|import|require\w*|use)\b.*(?<![\w-]){module}(?![\w-])",
        rf"^\s*{module}( as \w+)?,$",  # one name of an import that takes several lines
        rf"/{module}(\.[cm]?js)?['\"]",
        rf"(-m |\w\.){module}(:\w|['\"]|$)",
    )
    patterns = [rf"(?<![\w-]){name}(?![\w-])", *(() if _LEFTOVER.search(path) else as_module)]
    return any(re.search(pattern, text, re.MULTILINE) for pattern in patterns)


def find_marks(stats: Sequence[FileStat], expected: tuple[str, ...]) -> tuple[Mark, ...]:
    """`expected` is the task's `files`. Tests are expected of every task, so they are never outside it."""
    kept = [each.path for each in stats if not (each.is_deleted or is_test(each.path))]
    found = {
        MarkKind.DELETED: [each.path for each in stats if each.is_deleted],
        MarkKind.MANIFEST: list(filter(is_manifest, kept)),
        MarkKind.OUTSIDE: _outside(kept, expected) if expected else [],
        MarkKind.CHANGELOG_ALONE: _changelogs_alone(stats),
    }
    return tuple(Mark(kind, tuple(paths)) for kind, paths in found.items() if paths)


def _changelogs_alone(stats: Sequence[FileStat]) -> list[str]:
    """A change that only announces itself has no source, so proof cannot tell that it fixes nothing."""
    paths = [each.path for each in stats if not (is_test(each.path) or _CREDITS.fullmatch(each.path))]
    return paths if all(map(is_changelog, paths)) else []


def _outside(paths: list[str], expected: tuple[str, ...]) -> list[str]:
    inside = set(expected)  # a name such as `[id].tsx` does not match itself as a glob
    with suppress(ValueError):
        inside.update(matching(paths, expected))
    return [path for path in paths if path not in inside]
