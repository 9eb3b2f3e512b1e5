"""Reads a line of a pane, which tmux gives with its style escapes."""

import re

_STYLE = r"\x1b\[[\d;]*m"
_UNDER_CURSOR = r"\x1b\[7m."
_DIM = r"\x1b\[(?:0;)?2m"


def unstyled(line: str) -> str:
    return re.sub(_STYLE, "", line).strip()


def before_hint(line: str) -> str:
    """An empty input box shows a hint, which is dim but for a first letter under a drawn cursor."""
    return re.sub(f"(?:{_UNDER_CURSOR})?(?:{_STYLE})*{_DIM}.*", "", line)
