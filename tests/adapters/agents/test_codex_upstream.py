"""Where Codex's requests are passed on to."""

import base64
import sys
from types import SimpleNamespace

import pytest

from cmux_team.adapters.agents.codex import Codex
from cmux_team.adapters.agents.program import Untraced
from cmux_team.errors import ToolError
from cmux_team.model.settings import Settings, TraceSettings
from cmux_team.model.times import timestamp
from cmux_team.store.files import write_record
from cmux_team.store.routes import Route, WorkspaceRouting, open_route, read_routes
from cmux_team.store.team import Team
from cmux_team.trace import codex_upstream
from cmux_team.trace.codex_upstream import codex_provider, follow_workspace
from cmux_team.trace.upstream import Untraceable
from tests.support.responses_api import patch
from tests.support.tracing import CODEX, Upstream, compact, needs_codex

MINE = 'model_provider = "mine"\r\n[model_providers.mine]\r\n'


@pytest.fixture
def ask(home):
    """The whole URL that a request's base comes to, for this configuration and login."""

    def ask(config="", login="", upstream=None):
        (home / "config.toml").write_text(config)
        (home / "auth.json").write_text(f'{{"auth_mode": "{login}"}}')
        env, settings = {"CODEX_HOME": str(home)}, Settings(trace=TraceSettings(upstream=upstream))
        return Codex().upstream(SimpleNamespace(settings=settings, env=env)) + codex_provider(env).path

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


@pytest.fixture
def chatgpt(home):
    """A ChatGPT server, and a dummy login to one of its workspaces."""
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "business", "chatgpt_account_id": "ours"}}
    token = f"e30.{base64.urlsafe_b64encode(compact(claims)).decode().rstrip('=')}.dummy"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "ours"}
    write_record(home / "auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": timestamp()})
    with Upstream() as server:
        (home / "config.toml").write_text(f'chatgpt_base_url = "{server.url}/backend-api"')
        yield server


def answer_with(server, status, **account):
    def script(handler):
        if "accounts/check" in handler.path:
            handler.reply([compact({"accounts": [{"id": "ours", **account}]})], status)
        else:
            handler.reply([b"{}"])

    server.script = script


def follow(home, program=(str(CODEX),)):
    """The workspace routing that the agent's route gets, or why it cannot be traced."""
    team = Team(home)
    team.run.mkdir(parents=True, exist_ok=True)
    open_route(team, Route("master", None, "master", "http://127.0.0.1"))
    problem = follow_workspace(team, "master", program, {"HOME": str(home), "CODEX_HOME": str(home)})
    (route,) = read_routes(team).values()
    return problem or route.workspace


@needs_codex
@pytest.mark.slow(forked=True)
def test_a_workspaces_server_and_region_are_kept(home, chatgpt):
    origin, region = chatgpt.url.replace("http:", "https:"), {"X-OpenAI-Account-Routing-Override": "us"}
    answer_with(chatgpt, 200, workspace_backend_origin=origin, account_routing_override="us")
    assert follow(home) == WorkspaceRouting(origin, region)
    answer_with(chatgpt, 200, workspace_backend_origin=origin, account_routing_override="NO_CONSTRAINT")
    assert follow(home) == WorkspaceRouting(origin)
    write_record(Team(home).settings_file, {"trace": {"upstream": chatgpt.url}})
    assert follow(home) == WorkspaceRouting("")


@needs_codex
def test_a_503_from_chatgpt_is_an_outage(home, chatgpt):
    answer_with(chatgpt, 503)
    with pytest.raises(ToolError, match=r"Codex cannot reach ChatGPT: .*discovery failed"):
        follow(home)


def test_a_codex_that_cannot_be_asked_is_untraced_and_one_that_hangs_is_an_outage(home, chatgpt, monkeypatch):
    for program in (["false"], ["echo"], [str(home / "missing")]):
        assert isinstance(follow(home, program), Untraceable)
    monkeypatch.setattr(codex_upstream, "ASK_SECONDS", 0.1)
    with pytest.raises(ToolError, match="no answer"):
        follow(home, [sys.executable, "-c", "import time; time.sleep(100)"])


def test_with_an_api_key_codex_is_not_asked(home):
    write_record(home / "auth.json", {"auth_mode": "apikey"})
    assert follow(home, ["false"]) is None


@pytest.mark.slow
def test_an_outage_of_chatgpt_at_launch_costs_no_attempt(project, codex, home, chatgpt, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home))
    with (home / "config.toml").open("a") as config:
        config.write(f'\nopenai_base_url = "{codex.url}/v1"\ntui.animations = false\n{codex.trust}')
    codex.scripts["implementer"] = [
        patch(".team/output/implementer.md", "## Outcome\nNo change needed"),
        "Done.",
    ]
    answer_with(chatgpt, 503)
    task = project.start(max_attempts=1).task()
    assert "Codex cannot reach ChatGPT" in project.attention("error")["reason"]
    origin = chatgpt.url.replace("http:", "https:")
    answer_with(chatgpt, 200, workspace_backend_origin=origin, account_routing_override="NO_CONSTRAINT")
    project.wait(task)
    assert "agent_crashed" not in project.log()
