import json

import pytest

from cmux_team.model.settings import Budget
from cmux_team.model.spend import Spend, UsageSnapshot, reached_cap
from cmux_team.store.files import write_record
from cmux_team.store.routes import Route, open_route
from cmux_team.store.usage import read_usage
from cmux_team.trace.ledger import task_spend
from tests.support.tracing import conversation, message_events, send, sending, until


@pytest.mark.parametrize(("cap", "low"), [("task_usd", 0.001), ("task_tokens", 3000), ("day_usd", 0.001)])
def test_a_request_past_a_cap_waits_until_the_cap_is_raised(team, url, upstream, cap, low):
    write_record(team.settings_file, {"budget": {cap: low}})
    send(url)
    with sending(url, conversation("More")) as held:
        until(lambda: read_usage(team).held == {"001-implementer": cap})
        assert len(upstream.seen) == 1
        write_record(team.settings_file, {"budget": {cap: low * 100}})
        assert held.getresponse().status == 200
    until(lambda: not read_usage(team).held)


def test_the_master_is_held_by_the_day_alone_and_stays_marked_after_giving_up(team, url, upstream):
    master = open_route(team, Route("master", None, "master", upstream.url))
    write_record(team.settings_file, {"budget": {"task_usd": 0, "day_usd": 0.001}})
    assert send(master).status == 200
    with sending(master, conversation("More")):
        until(lambda: read_usage(team).held)
    assert send(master, path="/v1/messages/count_tokens").status == 200
    until(lambda: read_usage(team).today().requests == 2)
    assert read_usage(team).held == {"master": "day_usd"}


def test_yesterdays_spend_reaches_no_cap():
    assert reached_cap(Budget(day_usd=1), UsageSnapshot("2020-01-01", Spend(usd=5)), None) is None


@pytest.mark.slow(forked=True)
def test_a_dollar_cap_binds_an_unknown_model_whose_cost_shows_as_an_estimate(
    team, url, upstream, recorded, printed
):
    write_record(team.settings_file, {"budget": {"task_usd": 0.01}})
    upstream.script = lambda handler: handler.reply(message_events("Hi", model="claude-opus-99"))
    send(url, conversation("Hello", model="claude-opus-99"))
    with sending(url, conversation("More")):
        until(lambda: read_usage(team).held == {"001-implementer": "task_usd"})
    assert recorded()[0].estimated
    assert read_usage(team).task("001").describe() == "~$0.01, 3500 tokens"
    assert task_spend(team, "001").estimated == ("claude-opus-99",)
    (row,) = json.loads(printed("cost", "--by", "role", "--json"))
    assert (row["role"], row["cost_usd"]) == ("implementer", 0.011)
    assert row["estimated"] == ["claude-opus-99"]
    assert b"~$0.01" in printed("cost")
    assert printed("trace", "1").split()[-3:] == [b"~$0.01", b"200", b"Hi"]


def test_a_meter_file_of_the_released_version_opens_whole(team):
    spend = {"usd": 1.5, "tokens": 9, "requests": 2, "unpriced": [], "estimated": ["mystery"]}
    team.run.mkdir(parents=True, exist_ok=True)
    (team.run / "meter.json").write_text(json.dumps({"day_spend": spend}))
    assert read_usage(team).day_spend == Spend(1.5, 9, 2, ("mystery",))
