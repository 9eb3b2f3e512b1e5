"""Runs and their agents. The history has each run's record, and a running task has a folder of live files."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, MAX_AGENTS_IN_ONE_TASK, VERIFIER, Agent, output_name
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import slug
from cmux_team.store.files import atomic_write, read_or_none, write_record
from cmux_team.store.history import History
from cmux_team.store.team import Team

RECORDS_KEPT = 200
KEPT = "kept"  # a folder beside the worktrees
RPC_DIR_VARIABLE = "CMUX_TEAM_BOX"  # tells a sandboxed agent where to leave its calls


class AgentFiles:
    """One agent's folder. After `register_agent`, only the manager writes the record."""

    def __init__(self, team: Team, agent_id: str) -> None:
        task_id, _, role_id = agent_id.partition("-")
        self.folder = team.run / MASTER if agent_id == MASTER else run_folder(team, task_id) / role_id
        self.output = team.output(output_name(agent_id)) / f"{role_id}.md"
        self.shared_output = team.output(task_id) / self.output.name  # a Verifier's is copied there later
        self.record = self.folder / "agent.json"
        self.brief = self.folder / "brief.md"
        self.launch = self.folder / "launch"
        self.rpc_dir = self.folder / "box"
        self.awaited = self.rpc_dir / "awaited"  # the ids that its `await-task` still waits for
        self.declined = self.rpc_dir / "declined"  # one line for each command that was not permitted
        self.permission_answer = self.folder / "permission.json"  # no agent can write it in a sandbox
        self.home = self.folder / "home"
        self.pane_lock = self.folder / "pane.lock"  # held by its wrapper
        self.await_lock = self.folder / "await.lock"  # held by each of its `await-` commands
        self.await_task_lock = self.folder / "await-task.lock"

    def set_output_aside(self) -> None:
        if self.output.exists():
            self.output.replace(self.output.with_suffix(".earlier.md"))


def run_folder(team: Team, task_id: str) -> Path:
    return team.run / "tasks" / task_id


def read_run(team: Team, task_id: str) -> Run | None:
    """None if the task is not running."""
    return History(team).open_run(task_id)


def read_runs(team: Team) -> list[Run]:
    return History(team).open_runs()


def last_ended_run(team: Team, task_id: str) -> Run | None:
    return History(team).last_ended_run(task_id)


def output_marker(team: Team, task_id: str) -> Path:
    """If this empty file is gone while the task runs, its agents' output may have been deleted too."""
    return team.output(task_id) / ".running"


def mark_output(team: Team, task_id: str) -> None:
    atomic_write(output_marker(team, task_id), "", durable=False)


def running_command_path(team: Team, task_id: str) -> Path:
    """Holds a `RunningCommand` while `setup`, `check` or `accept` runs for the task."""
    return run_folder(team, task_id) / "command.json"


def next_log_path(team: Team, task_id: str, name: str) -> Path:
    folder = team.output(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{name}-{number}.log" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def worktrees_folder(team: Team, settings: Settings) -> Path:
    if settings.worktrees_dir:
        return (team.repository / Path(settings.worktrees_dir).expanduser()).resolve()
    # Express, for one, refuses a file below a folder that begins with a dot, such as `~/.local`.
    state = os.environ.get("XDG_STATE_HOME")
    is_usable = state and "/." not in os.path.realpath(state)
    parent = Path(state or "", "cmux-team") if is_usable else Path.home() / "cmux-team-worktrees"
    return (parent / f"{slug(team.root.name, 'repo')}-{team.key}").resolve()


def kept_folder(run: Run) -> Path:
    """Where the ignored files that a run's agents wrote are kept, once its worktree is gone."""
    return Path(run.worktree).with_name(KEPT) / f"{run.key}-{run.number}"


def read_agent(team: Team, agent_id: str) -> Agent | None:
    return read_or_none(AgentFiles(team, agent_id).record, Agent)


def agent_ids(team: Team, task_id: str) -> list[str]:
    return [f"{task_id}-{name}" for name in _names(run_folder(team, task_id)) if "." not in name]


def read_agents(team: Team, task_id: str) -> list[Agent]:
    agents = filter(None, (read_agent(team, agent_id) for agent_id in agent_ids(team, task_id)))
    return sorted(agents, key=lambda agent: agent.created)


def save_agent(team: Team, agent: Agent) -> None:
    write_record(AgentFiles(team, agent.id).record, agent)


def register_agent(team: Team, agent: Agent, brief: str) -> None:
    """Queue a new agent, for the manager to launch."""
    agent.created = agent.since = time.time()
    files = AgentFiles(team, agent.id)
    files.set_output_aside()  # an earlier run's must not be taken for this agent's
    atomic_write(files.brief, brief)
    save_agent(team, agent)


def claim_role_id(team: Team, task_id: str, role: str, *, reserved: str) -> str:
    """`researcher`, then `researcher-2`. Making the folder is the claim, so racing callers differ."""
    if len(agent_ids(team, task_id)) >= MAX_AGENTS_IN_ONE_TASK:
        raise TeamError(
            f"A task may have {MAX_AGENTS_IN_ONE_TASK} agents in all. Reuse one with `send-agent`."
        )
    count = int(role == reserved)  # the lead's name is taken even before it is registered
    while True:
        count += 1
        role_id = role if count == 1 else f"{role}-{count}"
        try:
            AgentFiles(team, f"{task_id}-{role_id}").folder.mkdir()
        except FileExistsError:
            continue
        return role_id


def old_records(team: Team, entries: Mapping[str, TaskEntry]) -> list[Path]:
    """The logs of all but the latest tasks. What agents wrote is work, and always stays."""
    ended = sorted(
        (entry for entry in entries.values() if not entry.is_open), key=lambda entry: entry.ended_at
    )
    old = {entry.id for entry in ended[:-RECORDS_KEPT]} & set(_names(team.outputs))
    ours = re.compile(
        r"(?:setup|teardown|elsewhere|check|accept|base-check|proof|new-tests)-\d+\.(?:log|patch)"
    )
    return [
        team.output(each) / name
        for each in sorted(old)
        for name in _names(team.output(each))
        if ours.fullmatch(name)
    ]


def remove_run_folder(team: Team, task_id: str) -> None:
    import shutil  # it brings three compressors along, and `status` removes nothing

    shutil.rmtree(run_folder(team, task_id), ignore_errors=True)
    shutil.rmtree(team.output(output_name(f"{task_id}-{VERIFIER}")), ignore_errors=True)
    output_marker(team, task_id).unlink(missing_ok=True)


def remove_stale_run_folders(team: Team, runs: Iterable[Run]) -> None:
    """Those of runs whose end was recorded just before a kill. The caller holds the manager's lock."""
    for task_id in set(_names(team.run / "tasks")) - {run.id for run in runs}:
        remove_run_folder(team, task_id)


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
