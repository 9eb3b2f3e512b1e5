"""Repository names, gaps and the polling interval, which need no server."""

import pytest

from cmux_team.adapters.github import session
from cmux_team.adapters.github.issues import Gap, read_gaps
from cmux_team.adapters.github.remote import Repo, parse_repo
from cmux_team.store.team import Team


@pytest.mark.parametrize(
    "text",
    [
        " Acme/My.Widgets ",
        "github.com/acme/my.widgets",
        "https://github.com/acme/my.widgets/",
        "https://me@github.com/acme/my.widgets.git",
        "git@github.com:acme/my.widgets.git",
        "git@github.com-work:acme/my.widgets",
        "ssh://git@ssh.github.com:443/acme/my.widgets.git",
    ],
)
def test_a_repository_is_known_however_it_is_spelled(text):
    assert parse_repo(text) == Repo("github.com", "acme", "my.widgets")


def test_another_host_is_not_taken_for_github_com():
    assert parse_repo("git@github.example.com:acme/widgets").host == "github.example.com"
    assert parse_repo("/srv/git/widgets.git") is None


def test_gaps_are_read_with_their_text_and_not_from_code_blocks():
    output = (
        "## Gap 1: **No export**\r\n```\n# a comment\n### Gap: quoted\n```\n### Where\ncli.py\n"
        "## Verdict\nChanges Requested\n### **gap:** 認証がない\nText\n### Gap: 認証がない。\nText"
    )
    first, second = read_gaps(output)
    assert first == Gap("No export", "```\n# a comment\n### Gap: quoted\n```\n### Where\ncli.py")
    assert second.title.startswith("認証がない")


def test_an_idle_team_polls_about_once_a_minute_and_at_once_after_a_change(tmp_path, monkeypatch):
    backoff, now = session.PollBackoff(Team(tmp_path)), [0]
    monkeypatch.setattr(session, "monotonic", lambda: now[0])
    moments = []
    for now[0] in range(200):
        moments += now if backoff.is_due() else []
    assert moments == [0, 2, 6, 14, 30, 62, 122, 182]
    assert backoff.is_due("a task has closed")
