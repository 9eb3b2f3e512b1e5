"""A landed commit says what the change does, in a whole line."""

import pytest

from tests.engine.gates.shop import put

BUG = "parse_date ignores the zone"
CUT = "When a date has a zone, as it does in every export from the old system, parse_date…"
SUMMARY = "Keep the zone in parse_date. It was dropped.\n"


@pytest.mark.parametrize(
    ("title", "output", "subject"),
    [
        (BUG, f"{SUMMARY}## Commit message\nRead a date's zone\n## Outcome\nDone", "Read a date's zone"),
        (BUG, SUMMARY, BUG),
        (CUT, SUMMARY, "Keep the zone in parse_date"),
        (CUT, "## Outcome\nDone", CUT),
    ],
)
def test_the_leads_message_comes_first_and_a_cut_title_last(project, worktrees, title, output, subject):
    worktrees.start(f"touch work; {put('.team/output/implementer.md', output)}", title).land()
    assert project.git("log", "-1", "--format=%s") == subject
