"""Where Codex's requests are passed on to."""

import pytest

from cmux_team.adapters.agents import codex
from cmux_team.adapters.agents.adapter import Untraced
from cmux_team.model.settings import Settings, TraceSettings
from cmux_team.store.team import Team
from cmux_team.trace.codex_upstream import codex_provider

MINE = 'model_provider = "mine"\r\n[model_providers.mine]\r\n'


@pytest.fixture
def ask(home):
    """The whole URL that a request's base comes to, for this configuration and login."""

    def ask(config="", login="", upstream=None):
        (home / "config.toml").write_text(config)
        (home / "auth.json").write_text(f'{{"auth_mode": "{login}"}}')
        env, settings = {"CODEX_HOME": str(home)}, Settings(trace=TraceSettings(upstream=upstream))
        return codex.upstream(Team(home), settings, env, home) + codex_provider(env).path

    return ask


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"login": "apikey"}, "https://api.openai.com/v1"),
        ({"login": "chatgpt"}, "https://chatgpt.com/backend-api/codex"),
        ({"config": '\ufeffopenai_base_url = "https://eu.example/v1/"'}, "https://eu.example/v1"),
        ({"config": f'{MINE}base_url = "https://mine.example/ai"'}, "https://mine.example/ai"),
        ({"login": "apikey", "upstream": "https://gate.example"}, "https://gate.example/v1"),
        ({"login": "apikey", "upstream": "https://gate.example/v1/"}, "https://gate.example/v1"),
    ],
)
def test_requests_go_where_codex_would_have_sent_them(ask, given, expected):
    assert ask(**given) == expected


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("", "does not say how Codex is logged in"),
        ('model_provider = "ollama"', "ollama has no base_url"),
        (f'{MINE}base_url = "https://mine.example"\naws.region = "x"', "for AWS"),
        ("model_provider = ", "config.toml cannot be read"),
    ],
)
def test_a_provider_that_cannot_be_followed_is_untraced_with_the_reason(ask, config, reason):
    with pytest.raises(Untraced, match=reason):
        ask(config)
