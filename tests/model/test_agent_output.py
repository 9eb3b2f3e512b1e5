import pytest

from cmux_team.model.agent_output import Verdict, read_verdict


@pytest.mark.parametrize(
    "output",
    [
        "## Verdict\nApproved",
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
