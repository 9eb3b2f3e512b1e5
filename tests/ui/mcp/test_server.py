"""The SDK's own client, calling `cmux-team mcp` over stdio."""

import json
import os
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters

from cmux_team.store.files import is_locked
from cmux_team.store.runs import AgentFiles
from tests.support.project import steps
from tests.support.protocol import report
from tests.support.skill_files import write

pytestmark = pytest.mark.anyio

BRANCH = {"c1": "git", "c2": "create", "c3": "branch"}


class Session:
    def __init__(self, client):
        self.client = client

    async def texts(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return [item.text for item in result.content]

    async def call(self, tool, **arguments):
        [text] = await self.texts(tool, **arguments)
        return json.loads(text)

    async def error(self, tool, **arguments):
        return (await self.call(tool, fails=True, **arguments))["error"]


@asynccontextmanager
async def connect(folder, mode="auto", **env):
    server = StdioServerParameters(command="cmux-team", args=["mcp"], cwd=folder, env=os.environ | env)
    async with Client(server, mode=mode) as client:
        yield Session(client)


@pytest.fixture
def prompts(tmp_path):
    folder = tmp_path / ".agent/climpt/prompts"
    write(folder / "git/create/branch/f_default.md", "Create a branch for {input_text}")
    write(folder / "git/create/branch/f_bug.md", "Branch from {uv-base} for {input_text}")
    write(folder / "code/review/diff/f_default.md", "差分をレビューする")
    return folder


async def test_climpts_tools_answer_as_climpts_do_with_no_team(prompts, tmp_path):
    async with connect(tmp_path, mode="legacy") as mcp:
        found = await mcp.call("search", query="a new branch")
        assert found["results"][0].pop("score") > 0
        assert found == {
            "results": [BRANCH | {"description": "Create a branch for {input_text}"}],
            "agent": "climpt",
        }
        assert (await mcp.call("search", query="レビュー"))["results"][0]["c3"] == "diff"
        assert (await mcp.call("search", query="zebra")).keys() == {"error", "agent"}

        [command] = (await mcp.call("describe", **BRANCH))["commands"]
        assert command["options"]["edition"] == ["default", "bug"]
        assert "git create branch" in (await mcp.call("describe", **BRANCH | {"c3": "brunch"}))["error"]

        filled = {"agent": "climpt", "options": ["-e=bug", "--uv-base=main"], "input_text": '["a"]'}
        assert await mcp.texts("execute", **BRANCH, **filled) == ['Branch from main for ["a"]\n']
        assert await mcp.texts("execute", **BRANCH) == [
            "Create a branch for {input_text}\n",
            "Warning: {input_text} was left unfilled. Give input_text.",
        ]

        write(prompts / "git/create/tag/f_default.md", "Create a tag")
        counted = {"agent": "climpt", "commandCount": 3, "success": True}
        message = {"message": "Read 3 prompt commands."}
        assert await mcp.call("reload", agent="climpt") == counted | message
        assert await mcp.call("reload") == message | {
            "success": True,
            "clearedAgents": 1,
            "reloadedAgents": [counted],
            "totalCommands": 3,
        }


async def test_a_failure_names_its_cause_and_the_server_goes_on(prompts, tmp_path):
    async with connect(tmp_path) as mcp:
        assert "git/create/tag/f_default.md" in await mcp.error("execute", **BRANCH | {"c3": "tag"})
        assert "cannot be a word" in await mcp.error("execute", **BRANCH | {"c2": ".."})
        assert "'bug' is not an option" in await mcp.error("execute", **BRANCH, options=["bug"])
        assert "query" in await mcp.error("search")
        assert "Unknown tool" in await mcp.error("serach")
        assert "cmux-team init" in await mcp.error("status")
        assert "Name the tasks" in await mcp.error("await_task", task_ids=[])
        write(prompts.parent / "registry.json", "{")
        reloaded = await mcp.call("reload")
        assert (reloaded["success"], reloaded["totalCommands"]) == (False, 2)
        assert "registry.json is damaged" in reloaded["message"]


async def test_the_tool_list_is_small():
    from cmux_team.ui.mcp.server import make_server

    tools = await make_server().list_tools()
    assert [tool.name for tool in tools if not tool.annotations.read_only_hint] == ["create_task"]
    assert len(json.dumps([[tool.name, tool.description, tool.input_schema] for tool in tools])) < 4000


@pytest.mark.slow(forked=True)
async def test_tasks_are_filed_listed_and_followed_to_their_summary(project):
    async with connect(project.root) as mcp:
        body = steps("echo hi > hi.txt\necho 'I said hi' > $OUTPUT")
        first = await mcp.call("create_task", title="Say hi", body=body, role="implementer", ready=True)
        assert (first["id"], first["status"]) == ("001", "ready")
        assert "not running" in first["hints"][0]
        await mcp.call("create_task", title="Later", depends_on=[1], priority="low")
        assert (await mcp.call("status"))["tasks"]["open"] == 2

        [pending] = (await mcp.call("await_task", task_ids=["#1"], timeout_seconds=0))["pending"]
        assert "cmux-team start" in pending["waiting"]
        project.start()
        ended = await mcp.call("await_task", task_ids=[1, 9], timeout_seconds=120)
        assert "I said hi" in ended["closed"][0]["summary"]
        assert ended["failed"] == [{"id": "009", "reason": "Task 009 does not exist.", "summary": ""}]
        assert project.landed() == ["001"]

        [draft] = (await mcp.call("list_tasks"))["tasks"]
        assert (draft["status"], draft["priority"], draft["depends_on"]) == ("draft", "low", ["001"])
        assert await mcp.call("list_tasks", status="all", limit=1) == {"tasks": [draft], "total": 2}


async def test_a_wait_holds_up_no_other_call_and_ends_when_cancelled(project):
    running, draft = project.start().task("gate end"), project.task(ready=False)
    project.reached("end")
    lead = f"{running}-implementer"
    lock = AgentFiles(project.team, lead).await_lock  # held for just as long as an agent waits
    async with connect(project.root, CMUX_TEAM_AGENT_ID=lead) as mcp:
        async with anyio.create_task_group() as group:
            waiting = anyio.Event()

            async def heard(*progress):
                waiting.set()

            group.start_soon(mcp.client.call_tool, "await_task", {"task_ids": [draft]}, None, heard)
            await waiting.wait()
            assert (await mcp.call("create_task", title="Raised", ready=True))["status"] == "draft"
            assert is_locked(lock, shared=True)
            group.cancel_scope.cancel()
        await anyio.to_thread.run_sync(project.until, lambda: not is_locked(lock, shared=True))
        assert (await mcp.call("status"))["manager"]["running"]


async def test_what_an_agent_said_is_found_in_the_traces(project, claude):
    claude.scripts["implementer"] = [report(outcome="No change needed"), "A quokka did it"]
    project.start().wait(project.task())
    async with connect(project.root) as mcp:
        [found] = (await mcp.call("search_traces", text="QUOKKA", task_id=1))["requests"]
        assert (found["agent_id"], found["excerpt"]) == ("001-implementer", "A quokka did it")
        assert await mcp.call("search_traces", text="quokka", task_id=2) == {"requests": []}
