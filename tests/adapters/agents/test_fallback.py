"""A second profile takes over when the first is at its usage limit, cannot start, or fails the task."""

import time

import pytest

from cmux_team.errors import TeamError
from cmux_team.model.profiles import Profile
from cmux_team.model.spend import UsageLimit, UsageSnapshot, account_key
from cmux_team.store.settings import load_settings
from cmux_team.store.usage import write_usage


def with_profiles(project, **profiles):
    return project.settings["agents"] | profiles


@pytest.mark.slow(forked=True)
def test_new_tasks_use_the_fallback_during_a_limit_and_the_first_profile_after_it(project):
    first = {"command": ["touch", "by-first"], "fallback": "scripted"}
    account = account_key(Profile(command=("touch", "by-first")))
    project.start(agents=with_profiles(project, first=first), agent="first")
    write_usage(project.team, UsageSnapshot(limits=[UsageLimit(time.time() + 3600, account=account)]))
    project.attention("limit")
    assert "`scripted` ran in place of `first`" in project.wait(project.task("touch by-second"))
    write_usage(project.team, UsageSnapshot())
    project.wait(project.task())
    assert project.git("ls-files").split() == ["README.md", "by-first", "by-second"]


@pytest.mark.slow(forked=True)
def test_a_chain_of_profiles_that_cannot_start_costs_no_attempt(project):
    missing = {"command": ["no-such-agent"], "fallback": "wrapped"}
    wrapped = {"command": ["sh", "-c", "no-such-agent"], "fallback": "scripted"}
    project.start(
        agents=with_profiles(project, missing=missing, wrapped=wrapped), agent="missing", max_attempts=1
    )
    summary = project.wait(project.task("touch work"))
    assert "`missing`, which could not start (no-such-agent: command not found" in summary
    assert project.landed() == ["001"]


@pytest.mark.parametrize(
    ("fallbacks", "message"),
    [
        ({"a": "b", "b": "a"}, "a loop: a -> b -> a"),
        ({"a": "a"}, "a loop: a -> a"),
        ({"a": "codexx"}, "no agent profile 'codexx'"),
    ],
)
@pytest.mark.parametrize("link", ["fallback", "escalate"])
def test_a_chain_that_loops_or_leads_nowhere_is_a_settings_error(project, link, fallbacks, message):
    profiles = {name: {"command": ["true"], link: other} for name, other in fallbacks.items()}
    project.configure(agents=with_profiles(project, **profiles))
    with pytest.raises(TeamError, match=message):
        load_settings(project.team)


@pytest.mark.slow(forked=True)
def test_a_stronger_profile_that_falls_back_to_the_cheap_one_gets_the_task_only_once(project):
    cheap = {"command": ["touch", "bad"], "escalate": "strong"}
    strong = {"command": ["no-such-agent"], "fallback": "cheap"}
    project.start(agents={"cheap": cheap, "strong": strong}, agent="cheap", check="! ls bad", max_attempts=1)
    project.wait(task := project.task(), code=1)
    assert project.state(task)["journal"].startswith("Gave up at attempt 2")


@pytest.mark.slow(forked=True)
def test_a_fallback_that_fails_escalates_as_the_first_profile_would(project):
    first = {"command": ["no-such-agent"], "fallback": "second", "escalate": "scripted"}
    agents = with_profiles(project, first=first, second={"command": ["touch", "bad"]})
    project.start(agents=agents, agent="first", check="! ls bad", max_attempts=1)
    assert "`scripted` took over from `second`" in project.wait(project.task("rm bad; touch work"))
    assert "Its commits:\n(none)" not in project.prompts("001-implementer")[0]


def test_start_refuses_a_ladder_whose_top_is_not_installed(project):
    cheap, strong = {"command": ["true"], "escalate": "strong"}, {"command": ["no-such-agent"]}
    project.configure(agents={"cheap": cheap, "strong": strong}, agent="cheap")
    assert "`no-such-agent` was not found" in project.run("start", code=1).stderr
