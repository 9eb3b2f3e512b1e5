"""When a follow-up may be pasted into Claude Code."""

import pytest

from cmux_team.adapters.agents.claude import ClaudeCode
from cmux_team.system.tmux import Screen

RULE = "\x1b[37m" + "─" * 40
PROMPT = "\x1b[39m❯\xa0"


@pytest.mark.parametrize(
    ("text", "cursor", "is_empty"),
    [
        ("\x1b[7m \x1b[0m", 2, True),
        ("\x1b[7mS\x1b[0;2mend a message\x1b[0m", 2, True),
        ("\x1b[7mS\x1b[0m\x1b[90mend a message\x1b[39m", 2, True),
        ("half typed\x1b[7m \x1b[0m", 12, False),
        ("\x1b[7mh\x1b[0malf typed", 2, False),
        ("\x1b[34m/clear\x1b[39m\x1b[7m \x1b[0m", 8, False),
    ],
)
def test_only_an_empty_input_box_takes_a_message(text, cursor, is_empty):
    assert ClaudeCode().can_take_message(Screen([RULE, PROMPT + text, RULE], cursor, 1)) is is_empty
