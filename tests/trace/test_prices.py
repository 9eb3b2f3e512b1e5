"""Every request that a model served has a cost, so that a cap always binds."""

import pytest

from cmux_team.model.settings import Price
from cmux_team.store.routes import Route
from cmux_team.trace.exchange import ExchangeObserver
from cmux_team.trace.prices import cost_of
from cmux_team.trace.wire.content import Api, Usage
from tests.support.tracing import MODEL, compact, conversation, message_events, sse

USAGE = Usage(input=1000, output=100, cache_read=2000, cache_write=400)


def cost(*names, api=Api.ANTHROPIC, prices=None):
    return cost_of(USAGE, names, api, "", prices or {})


def observe(reply, failure="", status=200, path="/v1/messages"):
    observer = ExchangeObserver(
        Route("a", "001", "tester", ""), "POST", path, {}, conversation("x" * 300), ""
    )
    observer.begin_reply(status, {})
    observer.feed(b"".join(reply))
    return observer.finish({}, failure)


@pytest.mark.parametrize("names", [("my-model",), ("acme/MY-MODEL",), (MODEL, "my-model")])
def test_the_prices_setting_wins_and_is_no_estimate(names):
    assert cost(*names, prices={"My-Model": Price(3, 15, 0.5, 4)}) == (pytest.approx(0.0071), False)


def test_cached_tokens_cost_the_input_price_unless_they_have_their_own():
    assert cost("mine", prices={"mine": Price(1, 0)}).usd == pytest.approx(0.0034)
    assert cost("mine", prices={"mine": Price(1, 0, 0, 0)}).usd == pytest.approx(0.001)
    assert cost("mine", prices={"mine": Price(0, 0)}) == (0, False)


@pytest.mark.parametrize(
    ("name", "same_as", "surcharge"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 1.1),
        ("bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1.1),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", 1),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-4-5-20251101-v1:0",
            "claude-opus-4-5",
            1,
        ),
        ("vertex_ai/claude-sonnet-4-5@20250929", "claude-sonnet-4-5", 1),
        ("publishers/anthropic/models/claude-opus-4@20250514", "claude-opus-4-0", 1),
        ("anthropic/claude-haiku-4.5:nitro", "claude-haiku-4-5", 1),
        ("databricks-claude-opus-4-5", "claude-opus-4-5", 1),
        ("claude-opus-4-6[1m]", "claude-opus-4-6", 1),
        ("azure-gpt-5-mini", "gpt-5-mini", 1),
        ("models/gemini-2.5-flash", "gemini-2.5-flash", 1),
    ],
)
def test_a_model_under_a_hosts_name_costs_its_listed_price(name, same_as, surcharge):
    found = cost_of(USAGE, [name], Api.OPENAI, "https://gateway.example", {})
    assert found == (pytest.approx(cost(same_as).usd * surcharge), False)


@pytest.mark.parametrize(
    ("unknown", "api", "like"),
    [
        ("claude-opus-99", Api.ANTHROPIC, "claude-opus-4-6"),
        ("us.anthropic.claude-sonnet-99-v1:0", Api.OPENAI, "claude-sonnet-4-6"),
        ("anthropic/claude-haiku-99-20300101", Api.OPENAI, "claude-haiku-4-5"),
        ("claude-novel-1", Api.ANTHROPIC, "claude-sonnet-4-6"),
        ("gpt-99", Api.OPENAI, "gpt-5.4"),
        ("mystery", Api.OPENAI, "gpt-5.4"),
        ("gemini-99-flash", Api.GOOGLE, "gemini-3-flash-preview"),
        ("mystery", Api.GOOGLE, "gemini-2.5-pro"),
        ("模型", Api.ANTHROPIC, "claude-sonnet-4-6"),
    ],
)
def test_an_unknown_model_costs_about_what_similar_ones_do(unknown, api, like):
    estimate, known = cost(unknown, api=api), cost(like)
    assert (estimate.is_estimate, known.is_estimate) == (True, False)
    assert known.usd / 2 <= estimate.usd <= known.usd * 2


@pytest.mark.parametrize("is_streamed", [True, False])
def test_every_iteration_is_counted_at_its_own_models_price(is_streamed):
    own = {"input_tokens": 1000, "output_tokens": 100}
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000},
        {
            "type": "advisor_message",
            "model": "claude-opus-4-5",
            "input_tokens": 50_000,
            "output_tokens": 2000,
        },
        {"type": "message", **own},
    ]
    usage = own | {"iterations": iterations}
    reply = [compact({"type": "message", "model": MODEL, "usage": usage})]
    if is_streamed:
        reply = message_events()[:1] + sse(
            {"type": "message_delta", "usage": usage}, {"type": "message_stop"}
        )
    exchange = observe(reply)
    assert (exchange.usage.input, exchange.usage.output, exchange.is_estimate) == (231_000, 5100, False)
    assert exchange.cost_usd == pytest.approx((181_000 * 3 + 3100 * 15 + 50_000 * 5 + 2000 * 25) / 1e6)


def test_a_dropped_stream_counts_the_text_that_had_arrived():
    exchange = observe(message_events("word " * 600, "語" * 500)[:4], "the agent hung up")
    assert (exchange.usage.input, exchange.usage.output, exchange.is_estimate) == (1000, 1500, True)
    assert exchange.cost_usd == pytest.approx((1000 * 3 + 1500 * 15 + 2000 * 0.3 + 400 * 3.75) / 1e6)


def test_a_dropped_stream_with_no_counts_at_all_counts_its_request_too():
    reply = sse({"type": "response.output_text.delta", "delta": "x" * 900})
    exchange = observe(reply, "the agent hung up", path="/v1/responses")
    assert (exchange.usage, exchange.is_estimate) == (Usage(input=100, output=300), True)


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ([b"{}"], {"status": 529}),
        (sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}), {}),
        ([b'{"input_tokens": 7}'], {"path": "/v1/messages/count_tokens"}),
        ([b'{"totalTokens": 7}'], {"path": "/v1beta/models/gemini-2.5-pro:countTokens"}),
    ],
)
def test_a_refusal_or_a_free_request_costs_nothing(reply, options):
    exchange = observe(reply, **options)
    assert (exchange.cost_usd, exchange.usage.tokens, exchange.is_estimate) == (0, 0, False)
