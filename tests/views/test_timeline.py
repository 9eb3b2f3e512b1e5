from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Task
from cmux_team.model.wait import PastWait
from cmux_team.views.timeline import Span, latest_spans


def test_hours_spent_waiting_for_an_answer_are_not_shown_as_work():
    history = [(Phase.WORKING, 10.0), (Phase.CHECKING, 9000.0), (Phase.CLEANING, 9060.0)]
    names = dict.fromkeys(("key", "lead", "base", "branch", "worktree"), "")
    waits = [PastWait(100.0, 8900.0, "the answer")]
    run = Run(task=Task(), number=1, port=0, history=history, past_waits=waits, **names)
    assert Span(run, 9061, []).intervals == [
        ("work", 10, 100, ""),
        ("wait", 100, 8900, "the answer"),
        ("work", 8900, 9000, ""),
        ("check", 9000, 9060, ""),
    ]
    in_period = Span(run, 9061, [(8000, 8950)], since=5000)
    assert in_period.waits == [("the answer", 3000), ("the team to be started", 950)]


def test_a_wait_that_has_ended_says_what_it_was_for(sim, monkeypatch):
    monkeypatch.setattr("cmux_team.engine.running_task.SHORTEST_RECORDED_WAIT", 0)
    sim.configure(approve=True)
    task = sim.task({"file": "good"})
    sim.run_until(lambda: sim.attention() == ["approval"])
    sim.approve(task)
    sim.drain()
    [span] = latest_spans(sim.overview(), 1)
    assert "a person (approval)" in [interval.subject for interval in span.intervals]
