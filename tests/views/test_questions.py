import pytest

from cmux_team.ui.report import render_report
from cmux_team.views.questions import find_options, read_question
from cmux_team.views.report import build_report


def ask(sim, question):
    sim.task(f"## Summary\nBoth stores work.\n\n## Outcome\nBlocked: {question}\n\n## Notes\nMore.\n")
    sim.run_until(lambda: sim.attention() == ["blocker"])


@pytest.mark.parametrize(
    "question", ["Which?\n\n1. Redis\n\n---\n\n2. SQLite", "Which?\n\n### Redis\nFast\n\n### SQLite\nSmall"]
)
def test_a_question_is_shown_whole_once_and_with_the_summary_that_it_refers_to(sim, question):
    ask(sim, question)
    assert read_question(sim.overview(), sim.entry("002")) == (question, "Both stores work.")
    for form in ("text", "markdown", "html"):
        report = render_report(build_report(sim.team, 0), form)
        assert [report.count(words) for words in ("Redis", "SQLite", "Both stores work.")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "Which?\r\n1) Redis\r\n   It is fast\r\n2) SQLite\r\n\r\nI like 2.",
            ["1) Redis\n   It is fast", "2) SQLite"],
        ),
        ("Which?\n\n1. Redis\n\n---\n\n2. SQLite", ["1. Redis", "2. SQLite"]),
        ("1. Which store?\n2. Which port?", []),
        ("I did\n1. this\n2. that\n\nNow:\n\n1. Redis\n2. SQLite", []),
        ("Is this right?\n```\n1. a\n2. b\n```", []),
        ("1. Only one", []),
    ],
)
def test_numbered_options_are_found_and_no_word_is_lost(text, options):
    passages = find_options(text)
    assert [passage.text for passage in passages if passage.is_option] == options
    assert " ".join(passage.text for passage in passages).split() == text.split()
