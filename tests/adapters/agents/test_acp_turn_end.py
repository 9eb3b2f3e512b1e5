"""Whether an ACP agent's turn ended well, by the proxy's record or else by the agent's words."""

import pytest

from cmux_team.adapters.agents.turns import judge_turn_end
from cmux_team.model.agent import AgentEvent, ApiError, EventType
from cmux_team.model.spend import LastReply
from cmux_team.trace.limits import error_kind


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (502, "the upstream did not answer: Cannot connect to host example.com:443", ApiError.SERVER),
        (400, "INVALID_ARGUMENT: API key not valid. Please pass a valid API key.", ApiError.LOGIN),
        (400, "invalid_request_error: Your credit balance is too low", ApiError.LOGIN),
        (429, "insufficient_quota: You exceeded your current quota", ApiError.LOGIN),
        (402, "", ApiError.LOGIN),
        (429, "RESOURCE_EXHAUSTED: check your plan and billing details", ApiError.RATE_LIMIT),
        (400, "the prompt is too long, and mentions a login", ApiError.OTHER),
        (200, "overloaded_error: Overloaded", ApiError.SERVER),
        (0, "connect ECONNREFUSED 192.0.2.1:443", ApiError.SERVER),
        (0, 'No route to https://login.example.com/401 {"port": 443} after 400 ms', ApiError.SERVER),
        (0, "Incorrect API key provided", ApiError.LOGIN),
        (0, '{"code":400}', ApiError.OTHER),
        (0, "Rate limit reached", ApiError.RATE_LIMIT),
    ],
)
def test_an_error_is_classed_by_its_status_and_its_words(status, message, kind):
    assert error_kind(message, status) is kind


@pytest.mark.parametrize(
    ("ending", "words", "reply", "error"),
    [
        (EventType.STOPPED, "Error: 404", LastReply(15), None),
        (EventType.STOPPED, "Error: 404", LastReply(5), ApiError.OTHER),  # the reply is from an earlier turn
        (EventType.STOPPED, "Error: 404", None, ApiError.OTHER),
        (EventType.STOPPED, "Sorry.", LastReply(15, ApiError.LOGIN), ApiError.LOGIN),
        (EventType.STOPPED, "Done.", LastReply(25, ApiError.SERVER), None),  # it is from after the turn
        (EventType.FAILED, "Internal error 400", LastReply(15, ApiError.SERVER), ApiError.SERVER),
        (EventType.FAILED, "Internal error", LastReply(15), ApiError.SERVER),
        (EventType.INTERRUPTED, "Interrupted.", LastReply(15, ApiError.SERVER), None),
    ],
)
def test_what_the_proxy_saw_in_the_turn_counts_before_the_agents_words(ending, words, reply, error):
    judged = judge_turn_end(AgentEvent(ending, words, turn=(10, 20)), reply)
    assert (judged.type, judged.error) == (EventType.FAILED if error else ending, error)
