"""Codex starts two hooks for one permission request, and the settings can change between them."""

import pytest

from cmux_team.adapters.agents.codex_hook import Hook, HookHandlers
from cmux_team.adapters.agents.permissions import PermissionPolicy
from cmux_team.model.agent import Agent, AgentState
from cmux_team.store.files import write_record
from cmux_team.store.inbox import inbox_folder, list_inbox
from cmux_team.store.runs import AgentFiles

REQUEST = Hook("PermissionRequest", tool_name="Bash", tool_input={"command": "touch file"})


@pytest.fixture
def handlers(project):
    """In our sandbox, a waiting agent's record stands for an open dialog."""
    agent = Agent(task_id="001", role="implementer", role_id="implementer", state=AgentState.WAITING)
    write_record(AgentFiles(project.team, agent.id).record, agent)
    inbox_folder(project.team).mkdir(parents=True, exist_ok=True)
    policy = PermissionPolicy(root=str(project.root), agent_id=agent.id, timeout=1, is_in_our_sandbox=True)
    return HookHandlers(policy=policy, instructions="", long_prompt="", asks_a_person=True)


def test_a_dialog_is_closed_if_its_command_is_allowed_just_after_the_decision(project, handlers):
    project.configure(allow=[], notify="true")
    handlers.decide_permission(REQUEST)
    project.configure(allow=["touch"])
    handlers.watch_dialog(REQUEST)
    assert any("This command is allowed now" in entry.path.read_text() for entry in list_inbox(project.team))


def test_no_dialog_is_watched_for_a_request_that_the_hook_has_allowed(project, handlers):
    project.configure(allow=["touch"], notify="true")
    handlers.decide_permission(REQUEST)
    project.configure(allow=[])
    handlers.watch_dialog(REQUEST)
    assert list_inbox(project.team) == []
