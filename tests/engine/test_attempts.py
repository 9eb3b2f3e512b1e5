"""After a failure, something is different: unchanged work, a fresh lead, loops and escalation."""

import pytest

from cmux_team.actions import agents, control
from cmux_team.model.events import AttemptStarted, Looped
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Status
from cmux_team.store.history import History
from cmux_team.store.summaries import read_summary
from cmux_team.views.report import build_report
from tests.support.fakes import APPROVED, CRASH, LOOP

BAD, GOOD = {"file": "bad"}, {"file": "good"}
REFUSED = "## Verdict\nChanges Requested"
LADDER = {
    "cheap": {"command": ["cheap"], "model": "small", "escalate": "strong"},
    "strong": {"command": ["strong"], "model": "large"},
}
UNCHANGED, TAKES_OVER = "Nothing has changed", "You take over this work"


def jobs(sim, name):
    return sum(job.steps[0].name == name for job in sim.world.jobs)


def heard(sim, words):
    """For each launch of the first task's lead: whether it was told this."""
    return [words in text for text in sim.world.heard["001-implementer"]]


def events(sim, kind):
    return History(sim.team).events(kinds=[kind])


def leads(sim):
    return [(each.attempt, each.profile) for each in events(sim, AttemptStarted)]


def summary(sim, task):
    return read_summary(sim.team, sim.entry(task)).text


def trying(summary):
    return BAD | {"try": summary, "output": f"{summary}\n\n## Outcome\nDone"}


# Unchanged work.


@pytest.mark.parametrize(("turn", "accept"), [(BAD, ""), ({"file": "unfinished"}, "accept")])
def test_unchanged_work_is_checked_twice_however_often_it_comes_back(sim, turn, accept):
    sim.configure(max_attempts=5)
    task = sim.task(turn, accept=accept)
    sim.drain()
    assert (jobs(sim, "check"), jobs(sim, "base-check")) == (2, 0 if accept else 1)
    assert heard(sim, UNCHANGED) == [False, False, True, True, True]
    assert sim.entry(task).journal.startswith("Gave up at attempt 5: nothing has changed since the ")


def test_a_flaky_failure_lands_at_the_rerun(sim):
    sim.world.is_flaky = lambda job: job is sim.world.jobs[0]
    task = sim.task(GOOD)
    sim.drain()
    assert sim.world.landed() == [task]


def test_going_back_to_work_that_has_failed_twice_runs_no_check(sim):
    sim.configure(max_attempts=4)
    sim.task(trying("a"), trying("a"), trying("b"), trying("a"))
    sim.drain()
    assert jobs(sim, "check") == 3


@pytest.mark.parametrize("news", ["base", "check", "answer", "message"])
def test_unchanged_work_is_checked_again_once_something_else_has_changed(sim, news):
    sim.world.is_flaky = lambda job: job.steps[0].name == "check" and jobs(sim, "check") <= 2
    question = [{"output": "## Outcome\nBlocked: Is the database up?"}] if news == "answer" else []
    task = sim.task(GOOD, GOOD, *question, GOOD)
    sim.run_until(lambda: sim.world.launches["001-implementer"] == 3)
    if news == "base":
        sim.world.commit_to_base({"fix": "good"})
    elif news == "check":
        sim.configure(check="mended")
    elif news == "message":
        agents.send_agent(sim.team, PERSON, "001-implementer", "The database is up now.")
    else:
        sim.run_until(sim.attention)
        control.answer(sim.team, PERSON, task, "It is now.")
    sim.drain()
    assert sim.world.landed() == [task]


@pytest.mark.parametrize(("last_report", "reviews"), [("Done.", 2), ("The review is mistaken.", 3)])
def test_unchanged_work_gets_a_third_reviewer_only_with_a_new_answer(sim, last_report, reviews):
    sim.configure(review=True)
    turns = [GOOD | {"output": f"{text}\n\n## Outcome\nDone"} for text in ("Done.", "Done.", last_report)]
    task = sim.task(*turns)
    sim.world.reviews[task] = [REFUSED, REFUSED, APPROVED]
    sim.drain()
    assert sim.world.turns_taken[task, "reviewer"] == reviews
    assert bool(sim.world.landed()) == (reviews == 3)


def test_unchanged_work_with_a_reason_waits_for_a_person_at_no_cost(sim):
    sim.configure(max_attempts=2)
    reason = {"output": "## Untested\nIt only renames.\n\n## Outcome\nDone"}
    sim.task({"lone.py": "never loaded"}, reason)
    sim.run_until(sim.attention)
    assert "Its lead's reason: It only renames." in sim.overview().attention[0].reason
    assert heard(sim, UNCHANGED) == heard(sim, TAKES_OVER) == [False, False]
    assert leads(sim) == [(1, "claude")]


def test_what_a_lead_says_of_work_that_has_failed_twice_is_still_heard(sim):
    not_done = {"output": "## Not done\n- The check still fails.\n\n## Outcome\nDone"}
    task = sim.task(BAD, BAD, not_done, GOOD | {"output": "## Outcome\nDone"})
    sim.drain()
    assert sim.world.landed() == [task]
    assert "Sent back for: check (2), not-done (1)" in summary(sim, task)


