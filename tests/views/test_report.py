"""The report says which landings to read, and gives each of the rest one line."""

import pytest

from cmux_team.actions import review
from cmux_team.errors import TeamError
from cmux_team.model.events import MarkedRead
from cmux_team.model.marks import Mark, MarkKind, Size
from cmux_team.model.permissions import PERSON, Caller, CallerKind
from cmux_team.store.history import History
from cmux_team.store.summaries import read_summary
from cmux_team.ui.report import TEMPLATES, render_report
from cmux_team.views.report import build_report
from tests.support.fakes import APPROVED

FAR_FUTURE = 2**33


def text(sim, since=0, **options):
    return render_report(build_report(sim.team, since), "text", **options)


def to_read(sim):
    return [task.id for task in build_report(sim.team, 0).to_read]


def test_each_quiet_landing_has_one_line_and_all_adds_its_evidence(sim):
    for number in range(9):
        sim.task({f"page{number}.md": "one\ntwo\n", "output": "I wrote it.\n## Outcome\nDone"})
    sim.drain()

    assert text(sim).splitlines()[1:] == [
        "Nothing needs you.",
        "",
        "Landed (9)",
        *(f"  00{number} A task (+2 -0 in 1 file)" for number in range(1, 10)),
    ]
    whole = text(sim, show_all=True)
    for line in ("- Landed on main as", "- Gate check:", "- Files: page", "> I wrote it."):
        assert whole.count(line) == 9
    assert ": passed." not in whole


def test_proof_and_marks_decide_the_order_and_size_only_breaks_a_tie(sim):
    sim.world.commit_to_base({"old.md": "text", "older.md": "text", "pyproject.toml": "3.9"})
    long_prose = sim.task({"book.md": "line\n" * 500})
    small, large = sim.task({"a.py": "one"}), sim.task({"b.py": "line\n" * 50})
    manifest = sim.task({"package.json": "{}"})
    both = sim.task({"old.md": None, "older.md": None, "pyproject.toml": "3.12"})
    sim.drain()

    report = build_report(sim.team, 0)
    assert [task.id for task in report.landed] == [both, manifest, large, small, long_prose]
    assert report.to_read == report.landed[:4]
    assert (report.to_read[0].size, report.to_read[0].marks) == (
        Size(files=3, added=1, removed=3),
        (Mark(MarkKind.DELETED, ("old.md", "older.md")), Mark(MarkKind.MANIFEST, ("pyproject.toml",))),
    )
    assert text(sim).splitlines()[0].endswith("5 landed, 4 to read.")
    assert (
        "To read (4)\n"
        "  005 A task (+1 -3 in 3 files)\n"
        "      Worth a second look: it deleted old.md, older.md; it changed the manifest pyproject.toml.\n"
        "      - Files: old.md, older.md, pyproject.toml\n"
    ) in text(sim)
    assert (
        "  002 A task (reached, +1 -0 in 1 file)\n"
        "      Worth a second look: no new test fails without it.\n\n"
        "Landed (1)\n"
    ) in text(sim)


@pytest.mark.parametrize("format_name", TEMPLATES)
def test_a_reviewers_caveats_show_without_all(sim, format_name):
    sim.configure(review=True)
    task = sim.task({"one": "good"})
    sim.world.reviews[task] = [f"{APPROVED}\n\n## Caveats\n{'Many words ' * 50}not run on Windows\n"]
    sim.drain()
    assert "not run on Windows" in render_report(build_report(sim.team, 0), format_name)


def test_a_landing_is_to_read_until_a_person_marks_it_or_reverts_it(sim):
    read, reverted, left = (sim.task({f"{name}.py": "good"}) for name in "abc")
    sim.drain()
    assert "`cmux-team mark-read 1-3`" in text(sim)
    with pytest.raises(TeamError, match="may not"):
        review.mark_read(sim.team, Caller(CallerKind.MASTER, "master"), [read])
    with pytest.raises(TeamError, match="Task 004 is draft"):
        review.mark_read(sim.team, PERSON, [left, sim.task(ready=False)])

    for _ in range(2):
        review.mark_read(sim.team, PERSON, [read])
    revert = sim.revert(reverted)
    sim.run_until(lambda: not sim.entry(revert).is_open)

    assert to_read(sim) == [left]
    assert f"Reverted (1)\n  {reverted} A task (by task {revert})\n" in text(sim)
    assert "Outcome" not in read_summary(sim.team, sim.entry(revert)).text
    assert [(each.task_id, each.by) for each in History(sim.team).events(kinds=[MarkedRead])] == [
        (read, "person")
    ]
    assert f"Still to read from earlier: {left}." in text(sim, since=FAR_FUTURE)


def test_approved_work_has_been_read_unless_it_has_a_flag(sim):
    sim.configure(approve=True)
    plain, flagged = sim.task({"a.py": "good"}), sim.task({"package.json": "{}"})
    sim.run_until(lambda: sim.attention() == ["approval"] * 2)
    sim.approve(plain), sim.approve(flagged)
    sim.drain()
    assert to_read(sim) == [flagged]


def test_approved_work_says_what_it_lacks_and_no_longer_what_an_approval_would_do(sim):
    work = {"a.py": "good", "output": "## Not done\nThe import.\n## Outcome\nDone"}
    task = sim.task(work, work)
    sim.run_until(lambda: sim.attention() == ["approval"])
    assert "Approving the work files it as a draft" in text(sim)
    sim.approve(task)
    sim.run_until(lambda: not sim.entry(task).is_open)

    assert "      - Its lead left this undone: The import.\n" in text(sim)
    assert "      - Reached: the check fails" in text(sim, show_all=True)
    assert "Approving" not in text(sim, show_all=True)
