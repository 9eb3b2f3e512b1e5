"""What a model call costs: by the `prices` setting, else by genai-prices' table, else as an estimate.

genai-prices takes a fifth of a second to import, so the proxy imports it after it has begun to serve.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from statistics import median_high
from typing import TYPE_CHECKING, NamedTuple

from cmux_team.model.settings import Price
from cmux_team.trace.wire.content import Api, Usage

if TYPE_CHECKING:
    import genai_prices
    from genai_prices.types import ModelInfo, Provider

_TIERS_WITH_OWN_PRICE = ("fast", "ultrafast", "priority", "flex")
_BEDROCK_PREFIX = re.compile(r"([a-z-]+\.){1,2}(?=[a-z])")  # `us.anthropic.`
# A gateway's word before the vendor's name for a model; a revision, variant or date after it.
_GATEWAY_PREFIX = re.compile(r".*[-_:](?=claude-|gemini-|gpt-\d)")
_HOST_SUFFIX = re.compile(r"(-v\d+(?=:)|(?<=\d)-v1$|[:@\[]).*")


class Cost(NamedTuple):
    usd: float
    is_estimate: bool = False


def cost_of(usage: Usage, names: Sequence[str], api: Api, upstream: str, prices: Mapping[str, Price]) -> Cost:
    """The cost of one call. `names` are the model's, best first: a gateway may answer under another name."""
    own_prices = {name.lower(): price for name, price in prices.items()}
    for name in names:
        if price := own_prices.get(name.lower()) or own_prices.get(_without_vendor(name)):
            return Cost(_own_cost(usage, price))
    for name in names:
        if (usd := _listed_cost(usage, name, upstream)) is not None:
            return Cost(usd)
    return Cost(_estimated_cost(usage, names, api), is_estimate=True)


def load_price_table() -> None:
    _similar_models(Api.ANTHROPIC.value)


def _own_cost(usage: Usage, price: Price) -> float:
    """The cost by the `prices` setting. A cached token with no price costs as much as any other input."""
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    per_million = (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * cache_read
        + usage.cache_write * cache_write
    )
    return per_million / 1e6


def _listed_cost(usage: Usage, name: str, upstream: str) -> float | None:
    """The upstream's own price if it is a known provider, else Bedrock's for its names, else the vendor's."""
    import genai_prices

    counts, tiers = _counts(usage), _tiers(usage)
    attempts = [partial(genai_prices.calc_price, counts, name, provider_api_url=upstream or None)]
    if _BEDROCK_PREFIX.match(last_part := _without_vendor(name)):
        attempts.append(partial(genai_prices.calc_price, counts, last_part, provider_id="aws"))
    for spelling in (last_part, _plain_name(name), _plain_name(name).replace(".", "-")):
        attempts.append(partial(genai_prices.calc_price, counts, spelling))
    for attempt in attempts:
        with suppress(LookupError, ValueError):
            return float(attempt(price_context=tiers).total_price)
    return None


def _estimated_cost(usage: Usage, names: Sequence[str], api: Api) -> float:
    """The median of what similar models would cost. With none, of what the API's vendor charges.

    The highest price would be that of a retired or a specialised model, many times what agents pay.
    """
    counts, tiers = _counts(usage), _tiers(usage)
    for name in (*names, api.value):
        costs = []
        for provider, model in _similar_models(_plain_name(name)):
            with suppress(ValueError):
                costs.append(float(model.calc_price(counts, provider, price_context=tiers).total_price))
        if paid := [cost for cost in costs if cost > 0]:
            return median_high(paid)
    return 0.0


@lru_cache(maxsize=256)
def _similar_models(name: str) -> list[tuple["Provider", "ModelInfo"]]:
    """The listed models of the same family, such as every Claude Opus. Failing that, every Claude."""
    from genai_prices.data_snapshot import get_snapshot

    words = _words(name)
    providers = get_snapshot().providers
    vendors = [it for it in providers if it.model_match and it.model_match.is_match(f"{name}-")]
    same_line = [
        (provider, model)
        for provider in vendors or providers  # an open model has hosts, but no vendor that sells it
        for model in provider.models
        if words and _words(_without_vendor(model.id))[:1] == words[:1]
    ]
    family = [(provider, model) for provider, model in same_line if _is_family(model.id, words)]
    return family or same_line


def _is_family(listed: str, words: list[str]) -> bool:
    """Whether the names share their second word, such as "opus" or "flash"."""
    return len(words) > 1 and _words(_without_vendor(listed))[:2] == words[:2]


def _words(name: str) -> list[str]:
    return re.findall("[a-z]{2,}", name)


def _without_vendor(name: str) -> str:
    """The name without the `vendor/` that gateways put in front."""
    return name.lower().rpartition("/")[2]


def _plain_name(name: str) -> str:
    """The vendor's own name for a model that Bedrock, Vertex AI or a gateway has renamed."""
    name = _without_vendor(name)
    for prefix in (_BEDROCK_PREFIX, _GATEWAY_PREFIX):
        if found := prefix.match(name):
            name = name[found.end() :]
    return _HOST_SUFFIX.sub("", name)


def _counts(usage: Usage) -> "genai_prices.Usage":
    import genai_prices

    counts = {
        "input_tokens": usage.input + usage.cache_read + usage.cache_write,  # here the cache is part of it
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_1h_tokens": min(usage.cache_write_1h, usage.cache_write),
        "web_searches": usage.web_searches,
    }
    return genai_prices.Usage(**{name: number for name, number in counts.items() if number})


def _tiers(usage: Usage) -> dict[str, str]:
    tiers = {"speed": usage.speed, "service_tier": usage.service_tier}
    return {name: tier for name, tier in tiers.items() if tier in _TIERS_WITH_OWN_PRICE}
