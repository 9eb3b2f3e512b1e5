"""The real Gemini CLI, OpenCode, Qwen Code and Copilot CLI, against scripted model APIs."""

import json
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.conftest import ROOT
from tests.support import chat_api, gemini_api, messages_api
from tests.support.chat_api import ChatApi, tool
from tests.support.messages_api import Refusal
from tests.support.protocol import TOLD, repeating
from tests.support.tracing import Upstream

REPORT = "The report\n\n## Outcome\nDone\n"


class Model(NamedTuple):
    api: ChatApi
    shell: object
    write: object


def gemini(home):
    api = gemini_api.GeminiApi()
    env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": api.url}
    return env, Model(api, gemini_api.shell, gemini_api.write)


def opencode(home):
    api = ChatApi()
    options = {"baseURL": f"{api.url}/v1", "apiKey": "dummy"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}}
    (folder := home / ".config/opencode").mkdir(parents=True)
    (folder / "opencode.json").write_text(
        json.dumps({"model": "local/scripted", "provider": {"local": provider}})
    )
    return {}, Model(api, chat_api.bash, lambda path, text: tool("write", filePath=path, content=text))


def qwen(home):
    # The machine's own Node.js may be too old.
    search_path = os.pathsep.join([str((ROOT / ".tools/toolchains/bin").resolve()), os.environ["PATH"]])
    version = ["node", "-p", "parseInt(process.versions.node)"]
    if int(subprocess.check_output(version, env={"PATH": search_path})) < 22:
        pytest.skip("Qwen Code needs Node.js 22")
    # As the manual advises. Each of these would take a reply from the script after every turn.
    settings = {"ui": {"enableFollowupSuggestions": False}, "memory": {"enableManagedAutoMemory": False}}
    (home / ".qwen").mkdir()
    (home / ".qwen/settings.json").write_text(json.dumps(settings))
    api = ChatApi()
    env = {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{api.url}/v1", "OPENAI_MODEL": "scripted"}
    return env | {"PATH": search_path}, Model(
        api,
        lambda command: tool("run_shell_command", command=command, is_background=False),
        lambda path, text: tool("write_file", file_path=path, content=text),
    )


def copilot(home):
    api = ChatApi()
    env = {
        "COPILOT_PROVIDER_BASE_URL": f"{api.url}/v1",
        "COPILOT_MODEL": "scripted",
        "COPILOT_OFFLINE": "true",
    }
    return env, Model(api, chat_api.bash, lambda path, text: tool("create", path=path, file_text=text))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def model(request, project, real_agents, home, monkeypatch):
    name = request.param.__name__
    if not shutil.which(name):
        pytest.skip("needs `make test-slow`")
    env, model = request.param(home)
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    project.configure(agent=name, trace={})
    yield model
    project.close()
    model.api.close()


def write_in_worktree(project, model, name, text):
    return lambda turn: model.write(f"{project.running('001')['worktree']}/{name}", text)


@pytest.mark.parametrize("model", [gemini, slow(opencode), slow(qwen), slow(copilot)], indirect=True)
@pytest.mark.end_to_end
def test_a_task_goes_through_a_failed_check_and_lands_traced_with_no_prompt(project, model):
    project.write(
        {".team/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies the zebra.\n---\nTidy.\n"}
    )
    model.api.scripts["implementer"] = [
        write_in_worktree(project, model, "work", "begun\n"),
        model.shell("git status && cmux-team create-task --title Later"),
        write_in_worktree(project, model, ".team/output/implementer.md", REPORT),
        "Done.",
        write_in_worktree(project, model, "fix", "fixed\n"),
        "Fixed.",
    ]
    project.start(check="test -e fix || { echo no fix; false; }")
    project.wait(project.task())

    assert project.git("ls-files").split() == ["README.md", "fix", "work"]
    assert "agent_waiting" not in project.log()
    turns = model.api.heard("implementer")
    assert "Tidies the zebra." in turns[0].text
    assert "no fix" in turns[4].news
    assert "begun" in turns[4].text  # the same conversation
    assert len(project.json("trace", "--task", "1")) >= 6
    assert "$" in project.run("cost").stdout
    assert project.state("002")["raisedBy"] == "001-implementer"


@pytest.mark.parametrize("model", [slow(gemini)], indirect=True)
def test_gemini_has_the_trust_and_the_key_of_the_checkout_and_reads_reports(
    project, model, home, monkeypatch
):
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    (home / ".gemini").mkdir()
    (home / ".gemini/.env").write_text(f"GEMINI_API_KEY=dummy\nGOOGLE_GEMINI_BASE_URL={model.api.url}\n")
    (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(project.root): "TRUST_FOLDER"}))
    project.commit({"GEMINI.md": "Mind the zebra.\n"})
    model.api.scripts["implementer"] = [
        write_in_worktree(project, model, "work", "begun\n"),
        write_in_worktree(project, model, ".team/output/implementer.md", REPORT),
        gemini_api.tool("read_file", file_path=".team/output/implementer.md"),
        "The page used to say:\nError: 404 Not Found",
    ]
    project.start().wait(project.task())

    turns = model.api.heard("implementer")
    assert "Mind the zebra." in turns[0].everything
    assert "The report" in turns[3].news
    assert project.git("ls-files").split() == ["GEMINI.md", "README.md", "work"]
    assert len(project.json("trace", "--task", "1")) >= 4


