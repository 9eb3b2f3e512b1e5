"""List prices, from the table that genai-prices ships."""

from contextlib import suppress

from cmux_team.trace.wire.content import Usage

_PRICED_APART = ("fast", "ultrafast", "priority", "flex")


def price(model: str, usage: Usage, upstream: str = "") -> float | None:
    """Dollars, or None for a model that the table lacks."""
    import genai_prices  # a fifth of a second, which the proxy spends after it starts to serve

    counts = {
        "input_tokens": usage.input + usage.cache_read + usage.cache_write,  # here the cache is part of it
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_1h_tokens": min(usage.cache_write_1h, usage.cache_write),
        "web_searches": usage.web_searches,
    }
    used = genai_prices.Usage(**{name: number for name, number in counts.items() if number})
    options = {"speed": usage.speed, "service_tier": usage.service_tier}
    context = {name: option for name, option in options.items() if option in _PRICED_APART}
    # The upstream's own price if it is a known provider, else the maker's: gateways say `maker/model`.
    for name, url in ((model, upstream or None), (model.rpartition("/")[2], None)):
        with suppress(LookupError, ValueError):
            found = genai_prices.calc_price(used, name, provider_api_url=url, price_context=context)
            return float(found.total_price)
    return None
