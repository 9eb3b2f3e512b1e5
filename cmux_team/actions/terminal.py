"""The team's tmux session: attaching to it, and showing or reading an agent's pane."""

import os

from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller
from cmux_team.model.task import parse_id
from cmux_team.remedies import NOT_RUNNING, Remedy
from cmux_team.store.files import is_locked
from cmux_team.store.runs import AgentFiles, read_run
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux


def is_inside_session(team: Team) -> bool:
    """Whether this process runs in one of the team's own panes."""
    return Tmux(team.key).is_around_us()


def attach_command(team: Team, message: str = "") -> list[str]:
    """The command that attaches a terminal. Run it without TMUX set, so that it works inside another tmux.

    `message` is a tmux format, which is shown for two seconds.
    """
    command = Tmux(team.key).attach_command()
    return [*command, ";", "display-message", "-d", "2000", message] if message else command


def zoom_if_narrow(team: Team) -> None:
    """For a program in one of the team's panes: take the whole window, if the pane is too narrow to use."""
    Tmux(team.key).zoom_if_narrow(os.environ["TMUX_PANE"])


def detach(team: Team) -> None:
    Tmux(team.key)("detach-client")


def focus(team: Team, caller: Caller, target: str | None) -> None:
    """Bring an agent's pane to the front. A task id as `target` means that task's lead."""
    from cmux_team.views.agents import find_agent

    tmux = Tmux(team.key)
    if not tmux.is_up():
        raise TeamError(NOT_RUNNING.facts, *NOT_RUNNING.remedies)
    if not target:
        return
    is_task_id = target[-1].isdigit() and "-" not in target
    if is_task_id:
        task_id = parse_id(target)
        if not (run := read_run(team, task_id)):
            raise TeamError(f"Task {task_id} is not running.", Remedy("See more", "show-task", task_id))
        target = run.lead_id
    agent = find_agent(team, caller, target)
    if not _has_pane(team, agent):
        raise TeamError(f"{agent.id} is {agent.state}, and has no pane now.", Remedy("See why", "status"))
    tmux.focus(agent.pane)


def agent_screen(team: Team, agent: Agent) -> str | None:
    """What the agent's pane shows now, with its colour codes. None if it has no pane."""
    if not _has_pane(team, agent):
        return None
    return "\n".join(Tmux(team.key).screen(agent.pane).lines)


def _has_pane(team: Team, agent: Agent) -> bool:
    # The id alone is not enough, because a new tmux server reuses pane ids.
    return bool(agent.pane) and is_locked(AgentFiles(team, agent.id).pane_lock)
