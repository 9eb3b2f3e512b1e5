"""Reads a line of a pane, which tmux gives with its style escapes."""

import re

_STYLE = r"\x1b\[[\d;]*m"
_COLOUR = r"\x1b\[(?:3[0-8]|9[0-7])"
_DIM = r"\x1b\[(?:0;)?2m"
_UNDER_CURSOR = r"\x1b\[7m."
# By the theme, a hint is dim or grey, but for a first letter under a drawn cursor. Typing is neither.
_HINT = re.compile(rf"(?<=\s)(?:{_STYLE})*(?:{_UNDER_CURSOR})?(?:{_STYLE})*(?:{_DIM}|{_COLOUR}).*")


def has_colours(lines: list[str]) -> bool:
    return any(re.search(_COLOUR, line) for line in lines)


def unstyled(line: str) -> str:
    return re.sub(_STYLE, "", line).strip()


def before_hint(line: str) -> str:
    """An input box's line, without what it suggests while it is empty."""
    return _HINT.sub("", line)
