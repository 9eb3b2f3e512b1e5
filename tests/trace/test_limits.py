"""Usage limits: what a refusal says, and whom the limit holds."""

import time

import pytest

from cmux_team.model.settings import Profile
from cmux_team.model.spend import UsageLimit, UsageSnapshot, account_key, reached_limit
from cmux_team.store.routes import Route, open_route
from cmux_team.store.usage import read_usage
from cmux_team.trace.limits import read_limit
from tests.support.tracing import compact, conversation, running_proxy, send, until

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z, which is midnight in California
OPUS, HAIKU = "claude-opus-4-5", "claude-haiku-4-5"
CLAUDE, CODEX = Profile("claude"), Profile("codex")
TOOLS = [{"name": "Bash"}]


def unified(status, window="five_hour", reset=NOW + 900):
    values = {"status": status, "reset": str(reset), "representative-claim": window}
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in values.items()}


def bucket(remaining, reset):
    return {remaining: "0", remaining.replace("remaining", "reset"): reset}


@pytest.mark.parametrize(
    ("status", "headers"),
    [(429, {}), (529, {"retry-after": "5"}), (400, {"retry-after": "5"}), (429, {"retry-after": "inf"})],
)
def test_a_refusal_with_no_believable_reset_time_is_no_limit(status, headers):
    assert read_limit(status, headers, b"{}", OPUS, NOW) is None


@pytest.mark.parametrize(
    ("headers", "error", "wait", "scope"),
    [
        ({"retry-after": "Fri, 15 Jan 2027 08:10:00 GMT"}, {}, 600, OPUS),
        (unified("allowed") | {"retry-after": "5"}, {}, 5, OPUS),
        (unified("rejected"), {}, 900, ""),
        (unified("rejected", "seven_day"), {}, 900, ""),
        (unified("rejected", "seven_day_opus"), {}, 900, "opus"),
        (unified("rejected", "seven_day_overage_included"), {}, 900, OPUS),
        (bucket("anthropic-ratelimit-tokens-remaining", "2027-01-15T08:00:30Z"), {}, 30, OPUS),
        (bucket("x-ratelimit-remaining-requests", "6m0s"), {}, 360, OPUS),
        ({"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(NOW + 70)}, {}, 70, ""),
        ({"x-codex-active-limit": "premium"}, {"resets_at": NOW + 80}, 80, ""),
        ({"x-codex-active-limit": "codex_spark"}, {"resets_in_seconds": 80}, 80, OPUS),
        ({}, {"details": {"error_code": "enforced_spend_limit_reached"}}, 16 * 86400 + 16 * 3600, ""),
        ({}, {"details": [{"retryDelay": "34.5s"}]}, 34.5, OPUS),
        ({}, {"details": [{"metadata": {"quotaResetTimeStamp": "2027-01-15T09:00:00Z"}}]}, 3600, OPUS),
        (
            {},
            {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "9s"}]},
            86400,
            OPUS,
        ),
    ],
)
def test_a_refusal_says_what_is_limited_and_until_when(headers, error, wait, scope):
    limit = read_limit(429, headers, compact({"error": error}), OPUS, NOW)
    assert (limit.until, limit.model or limit.family) == (NOW + wait, scope)


def test_a_spend_limit_comes_as_a_bad_request():
    body = compact({"error": {"message": "You will regain access on 2027-01-16 at 00:00 UTC."}})
    assert read_limit(400, {}, body, OPUS, NOW) == UsageLimit(NOW + 16 * 3600, "the spend limit")


def test_a_limit_holds_only_its_account_and_models_and_ends_by_itself():
    opus = UsageLimit(NOW + 900, account=account_key(CLAUDE), family="opus")
    account = UsageLimit(NOW + 60, account=account_key(CLAUDE))
    usage = UsageSnapshot(limits=[account, opus])
    for model in (OPUS, "opus", "Opus[1m]"):
        assert reached_limit(usage, Profile("claude", model="any"), model, NOW) == opus
    assert reached_limit(usage, CLAUDE, HAIKU, NOW) == reached_limit(usage, CLAUDE, "", NOW) == account
    assert reached_limit(usage, CLAUDE, HAIKU, NOW + 60) is None
    assert reached_limit(usage, CLAUDE, OPUS, NOW + 900) is None
    for other in (CODEX, Profile("claude", env={"CLAUDE_CONFIG_DIR": "/second"})):
        assert reached_limit(usage, other, OPUS, NOW) is None


def test_a_limit_that_an_older_proxy_wrote_holds_everyone():
    assert reached_limit(UsageSnapshot(limited_until=NOW + 5), CODEX, "", NOW).until == NOW + 5


@pytest.mark.slow(forked=True)
def test_the_default_model_is_held_once_it_is_known_and_until_a_request_gets_through(team, proxy, upstream):
    def route(task, model):
        return open_route(team, Route(task, task, "tester", upstream.url, account_key(CLAUDE), model))

    def holding(model):
        return reached_limit(read_usage(team), CLAUDE, model, time.time())

    serve, reset = upstream.script, int(time.time()) + 3600
    refusal = unified("rejected", "seven_day_opus", reset)
    upstream.script = lambda it: it.reply([b"{}"], 429, refusal) if b"opus" in it.body else serve(it)
    default = route("001", "")
    assert send(route("002", "best"), conversation("Go", model=OPUS, tools=TOOLS)).status == 429
    assert until(lambda: holding("best")).describe().startswith("the weekly limit on Opus, which resets at")
    assert holding("") is None

    send(default, conversation("A title, please", model=HAIKU))
    send(default, conversation("Go", model=OPUS, tools=TOOLS))
    send(default, conversation("A subagent", model=HAIKU, tools=TOOLS))
    until(lambda: read_usage(team).task("001").requests == 3)
    assert (holding("").until, read_usage(team).limited_until, holding(HAIKU)) == (reset, reset, None)

    proxy.kill()
    proxy.wait()
    with running_proxy(team):
        restarted = time.time()
        send(default, conversation("Other work", model=HAIKU))
        until(lambda: read_usage(team).last_request["001"] > restarted)
        assert holding("").family == "opus"
        upstream.script = serve
        send(default, conversation("Again", model=OPUS))
        until(lambda: not read_usage(team).limited_until)
        assert holding("") is None
