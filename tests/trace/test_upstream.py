import pytest

from cmux_team.store.files import write_record
from cmux_team.store.routes import Route, close_routes, open_route
from cmux_team.trace import upstream
from cmux_team.trace.upstream import ANTHROPIC, BASE_URL, Untraceable, claude_upstream


@pytest.fixture
def find(team, home, monkeypatch):
    monkeypatch.setattr(upstream, "MANAGED", home / "managed")
    return lambda **env: claude_upstream(team, env, home / "worktree")


def test_each_of_claudes_settings_files_overrides_the_one_before(team, home, find):
    assert (find(), find(ANTHROPIC_BASE_URL="http://env")) == (ANTHROPIC, "http://env")
    names = [
        ".claude.json",
        ".claude/settings.json",
        "worktree/.claude/settings.json",
        "worktree/.claude/settings.local.json",
    ]
    for number, path in enumerate([*map(home.joinpath, names), team.root / ".claude/settings.local.json"]):
        write_record(path, {"env": {BASE_URL: f"http://file{number}"}})
        assert find(ANTHROPIC_BASE_URL="http://env") == f"http://file{number}"


def test_a_cloud_or_a_managed_base_url_is_untraceable(home, find):
    assert "Bedrock" in find(CLAUDE_CODE_USE_BEDROCK="1").reason
    assert find(CLAUDE_CODE_USE_BEDROCK="0") == ANTHROPIC
    write_record(home / "managed/managed-settings.d/10.json", {"env": {BASE_URL: "http://fixed"}})
    assert "managed settings" in find().reason


@pytest.mark.parametrize(
    ("cached", "is_traced"), [("{}", True), ('\ufeff{"model": "opus"}', False), ("{", False)]
)
def test_server_managed_settings_are_untraceable(home, find, cached, is_traced):
    (home / "remote-settings.json").write_text(cached)
    assert (find(CLAUDE_CONFIG_DIR=str(home)) == ANTHROPIC) == is_traced


def test_an_inherited_route_is_never_the_upstream(team, find):
    url = open_route(team, Route("001-tester", "001", "tester", "http://gateway"))
    assert find(ANTHROPIC_BASE_URL=url) == "http://gateway"
    close_routes(team, "001")
    assert isinstance(find(ANTHROPIC_BASE_URL=url), Untraceable)
