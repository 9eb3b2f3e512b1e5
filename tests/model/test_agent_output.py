import pytest

from cmux_team.model.agent_output import Outcome, Verdict, read_outcome, read_unclear_outcome, read_verdict


@pytest.mark.parametrize(
    "output",
    [
        "## Verdict\nApproved",
        "## Verdict\nApproved.",
        "# Output\r\n\r\n## **VERDICT**\r\n\r\n  _approved_  \r\n\r\n## Findings\r\nNone",
    ],
)
def test_an_approval_may_have_any_emphasis_and_case(output):
    assert read_verdict(output) is Verdict.APPROVED


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Approved",
        "## Verdict\nNot approved",
        "## Verdict\nApproved, if the tests pass",
        "## Verdict\n~~Approved~~",
        "## Verdict\n\n## Notes\nApproved",
        "## Verdict\nApproved\nChanges Requested",
        "## Verdict\nApproved\n## Verdict\nChanges Requested",
        "```\n## Verdict\nApproved\n```",
    ],
)
def test_anything_else_is_no_approval(output):
    assert read_verdict(output) is not Verdict.APPROVED


@pytest.mark.parametrize(
    ("output", "outcome", "details"),
    [
        ("## Outcome\r\n\r\n**DONE.**\r\n", Outcome.DONE, ""),
        ("## Outcome: Done", Outcome.DONE, ""),
        ("## Outcome\n_no change needed_", Outcome.NO_CHANGE_NEEDED, ""),
        ("## Outcome\n**Blocked:** Which port?", Outcome.BLOCKED, "Which port?"),
        (
            "## Outcome\nDone\n## Outcome\nBlocked\n\nWhich port?\n## Notes\nNone",
            Outcome.BLOCKED,
            "Which port?",
        ),
    ],
)
def test_an_outcome_may_have_any_emphasis_and_case(output, outcome, details):
    assert read_outcome(output) == (outcome, details)


@pytest.mark.parametrize(
    "output",
    [
        "## Outcome\nDone except for the tests",
        "## Outcome\nNot done",
        "**Outcome:** Blocked. Which port?",
        "```\nA block that is never closed\n## Outcome\nBlocked",
    ],
)
def test_other_words_are_an_unclear_outcome(output):
    assert read_outcome(output) is None
    assert read_unclear_outcome(output)


def test_a_report_without_an_outcome_is_not_unclear():
    assert read_unclear_outcome("Requests are now blocked after three tries.") == ""


@pytest.mark.parametrize("markup", ["<details>\nThe log", "<!-- a comment that never ends"])
def test_markup_above_an_outcome_does_not_hide_it(markup):
    assert read_outcome(f"{markup}\n## Outcome\nBlocked").outcome is Outcome.BLOCKED
