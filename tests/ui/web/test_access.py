"""Who may use the page, by plain HTTP."""

import http.client
import json
from urllib.parse import urlencode

import pytest

from cmux_team.ui.web.pages import ROUTES
from tests.support.browser import served_page

PAGES = [path.format(task="001", name="check-1.log", request=1) for path in (*ROUTES, "/events")]


def send(server, path, fields=None, **headers):
    connection = http.client.HTTPConnection(server.origin.removeprefix("http://"), timeout=30)
    form = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    connection.request(
        "GET" if fields is None else "POST", path, fields and urlencode(fields), form | headers
    )
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def log_in(server):
    return {"X-Team-Token": server.url.partition("token=")[2], "Origin": server.origin}


def test_without_the_token_nothing_is_shown_or_changed(project):
    project.task(title="A secret plan", ready=False)
    with served_page(project) as server:
        for path in (*PAGES, "/?token=wrong", "/?token=%C3%A9", "/static/../templates/base.html"):
            response = send(server, path)
            assert (response.status in (401, 403, 404), "secret" in response.text) == (True, False), path
            assert "secret" not in send(server, path, Accept="text/html").text, path
        assert send(server, "/do/delete", {"task": "1"}, Origin=server.origin).status == 401
    assert project.state("001")["status"] == "draft"


def test_the_token_is_in_no_file(project, home):
    with served_page(project) as server:
        token = server.url.partition("token=")[2]
        page = send(server, "/", **log_in(server))
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        files = [path for folder in (project.root, home) for path in folder.rglob("*") if path.is_file()]
        assert not any(token.encode() in path.read_bytes() for path in files)


def test_another_origin_another_host_and_a_huge_request_are_refused(project):
    with served_page(project) as server:
        own = log_in(server)
        for foreign in (
            own | {"Origin": "http://other.example"},
            own | {"Origin": "http://127.0.0.1:1"},
            own | {"Origin": "null"},
            {"X-Team-Token": own["X-Team-Token"]},
            own | {"Host": "other.example", "Origin": "http://other.example"},
        ):
            assert send(server, "/do/create", {"title": "Wrong"}, **foreign).status == 403
        assert send(server, "/", **own | {"Host": "other.example"}).status == 403
        assert send(server, "/do/create", {"title": "Huge", "body": "x" * 4_200_000}, **own).status == 413
        assert send(server, "/do/create", {"title": "Right"}, **own).status == 200
    assert [task["title"] for task in project.json("tasks")] == ["Right"]


def test_a_read_only_page_has_no_forms_and_takes_none(project):
    project.task(ready=False)
    with served_page(project, "--read-only") as server:
        own = log_in(server)
        assert "/do/" not in send(server, "/tasks/1", **own).text
        assert send(server, "/do/delete", {"task": "1"}, **own).status == 403


@pytest.mark.parametrize("path", ["/tasks/x", "/tasks/9", "/tasks/1/logs/..%2F..%2Fteam.json", "/traces/x"])
def test_what_does_not_exist_is_named(project, path):
    project.task(ready=False)
    with served_page(project) as server:
        assert send(server, path, **log_in(server)).status == 404


def test_an_agent_may_not_start_it(project):
    assert "a person may" in project.run("web", env={"CMUX_TEAM_AGENT_ID": "master"}, code=1).stderr


def test_any_other_address_gets_a_warning(project, real_agents):
    with served_page(project, "--host", "0.0.0.0") as server:  # `real_agents`: this network has only loopback
        assert server.stderr.readline().startswith("Warning: other machines can reach")


@pytest.mark.slow(forked=True)
def test_a_notification_links_to_its_task_without_the_token(project):
    events = project.scratch / "events"
    with served_page(project, "--url", "https://desk.example"):
        project.start(notify=f"cat > {events}.new; mv {events}.new {events}").wait(project.task("touch work"))
        project.until(events.exists)
    assert json.loads(events.read_text())["url"] == "https://desk.example/tasks/001"
