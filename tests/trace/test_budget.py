import json
import time

import pytest

from cmux_team.model.settings import Budget
from cmux_team.model.spend import Spend, UsageSnapshot, reached_cap
from cmux_team.store.files import write_record
from cmux_team.store.routes import Route, open_route
from cmux_team.store.usage import read_usage
from cmux_team.trace.limits import limit_end
from tests.support.tracing import compact, conversation, message_events, send, sending, until

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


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


def test_an_unknown_model_is_unpriced_and_its_tokens_count(team, url, upstream, recorded, printed):
    upstream.script = lambda handler: handler.reply(message_events("Hi", model="mystery"))
    send(url, conversation("Hello", model="mystery"))
    assert recorded()[0].cost_usd is None
    until(lambda: read_usage(team).task("001").describe() == "unpriced, 3500 tokens")
    (row,) = json.loads(printed("cost", "--by", "role", "--json"))
    assert (row["role"], row["cost_usd"], row["unpriced"]) == ("implementer", None, ["mystery"])
    assert printed("cost").split()[-1] == b"unpriced"


def test_a_usage_limit_shows_until_a_request_gets_through(team, url, upstream):
    serve = upstream.script
    upstream.script = lambda handler: handler.reply([b"{}"], 429, {"Retry-After": "3600"})
    assert send(url).headers["Retry-After"] == "3600"
    assert until(lambda: read_usage(team).limited_until) == pytest.approx(time.time() + 3600, abs=60)
    upstream.script = serve
    send(url)
    until(lambda: not read_usage(team).limited_until)


def unified(status):
    return {"anthropic-ratelimit-unified-status": status, "anthropic-ratelimit-unified-reset": str(NOW + 900)}


@pytest.mark.parametrize(
    ("status", "headers", "error", "wait"),
    [
        (429, {}, {}, None),
        (529, {"retry-after": "5"}, {}, None),
        (429, {"retry-after": "inf"}, {}, None),
        (429, {"retry-after": "Fri, 15 Jan 2027 08:10:00 GMT"}, {}, 600),
        (429, unified("allowed") | {"retry-after": "5"}, {}, 5),
        (429, unified("rejected"), {}, 900),
        (
            429,
            {
                "anthropic-ratelimit-tokens-remaining": "0",
                "anthropic-ratelimit-tokens-reset": "2027-01-15T08:00:30Z",
            },
            {},
            30,
        ),
        (429, {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "6m0s"}, {}, 360),
        (429, {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(NOW + 70)}, {}, 70),
        (429, {}, {"type": "usage_limit_reached", "resets_at": NOW + 80}, 80),
        (429, {}, {"details": {"error_code": "enforced_spend_limit_reached"}}, 16 * 86400 + 16 * 3600),
        (400, {}, {"message": "You will regain access on 2027-01-16 at 00:00 UTC."}, 16 * 3600),
    ],
)
def test_a_refusal_says_when_the_limit_ends(status, headers, error, wait):
    assert limit_end(status, headers, compact({"error": error}), NOW) == (wait and NOW + wait)
