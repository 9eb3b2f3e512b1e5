"""The one meaning of a glob in the settings: that of a line in `.gitignore`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def matching(paths: Iterable[str], globs: tuple[str, ...], *, ignore_case: bool = False) -> list[str]:
    """The paths that match. A glob without a slash matches at any depth, and a folder matches all in it."""
    spec = _compile(globs, ignore_case)
    return [path for path in paths if spec.match_file(path.lower() if ignore_case else path)]


def from_root(globs: tuple[str, ...]) -> tuple[str, ...]:
    """The same globs, each matching from the top of the repository only."""
    return tuple(
        glob if glob.startswith("!") else "/" + glob.removeprefix("./").lstrip("/") for glob in globs
    )


def check_glob(glob: str) -> None:
    """Raise `ValueError` if the glob is not valid."""
    _compile((glob,), False)


@lru_cache(maxsize=16)
def _compile(globs: tuple[str, ...], ignore_case: bool) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # slow to import

    lines = [glob.removeprefix("./") for glob in globs]
    return GitIgnoreSpec.from_lines([line.lower() for line in lines] if ignore_case else lines)
