"""Reads Codex's input box off its pane. Any dialog takes the place of that box."""

import re
from itertools import pairwise

from cmux_team.system.tmux import Screen

_COLOUR = r"\x1b\[[\d;]*m"
_HINT = r"\x1b\[(?:0;)?2m.*"  # dim
_PROMPTS = ("›", "»")


def has_input_box(screen: Screen) -> bool:
    pairs = pairwise(map(_plain, screen.lines))
    return any(_is_rule(above) and line.startswith(_PROMPTS) for above, line in pairs)


def has_empty_input_box(screen: Screen) -> bool:
    above, line, below = [*["", *screen.lines][screen.cursor_y :], "", "", ""][:3]
    return _is_rule(_plain(above)) and _plain(re.sub(_HINT, "", line)) in _PROMPTS and _is_rule(_plain(below))


def _plain(line: str) -> str:
    return re.sub(_COLOUR, "", line).strip()


def _is_rule(line: str) -> bool:
    return line.startswith("──")
