"""Reads Codex's input box off its pane. Any dialog takes the place of that box.

The box lies between two rules or, in a pane with few colours, between two blank lines.
"""

import re
from itertools import pairwise

from cmux_team.adapters.agents.ansi import before_hint, unstyled
from cmux_team.system.tmux import Screen

_PROMPTS = ("›", "»")
_RULE = "──"
_CHOICE = re.compile(r". \d+\. ")  # a dialog marks its chosen line with the same sign


def has_input_box(screen: Screen) -> bool:
    pairs = pairwise(map(unstyled, screen.lines))
    if any(above.startswith(_RULE) and line.startswith(_PROMPTS) for above, line in pairs):
        return True
    above, line, _ = map(unstyled, _around_cursor(screen))
    return not above and line.startswith(_PROMPTS) and not _CHOICE.match(line)


def has_empty_input_box(screen: Screen) -> bool:
    above, line, below = _around_cursor(screen)
    is_framed = all(unstyled(edge)[: len(_RULE)] in (_RULE, "") for edge in (above, below))
    return is_framed and screen.cursor_x == 2 and unstyled(before_hint(line)) in _PROMPTS


def _around_cursor(screen: Screen) -> list[str]:
    return [*["", *screen.lines][screen.cursor_y :], "", "", ""][:3]