@pytest.mark.parametrize("model", [slow(opencode)], indirect=True)
def test_opencode_asks_under_auto_and_keeps_the_users_rules(project, model, home):
    file = home / ".config/opencode/opencode.json"
    own = {"bash": {"touch allowed": "allow", "touch denied": "deny"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"permission": own}))
    model.api.scripts["implementer"] = [
        model.shell(f"touch {name}") for name in ("allowed", "denied", "other")
    ]
    project.start(permissions="auto").task()
    assert "touch other" in project.attention("permission")["reason"]
    assert project.git("ls-files", "--others", ":!.team", cwd=project.running("001")["worktree"]) == "allowed"


@pytest.mark.slow
def test_opencode_reaches_the_gateway_that_its_variable_names(project, real_agents, monkeypatch):
    with Upstream() as gateway:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{gateway.url}/gateway/v1")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        profile = {"kind": "acp", "command": ["opencode", "acp"], "model": "anthropic/claude-sonnet-5-5"}
        project.start(agent="mine", agents={"mine": profile}, trace={}).task()
        project.until(lambda: gateway.seen, timeout=120)
        assert gateway.seen[0][1].startswith("/gateway/v1/messages")
        project.until(lambda: project.json("trace"))


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")
@pytest.mark.slow
@pytest.mark.parametrize("model", [gemini, opencode, qwen, copilot], indirect=True)
def test_a_confined_conductor_resumes_its_conversation_after_a_stop(project, model):
    model.api.scripts["conductor"] = [
        model.shell(f"touch work {project.root}/escaped; cmux-team create-task --title Later"),
        "A first thought.",
        "Still no outcome.",
        write_in_worktree(project, model, ".team/output/conductor.md", REPORT),
        "Done.",
    ]
    project.start(permissions="sandboxed").task(role="")
    project.attention("no_output")
    project.run("stop")
    project.start().run("send-agent", "001-conductor", "Go on.")
    project.wait("1")
    assert project.git("ls-files", "--cached", "--others", ":!.team").split() == ["README.md", "work"]
    assert "A first thought." in model.api.heard("conductor")[-1].text
    assert project.state("002")["status"] == "draft"


@pytest.mark.slow
@pytest.mark.parametrize("model", [gemini, opencode, qwen, copilot], indirect=True)
def test_a_refused_request_lands_nothing(project, model):
    report = write_in_worktree(project, model, ".team/output/implementer.md", REPORT)
    model.api.scripts["implementer"] = [report, *[Refusal(400, "INVALID_ARGUMENT")] * 30]
    project.start().task()
    # An error of no known kind is retried first.
    project.until(lambda: project.status()["attention"], timeout=180)
    assert "scripted refusal" in project.attention("api_error")["reason"]
    assert project.landed() == []


@pytest.mark.parametrize("model", [slow(opencode)], indirect=True)
def test_a_task_begun_by_claude_code_is_finished_by_opencode_after_a_usage_limit(project, model, claude):
    limit = Refusal(429, "rate_limit_error", (("retry-after", "3600"),))
    claude.scripts["implementer"] = [messages_api.write("work", "begun\n"), limit]
    claude.title = Refusal(500, "api_error")  # a success would show that the limit has lifted
    report = write_in_worktree(project, model, ".team/output/implementer.md", REPORT)
    model.api.scripts["implementer"] = [model.shell("echo finished >> work"), report, "Done."]
    agents = {"claude": {"kind": "claude", "fallback": "opencode"}}
    project.start(agent="claude", agents=agents, allow=["echo finished >> work"], max_attempts=1)
    summary = project.wait(project.task())

    assert project.git("show", "HEAD:work") == "begun\nfinished"
    assert "As implementer, `opencode` took over from `claude`, which reached" in summary
    note = model.api.heard("implementer")[0].text
    assert "You take over this work from another agent, `claude`" in note
    assert "?? work" in note


@pytest.mark.parametrize("model", [slow(gemini), slow(opencode)], indirect=True)
def test_an_agent_in_a_loop_is_told_and_goes_on(project, model):
    report = write_in_worktree(project, model, ".team/output/implementer.md", "## Outcome\nNo change needed")

    def call():
        """Each has a description of its own, so the program does not notice the loop by itself."""
        return json.loads(
            json.dumps(model.shell("ls missing")).replace("step", f"try {len(model.api.turns)}")
        )

    model.api.scripts["implementer"] = repeating(call, TOLD, [report])
    summary = project.start(max_attempts=1).wait(project.task())
    assert "got the same result from `ls missing`" in summary
