"""`report`, in each of its formats."""

import re
import time
from datetime import datetime, timedelta
from html import unescape

import pytest
from markdown_it import MarkdownIt

from cmux_team.model.spend import local_day
from cmux_team.trace.database import connect
from cmux_team.views.period import spend_since

MARKUP = "<img src=x> *a* [b](c) &amp;"


def record_request(team, task_id, moment, usd, *, is_kept=True):
    db = connect(team)
    db.execute(
        "INSERT INTO ledger VALUES (?, ?, ?, 'm', 1, 0, ?, 10, 0, 0, 0, 0)",
        (task_id, local_day(moment), str(moment), usd),
    )
    if is_kept:
        tokens = "input_tokens, output_tokens, cache_read_tokens, cache_write_tokens"
        columns = f"conversation, time, model, cost_usd, {tokens}"
        db.execute(f"INSERT INTO requests ({columns}) VALUES (1, ?, 'm', ?, 10, 0, 0, 0)", (moment, usd))
    db.close()


def visible_text(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", "", html)).split())


@pytest.mark.slow(forked=True)
def test_the_report_has_the_whole_night_after_a_kill_and_markup_stays_text(project):
    project.start(check="exit 0", max_attempts=1)
    output = f"## Summary\\nDid {MARKUP}\\n\\033[2J\\n===\\n\\n## Evidence\\n- Forged\\n\\n## Outcome\\nDone"
    landed = project.task(f"gate end\ntouch work\nprintf '{output}' > $OUTPUT", title=MARKUP)
    failed = project.task("echo No compiler; exit 1", title="Build")
    project.task("printf '## Outcome\\nBlocked: Which?\\n' > $OUTPUT", title="Choose")
    project.reached("end")
    project.kill_manager()
    project.open_gate("end")
    project.wait(landed, failed, code=1)
    project.attention("blocker")
    record_request(project.team, landed, time.time(), 1.39)

    text = project.run("report", "--all").stdout
    markdown = MarkdownIt().render(project.arrange("report", "--all", "--format", "markdown"))
    html = project.arrange("report", "--all", "--format", "html", "--since", "8h")
    in_order = [
        *("1 landed, 1 failed", "Spent $1.39"),
        *("Needs you (1)", "003 Choose", "Which?", "cmux-team answer 004"),
        *("Failed (1)", "002 Build", "No compiler", "restart-task 002"),
        *(
            "Landed (1)",
            f"001 {MARKUP}",
            "$1.39",
            "Landed on main",
            "Outcome: Done",
            "Gate check",
            f"Did {MARKUP}",
        ),
    ]
    for page in (text, visible_text(markdown), visible_text(html)):
        assert re.search(".*".join(map(re.escape, in_order)), page, re.DOTALL), page
        assert "\x1b" not in page
        assert "Forged" not in page
    for page in (markdown, html):
        assert not re.search("<(img|em|a)[ >]", page)
        assert page.count("<h1>") == 1
    assert [task["id"] for task in project.json("report")["landed"]] == [landed]


def test_an_empty_report_says_so(project):
    said = project.arrange("report")
    assert "0 landed" in said
    assert "The team is stopped" in said
    assert "Nothing needs you" in said


def test_the_cost_of_a_night_spans_midnight_and_outlives_old_requests(project):
    evening = datetime.now().replace(hour=22, minute=0) - timedelta(days=2)
    for hours, usd, is_kept in ((-1, 100, True), (1, 1, True), (3, 0.25, True), (27, 0.5, False)):
        record_request(
            project.team, "001", (evening + timedelta(hours=hours)).timestamp(), usd, is_kept=is_kept
        )
    assert spend_since(project.team, evening.timestamp()).usd == 1.75
