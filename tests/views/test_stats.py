"""`stats`: who is credited with a landing, and who is charged for an attempt."""

import time

import pytest

from cmux_team.model.events import AttemptStarted, Taken
from cmux_team.model.proof import Proof
from cmux_team.model.spend import Spend
from cmux_team.model.task import Deliverable, Premade, Status, Task
from cmux_team.model.times import timestamp
from cmux_team.store.history import History
from cmux_team.store.routes import Route
from cmux_team.store.task_sync import edit_tasks
from cmux_team.trace.database import connect
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.recording import record
from cmux_team.trace.wire.content import Usage
from cmux_team.views.stats import read_stats

LANDED = {"deliverable": Deliverable("merged", "main", "a" * 40)}


@pytest.fixture
def ended(sim):
    """Record a task that has ended. Each attempt is a profile, the model that it used, and its dollars."""

    def add(*attempts, status=Status.CLOSED, task=None, **fields):
        with edit_tasks(sim.team) as store:
            entry = store.add(task or Task(title="A task"), "", status)
            for name, value in {"closed_at": timestamp(), "aborted_at": timestamp(), **fields}.items():
                setattr(entry, name, value)
        lead, spent, db = f"{entry.id}-implementer", Spend(), connect(sim.team)
        for number, (profile, model, usd) in enumerate(attempts, 1):
            History(sim.team).append(AttemptStarted(number, lead, profile, "", spent, task_id=entry.id))
            if usd is not None:
                route = Route(lead, entry.id, "implementer", "")
                exchange = Exchange(route, time.time(), model=model, usage=Usage(input=1), cost_usd=usd)
                record(db, exchange)
                spent += exchange.spend
        db.close()
        return entry.id

    return add


def figures(sim, by="agent", since=0):
    return {
        row.key: (row.tasks, row.landings, row.first_try_share, row.cost_usd, row.cost_per_landing_usd)
        for row in read_stats(sim.team, by, since)
    }


def test_each_pays_for_its_own_attempts_and_the_last_gets_the_landing(sim, ended):
    cheap, strong = ("cheap", "haiku", 1), ("strong", "opus", 5)
    ended(cheap, proof=Proof.TESTED, **LANDED)
    ended(cheap, cheap, proof=Proof.REACHED, reverted_by="009", **LANDED)
    ended(cheap, cheap, strong, proof=Proof.TESTED, **LANDED)
    ended(cheap, status=Status.ABORTED, failed=True)

    assert figures(sim) == {"cheap": (4, 2, 0.25, 6, 3), "strong": (1, 1, 1, 5, 5)}
    assert figures(sim, "model") == {"haiku": (4, 2, 0.25, 6, 3), "opus": (1, 1, 1, 5, 5)}
    assert figures(sim, "role") == {"implementer": (4, 3, 0.25, 11, pytest.approx(11 / 3))}
    row = read_stats(sim.team, "agent")[0]
    assert (row.reverts, row.proof) == (1, {"verified": 0, "tested": 1, "reached": 1, "none": 0})


def test_what_no_agent_landed_or_was_meant_to_land_is_not_counted(sim, ended):
    attempt = ("claude", "opus", 1)
    ended(attempt, premade=Premade("b" * 40), **LANDED)
    ended(attempt, premade=Premade("b" * 40, reverts="001"), **LANDED)
    ended(attempt, task=Task(title="Research", read_only=True))
    ended(attempt, status=Status.READY)
    ended(attempt, closed_at="2020-01-01T00:00:00Z", **LANDED)
    assert figures(sim, since=time.time() - 3600) == {}

    History(sim.team).append(Taken(task_id=ended(attempt, **LANDED)))
    assert figures(sim, since=time.time() - 3600) == {"claude": (1, 0, 0, 1, None)}


def test_an_untraced_landing_does_not_pass_for_a_free_one(sim, ended):
    ended(("mine", "", None), **LANDED)
    assert figures(sim, "model") == {"mine's default": (1, 1, 1, None, None)}
    ended(("mine", "opus", 4), **LANDED)
    assert figures(sim) == {"mine": (2, 2, 1, 4, 4)}


@pytest.mark.slow(forked=True)
def test_the_command_shows_what_the_manager_has_recorded(project):
    assert "No task" in project.run("stats").stderr
    project.start(check="test ! -e bad")
    project.wait(project.task("touch one"))
    project.wait(project.task("if first; then touch bad; else mv bad two; fi"))
    (row,) = project.json("stats", "--since", "1h")
    assert (row["agent"], row["tasks"], row["landings"], row["first_try_share"]) == ("scripted", 2, 2, 0.5)
    lines = project.run("stats", "--by", "role").stdout.splitlines()
    assert lines[1].split() == ["implementer", "2", "2", "50%", "0", "-", "-", "-"]
    assert "not a duration" in project.run("stats", "--since", "soon", code=1).stderr