def test_the_verifiers_tests_can_be_disputed_after_the_same_work_has_failed_them_twice(sim):
    work, dispute = {"tax.py": "right"}, {"output": "## Disputed tests\nToo much.\n\n## Outcome\nDone"}
    task = sim.task(work, work, dispute, verify=True)
    sim.world.verifiers[task] = [{"tests/tax.txt": "wants too much"}, {"tests/tax.txt": "wants right"}]
    sim.drain()
    assert sim.entry(task).proof == "verified"


# A fresh lead.


def test_the_last_attempt_gets_a_fresh_lead_with_what_was_tried(sim):
    task = sim.task(trying("I used a regex."), trying("I used a parser."), GOOD, model="mine")
    sim.drain()
    assert heard(sim, TAKES_OVER) == [False, False, True]
    note = sim.world.heard["001-implementer"][-1]
    assert "attempt 1, the lead reported: I used a regex.\n  It did not land: the check exited with 1" in note
    assert "attempt 2, the lead reported: I used a parser." in note
    assert note.count("Attempts left") == note.count("Attempts left: 1") == 1
    assert [each.model for each in events(sim, AttemptStarted)] == ["mine"] * 3
    assert "Attempt 3 went to a fresh lead." in summary(sim, task)


# Loops.


def test_a_lead_that_leaves_its_loop_when_told_loses_no_attempt(sim):
    sim.configure(max_attempts=1)
    task = sim.task(LOOP, GOOD)
    sim.run_until(lambda: sim.world.launches["001-implementer"] == 2)
    told = "001-implementer got the same result from `make` 8 times in a row, and was told to try"
    assert sim.overview().notices == [f"{told} another way."]
    sim.drain()
    assert heard(sim, "the same result from `make` 8 times in a row:\n\nNo rule to make") == [False, True]
    assert sim.world.landed() == [task]
    assert told in summary(sim, task)
    assert sim.entry(task).flags == ("an agent was stopped in a loop",)


def test_a_lead_that_goes_on_is_ended_and_a_fresh_one_takes_over(sim):
    task = sim.task(LOOP, LOOP, GOOD)
    sim.drain()
    assert [each.is_ended for each in events(sim, Looped)] == [False, True]
    assert heard(sim, "which was ended in a loop") == [False, False, True]
    assert "Attempts: 2 of 3" in summary(sim, task)


def test_the_report_says_that_a_task_failed_in_a_loop(sim):
    sim.task(LOOP)
    sim.drain()
    (failed,) = build_report(sim.team, 0).failed
    assert "Gave up at attempt 3: its lead kept repeating `make` with the same" in failed.item["reason"]
    assert sim.world.launches["001-implementer"] == 6


def test_a_reviewer_in_a_loop_is_replaced_at_no_cost_to_the_lead(sim):
    sim.configure(review=True, max_attempts=1)
    task = sim.task(GOOD)
    sim.world.reviews[task] = [LOOP, LOOP, APPROVED]
    sim.drain()
    assert sim.world.landed() == [task]
    assert sim.world.launches["001-reviewer-2"] == 1


# Escalation.


def test_the_stronger_profile_has_attempts_of_its_own_and_the_summary_says_who_spent_what(sim):
    sim.configure(agents=LADDER, agent="cheap", max_attempts=2)
    sim.world.usd = lambda agent, turn: 2 if agent.profile == "strong" else 0.25
    task = sim.task(trying("a"), trying("b"), trying("c"), GOOD, model="tiny")
    sim.drain()
    assert leads(sim) == [(1, "cheap"), (2, "cheap"), (3, "strong"), (4, "strong")]
    assert "Attempts left: 2" in sim.world.heard["001-implementer"][2]
    assert heard(sim, "`cheap`, which used up its attempts") == [False, False, True, False]
    for line in (
        "- Attempts: 4 of 4",
        "- As implementer, `strong` took over from `cheap`, which used up its attempts.",
        "- Attempts 1 to 2, by `cheap` (tiny): $0.50",
        "- Attempts 3 to 4, by `strong` (large): $4.00",
    ):
        assert line in summary(sim, task)


def test_the_task_fails_at_the_top_of_the_ladder_and_a_restart_begins_at_its_foot(sim):
    sim.configure(agents=LADDER, agent="cheap", max_attempts=1)
    task = sim.task(CRASH, BAD, GOOD)
    sim.drain()
    assert sim.entry(task).journal.startswith("Gave up at attempt 2: the check")
    sim.request(task, Status.READY)
    sim.run_until(sim.world.landed)
    assert leads(sim) == [(1, "cheap"), (2, "strong"), (1, "cheap")]


def test_the_reviewer_of_an_escalated_task_is_the_stronger_profile_too(sim):
    sim.configure(agents=LADDER, agent="cheap", max_attempts=1, review=True)
    task = sim.task(BAD, GOOD)
    sim.run_until(lambda: sim.world.launches["001-reviewer"])
    run = sim.overview().runs[task]
    assert sim.live.settings.profile_name("reviewer", "", run.task.agent) == "strong"


@pytest.mark.parametrize("side", range(8, 60, 3))
def test_a_killed_manager_repeats_no_warning_and_no_escalation(sim, side):
    sim.configure(agents=LADDER, agent="cheap", max_attempts=1)
    task = sim.task(lambda agent: GOOD if agent.profile == "strong" else LOOP)
    sim.kill(after_writes=side / 2)
    sim.drain()
    assert sim.world.landed() == [task]
    assert [each.is_ended for each in events(sim, Looped)] == [False, True]
    assert leads(sim) == [(1, "cheap"), (2, "strong")]
    assert summary(sim, task).count("`strong` took over") == 1
