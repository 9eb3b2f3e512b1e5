"""`budget.reserve_percent`: which tasks start while a subscription is nearly used up."""

import time

import pytest

from cmux_team.model.spend import UsageLimit, UsageSnapshot, UsageWindow, account_key
from cmux_team.model.task import Status
from cmux_team.store.settings import load_settings
from cmux_team.store.usage import write_usage

HOUR = 3600


def use(team, limited=(), **percent_by_profile):
    """Write what the proxy would: how much of each profile's five hours is used."""
    settings, reset = load_settings(team), time.time() + HOUR
    windows = {
        account_key(settings.profile(name)): [UsageWindow("5-hour", percent, reset)]
        for name, percent in percent_by_profile.items()
    }
    limits = [UsageLimit(reset, account=account_key(settings.profile(name))) for name in limited]
    write_usage(team, UsageSnapshot(windows=windows, limits=limits))


def test_a_running_task_finishes_and_the_next_starts_by_itself_at_the_reset(sim, monkeypatch):
    sim.configure(budget={"reserve_percent": 10}, max_conductors=1)
    first, second = sim.task({"a": "bad"}, {"a": "good"}), sim.task({"b": "good"})
    sim.run_until(lambda: sim.entry(first).status is Status.ASSIGNED)
    use(sim.team, claude=91)
    sim.run_until(lambda: sim.entry(first).status is Status.CLOSED)
    sim.run(60)
    assert "waits for the 5-hour usage window to reset, at " in str(sim.overview().waits[second])
    assert not sim.attention()

    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + HOUR)
    sim.drain()
    assert sim.world.landed() == [first, second]


@pytest.mark.parametrize(
    ("reserve", "used", "limited", "starts"),
    [
        (None, {"first": 99, "second": 99}, (), True),
        (0, {"first": 100, "second": 100}, (), True),
        (10, {"first": 90, "second": 99}, (), True),
        (10, {"first": 90.5, "second": 99}, (), False),
        (10, {"first": 95, "second": 20}, (), True),
        (10, {"first": 95}, ["second"], False),
        (10, {"second": 95}, ["first"], False),
    ],
)
def test_a_task_starts_only_where_more_than_the_reserve_is_left(sim, reserve, used, limited, starts):
    agents = {"first": {"kind": "claude", "fallback": "second"}, "second": {"kind": "codex"}}
    sim.configure(budget={"reserve_percent": reserve}, agents=agents, agent="first")
    use(sim.team, limited, **used)
    task = sim.task({"a": "good"})
    sim.run(10)
    assert (sim.entry(task).status is not Status.READY) is starts


def test_a_revert_needs_no_quota(sim):
    sim.configure(budget={"reserve_percent": 10})
    task = sim.task({"a": "good"})
    sim.drain()
    use(sim.team, claude=99)
    revert = sim.revert(task)
    sim.drain()
    assert sim.world.landed() == [task, revert]


def test_a_new_task_takes_the_first_fallback_that_has_quota_and_status_says_why(project):
    agents = {
        "first": {"command": ["touch", "by-first"], "fallback": "second"},
        "second": {"command": ["touch", "by-second"], "fallback": "scripted"},
    }
    project.start(agents=project.settings["agents"] | agents, agent="first", budget={"reserve_percent": 10})
    use(project.team, first=93, second=97)
    summary = project.wait(project.task("touch by-third"))
    assert "`scripted` ran in place of `first`, which had only the reserve of its 5-hour usage" in summary
    assert project.git("ls-files").split() == ["README.md", "by-third"]
    assert "first 5-hour: 93% used, resets at " in project.run("status").stdout
    quota = project.json("status")["quota"]
    assert [(each["agent"], each["in_reserve"]) for each in quota] == [("first", True), ("second", True)]
