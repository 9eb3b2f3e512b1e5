import subprocess

import pytest

from cmux_team.store.routes import Route, open_route
from cmux_team.store.team import Team
from cmux_team.trace.lookup import find_requests
from tests.support.tracing import Upstream, running_proxy, until


@pytest.fixture
def team(tmp_path, monkeypatch):
    team = Team(tmp_path.resolve() / "project")
    team.folder.mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", team.root], check=True)
    team.format_file.write_text("1\n")
    monkeypatch.chdir(team.root)
    return team


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def proxy(team):
    with running_proxy(team) as process:
        yield process


@pytest.fixture
def url(team, upstream, proxy):
    return open_route(team, Route("001-implementer", "001", "implementer", upstream.url))


@pytest.fixture
def recorded(team):
    return lambda count=1: until(lambda: len(found := find_requests(team)) >= count and found)


@pytest.fixture
def printed(team):
    return lambda *args: subprocess.run(["cmux-team", *args], capture_output=True, check=True).stdout
