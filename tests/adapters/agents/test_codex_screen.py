"""When a follow-up may be pasted into Codex."""

import pytest

from cmux_team.adapters.agents.codex_hook import has_empty_input_box, has_input_box
from cmux_team.system.tmux import Screen

RULE = "\x1b[38;5;244m" + "─" * 40
PROMPT = "\x1b[1m\x1b[39m›\x1b[0m\x1b[39m\x1b[49m "


@pytest.mark.parametrize(
    ("lines", "has_box", "is_empty"),
    [
        ([RULE, f"{PROMPT}\x1b[2mAsk Codex to do anything\x1b[0m", RULE], True, True),
        ([RULE, f"{PROMPT}half typed", RULE], True, False),
        ([RULE, PROMPT, "  a second line", RULE], True, False),
        (["  $ git push", "› 1. Yes, proceed (y)", "  2. No (esc)"], False, False),
        (["", f"{PROMPT}\x1b[2mAsk Codex to do anything\x1b[0m", ""], True, True),
        (["", f"{PROMPT}half typed", ""], True, False),
        (["", "› 1. Yes, proceed (y)", "  2. No (esc)"], False, False),
        ([], False, False),
    ],
)
def test_only_an_empty_input_box_takes_a_message(lines, has_box, is_empty):
    screen = Screen(lines, 2, 1)
    assert (has_input_box(screen), has_empty_input_box(screen)) == (has_box, is_empty)
