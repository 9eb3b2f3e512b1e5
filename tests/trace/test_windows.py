"""A subscription's usage windows, as the proxy reads them from the replies."""

import time

import pytest

from cmux_team.model.spend import UsageWindow
from cmux_team.store.routes import Route, open_route
from cmux_team.store.usage import read_usage
from cmux_team.trace.budget import BudgetEnforcer
from cmux_team.trace.limits import read_windows
from tests.support.tracing import conversation, running_proxy, send, until

NOW = 1_800_000_000


def claude(window, utilization, reset=NOW + 900):
    prefix = f"anthropic-ratelimit-unified-{window}"
    return {f"{prefix}-utilization": utilization, f"{prefix}-reset": str(reset)}


def codex(window, percent, minutes, reset=NOW + 900):
    values = {"used-percent": percent, "window-minutes": minutes, "reset-at": str(reset)}
    return {f"x-codex-{window}-{name}": value for name, value in values.items()}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (claude("5h", "0.07") | claude("7d", "0.0"), {"5-hour": 7, "weekly": 0}),
        (claude("5h", "1.04"), {"5-hour": 100}),
        (codex("primary", "12.5", "300") | codex("secondary", "40", "10080"), {"5-hour": 12.5, "weekly": 40}),
        (codex("primary", "5", "10079") | codex("secondary", "0", "0", ""), {"weekly": 5}),
        (codex("primary", "5", "43200") | codex("secondary", "6", "15"), {"30-day": 5, "15-minute": 6}),
        # One model's own allowance.
        (claude("7d_oi", "0.99") | codex("bengalfox-primary", "99", "300"), {}),
        (codex("primary", "99", "300") | {"x-codex-active-limit": "codex_bengalfox"}, {}),
        # What cannot be believed.
        (claude("5h", "nan") | claude("7d", "much") | codex("primary", "5", "inf"), {}),
        (claude("5h", "0.5", NOW - 1) | claude("7d", "0.5", NOW * 1000), {}),
    ],
)
def test_the_windows_of_the_whole_account_are_read(headers, expected):
    windows = read_windows(headers, NOW)
    assert {window.name: window.used_percent for window in windows} == expected
    assert all(window.resets_at == NOW + 900 for window in windows)


def test_a_long_reply_does_not_put_an_older_figure_back(team):
    budget, route = BudgetEnforcer(team), Route("001-tester", "001", "tester", "", "account")
    newer, older = (
        UsageWindow("weekly", 91, NOW, measured_at=2),
        UsageWindow("weekly", 89, NOW, measured_at=1),
    )
    budget.note_windows(route, [newer])
    budget.note_windows(route, [older])
    budget.close()
    assert read_usage(team).windows == {"account": [newer]}


def test_windows_outlast_the_proxy_until_the_account_is_no_subscription(team, upstream):
    def reply_with(headers, request):
        upstream.script = lambda it: it.reply([b"{}"], 200, headers)
        count = read_usage(team).task("001").requests
        send(open_route(team, Route("001-tester", "001", "tester", upstream.url, "account")), request)
        until(lambda: read_usage(team).task("001").requests > count)
        return [window.used_percent for window in read_usage(team).windows.get("account", ())]

    turn, side_request = conversation("Go", tools=[{"name": "Bash"}]), conversation("A title, please")
    headers = {name.title(): value for name, value in claude("5h", "0.93", int(time.time()) + 900).items()}
    with running_proxy(team):
        assert reply_with(headers, turn) == [93]
    with running_proxy(team):
        assert reply_with({}, side_request) == [93]
        assert reply_with({}, turn) == []
