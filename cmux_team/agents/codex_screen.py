"""Reads Codex's input box off its pane. Any dialog takes the place of that box."""

from itertools import pairwise

from cmux_team.agents.styles import before_hint, unstyled
from cmux_team.system.tmux import Screen

_PROMPTS = ("›", "»")


def has_input_box(screen: Screen) -> bool:
    pairs = pairwise(map(unstyled, screen.lines))
    return any(_is_rule(above) and line.startswith(_PROMPTS) for above, line in pairs)


def has_empty_input_box(screen: Screen) -> bool:
    above, line, below = [*["", *screen.lines][screen.cursor_y :], "", "", ""][:3]
    return _is_rule(unstyled(above)) and unstyled(before_hint(line)) in _PROMPTS and _is_rule(unstyled(below))


def _is_rule(line: str) -> bool:
    return line.startswith("──")
