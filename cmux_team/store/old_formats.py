"""Reads what versions 0.1 and 0.2, and the TypeScript cmux-team, left in `.team/`, for the upgrade."""

import json
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Agent, AgentState
from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import AgentKilled, Approved, Event, Messaged, Rejected, SentBack, Shown
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Status, Task
from cmux_team.store.files import atomic_write, read_or_none
from cmux_team.store.runs import mark_output, run_folder, save_agent
from cmux_team.store.task_files import id_in_name, is_task_file, list_tasks_folder, read_task_file
from cmux_team.store.team import OWNER_FILE, Team, git_folder

Record = dict[str, Any]

_RUN_KEYS = {
    "last_time": "previous_result",
    "setbacks": "rework_count",
    "snapshot": "candidate",
    "landing": "pending_merge_sha",
    "ending": "result",
    "kept": "has_unmerged_work",
    "files": "unmerged_files",
}
_AGENT_KEYS = {
    "trouble": "problem",
    "losses": "lost_pane_count",
    "last_words": "last_output",
    "mail": "pending_messages",
    "carried": "last_message_in_prompt",
    "told": "message_keys",
}
_BEFORE_THE_GATES = (Phase.PREPARING, Phase.WORKING, Phase.COMMITTING)

LEFT_UNFINISHED = "Left unfinished by the TypeScript cmux-team, so it waits as a draft."

# Its daemon kept live state in team.json. The first four are how we know such a file.
_TELLING_KEYS = {"manager", "conductors", "masters", "phase"}
_LIVE_KEYS = _TELLING_KEYS | {
    *("project", "description", "architecture", "created_at"),
    *("completed_outputs", "layout", "dashboardServer"),
}
_STATE_KEYS = {"taskRunId", "createdBy", "worktreePath", "conductorSlot", "sessionId"}
_SUB_AGENT_ROLES = (
    "researcher",
    "architect",
    "implementer",
    "reviewer",
    "tester",
    "dockeeper",
    "task-manager",
)


def old_run_folder(team: Team) -> Path:
    return team.folder / "run"


def renamed(record: Record, new_keys: Mapping[str, str]) -> Record:
    return {new_keys.get(key, key): value for key, value in record.items()}


@dataclass
class LiveRun:
    """A folder of the old `run/`: a running task's, or the Master's, which has no `run`."""

    team: Team
    folder: Path
    run: Run | None = None
    record: Record = field(default_factory=dict)  # `run.json` as it was written
    agents: list[Agent] = field(default_factory=list)
    messages: list[Event] = field(default_factory=list)  # those that have not reached their agents

    def starting_body(self) -> str | None:
        path = self.folder / "task.md"
        return path.read_bytes().decode() if path.exists() else None

    def decisions(self, decision: Record | None) -> list[Event]:
        """What a person has seen of the work, and has decided about it."""
        run, events = self.run, list[Event]()
        if not (run and run.candidate):
            return []
        if shown := read_or_none(self.folder / "shown.json", int):
            events.append(Shown(shown, run.candidate.change_id if shown == run.revision else "", by="person"))
        if not decision:
            return events
        is_current = decision["revision"] == run.revision
        is_of_candidate = is_current and run.phase not in _BEFORE_THE_GATES
        change_id = decision.get("change_id") or (run.candidate.change_id if is_of_candidate else "")
        if not (reason := decision.get("rejection")):
            return [*events, Approved(decision["revision"], change_id, run.awaits_approval_of, by="person")]
        events.append(Rejected(decision["revision"], change_id, reason, by="person"))
        return events if is_current else [*events, SentBack(ReworkReason.REJECTED, "a person rejected it")]

    def write_live_files(self) -> None:
        for agent in self.agents:
            save_agent(self.team, agent)
        if self.run:
            mark_output(self.team, self.run.id)
            if _is_from_0_1(self.record):
                self._write_worktree_state(self.run)
                self._undo_check(self.run)

    def _write_worktree_state(self, run: Run) -> None:
        old = self.record
        state = {
            "merge_base_sha": old["fork"],
            "copied": old["copied"],
            "excluded": old["set_up"],
            "setup_outputs": old["furnished"],
            "dirty_before_setup": old["before_setup"] and [*old["before_setup"][0], *old["before_setup"][1]],
        }
        atomic_write(run_folder(self.team, run.id) / "worktree.json", json.dumps(state))

    def _undo_check(self, run: Run) -> None:
        """Version 0.1 ran checks and reviews in the task's worktree, with its ignored files set aside."""
        from cmux_team.system.git import Git

        worktree = Path(run.worktree)
        owner = git_folder(worktree) / OWNER_FILE
        if not owner.is_file() or owner.read_bytes() != os.fsencode(self.team.root):
            return  # it is broken, or this project is a copy and the worktree is the original's
        Git(self.team.repository).run("worktree", "remove", "--force", "--force", f"{worktree}-base")
        set_aside = worktree.with_suffix(".ignored")
        if run.has_unmerged_work is None:
            is_with_lead = self.record["phase"] in (Phase.PREPARING, Phase.WORKING)
            if self.record["tainted"] and run.candidate and not is_with_lead:
                git = Git(worktree, f"core.excludesFile={self.folder / 'git.excludes'}", hooks=False)
                (git_folder(worktree) / "index.lock").unlink(missing_ok=True)
                git("checkout", "--quiet", "--force", "-B", run.branch, run.candidate.head)
                git("clean", "-ffdq", "--exclude=/.team")
            for path in set_aside.glob("*"):
                target = worktree / unquote(path.name)
                if target.parent.is_dir() and target.parent.resolve().is_relative_to(worktree):
                    shutil.rmtree(target, ignore_errors=True)
                    if not target.is_dir():
                        target.unlink(missing_ok=True)
                    path.rename(target)
        shutil.rmtree(set_aside, ignore_errors=True)


def read_live_runs(team: Team) -> dict[str, LiveRun]:
    """Read the running tasks by id, which is "" for the Master. A run with a damaged record is left out."""
    folder = old_run_folder(team)
    found = {"": LiveRun(team, folder / MASTER)}
    for path in folder.glob("tasks/*/run.json"):
        if (record := read_or_none(path, Record)) and (run := _convert_run(record)):
            if run.phase is Phase.COMMITTING:  # the gates need what the working phase now reads at its end
                run.phase = Phase.WORKING
            found[run.id] = LiveRun(team, path.parent, run, record)
    for task_id, live_run in found.items():
        for path in live_run.folder.glob("*/agent.json" if task_id else "agent.json"):
            if agent := _convert_agent(read_or_none(path, Record) or {}):
                if agent.role_id == live_run.record.get("reviewer"):  # it worked in the task's own worktree
                    agent.launch, agent.reviews = "", "an earlier version's candidate"
                    agent.set_state(AgentState.KILLED)
                live_run.agents.append(agent)
                live_run.messages += _take_messages(agent, folder / "inbox")
    return found


def read_ended_run(team: Team, task_id: str) -> Run | None:
    record = read_or_none(team.output(task_id) / "history.json", Record) or {}
    if run := _convert_run(record.get("run", {})):
        run.agents = list(filter(None, map(_convert_agent, record["agents"])))
        run.ended_at = record["ended"]
    return run


def _is_from_0_1(run: Record) -> bool:
    return bool(run.get("format", 1) == 1)


def _convert_run(old: Record) -> Run | None:
    """Convert a run's record. The gates judge its work again, but a review is kept, as it cost money."""
    new = renamed(old, _RUN_KEYS)
    new.update(key="", number=1, waiting=_convert_wait(old.get("waiting")))
    passes = old.get("passes", {})
    if candidate := new.get("candidate"):
        change_id = candidate.get("change_id") or candidate["tree"]
        new["candidate"] = candidate | {"change_id": change_id}
        new["is_candidate_stale"] = True
        new["before_conflict"] = old.get("before_conflict") or candidate.get("own_merge")
        if old.get("reviewed") == old["revision"] and old["phase"] not in _BEFORE_THE_GATES:
            passes = {"review": {"key": change_id, "result": {"note": "The review approved it."}}}
    if review := passes.get("review"):
        new["judgements"] = {"review": {"key": review["key"], **review["result"]}}
    concerns = [gate for gate, judged in passes.items() if judged["result"].get("concern")]
    new["awaits_approval_of"] = [*concerns, "approval"]
    new["is_advised"] = bool(old.get("advice"))
    if _is_from_0_1(old):
        new["is_resumed"], new["merged_base"] = bool(old.get("last_time")), old.get("fork", "")
        new["rework_reasons"] = [ReworkReason.RED_BASE] if old.get("told_of_red_base") else []
    try:
        return msgspec.convert(new, Run)
    except msgspec.ValidationError:
        return None


def _convert_agent(old: Record) -> Agent | None:
    try:
        return msgspec.convert(
            renamed(old, _AGENT_KEYS) | {"problem": _convert_wait(old.get("trouble"))}, Agent
        )
    except msgspec.ValidationError:
        return None


def _convert_wait(old: Record | None) -> Record | None:
    return old and renamed(old, {"need": "attention_kind"})


def _take_messages(agent: Agent, inbox: Path) -> list[Event]:
    """What `send-agent` and `kill-agent` have asked for. From now on it waits in the history."""
    # The key of a message from a command is the name of its file in the inbox.
    keys = {message: agent.message_keys[message.number - 1] for message in agent.pending_messages}
    queued = [each for each, key in keys.items() if key.endswith(".event") and not agent.has_received(key)]
    agent.pending_messages = [message for message in agent.pending_messages if message not in queued]
    events: list[Event] = [Messaged(message.text, agent.id) for message in queued]
    for path in sorted(inbox.glob(f"*.{agent.id}..event")):
        if path.name not in agent.message_keys and (command := read_or_none(path, Record)):
            if command["signal"] == "message":
                events.append(Messaged(command["text"], agent.id))
            elif command["signal"] == "kill":
                events.append(AgentKilled(agent.id))
    return events


def convert_settings(team: Team) -> None:
    """Take the old daemon's live state out of `team.json`, and put in what its `config.json` sets."""
    config_file = team.folder / "config.json"
    try:
        written, config = _read_object(team.settings_file), _read_object(config_file)
    except TeamError:
        if config_file.exists():
            raise
        return  # every command names the mistake in team.json
    kept = written
    if written.keys() & _TELLING_KEYS:
        kept = {key: value for key, value in written.items() if not _is_live_state(key, value)}
    models = config["models"] if isinstance(config.get("models"), dict) else {}
    by_role = dict.fromkeys(_SUB_AGENT_ROLES, models.get("agent")) | models
    by_role.pop("agent", None)  # it stood for all the sub-agent roles
    inherited = {
        "base_branch": config.get("mainBranch"),
        "roles": {role: {"model": model} for role, model in by_role.items() if model},
    }
    settings = {key: value for key, value in inherited.items() if value} | kept
    if settings != written:
        path = team.settings_file.resolve()
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
        _keep_original(team, team.settings_file)
        atomic_write(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n", mode=mode)


def convert_state(team: Team, records: dict[str, Record]) -> dict[str, Record]:
    """Give each of its entries its file, and an entry to each task that has a summary but no state."""
    ours = {task_id: record for task_id, record in records.items() if "task" in record}
    theirs = {task_id: record for task_id, record in records.items() if task_id not in ours}
    if theirs or any(record.keys() & _STATE_KEYS for record in ours.values()):
        _keep_original(team, team.state_file)
    new_files = list_tasks_folder(team)[0] - {record.get("file") for record in ours.values()}
    for name in sorted(filter(is_task_file, new_files)):
        has_run = latest_summary(team, name) is not None
        if not (theirs or has_run):
            continue
        try:
            task = read_task_file(team, name).task
        except TeamError:
            task = Task(id=id_in_name(name))
        if task.id and task.id not in ours and (task.id in theirs or has_run):
            ours[task.id] = _convert_entry(theirs.pop(task.id, {"status": Status.CLOSED}), task, name)
    for task_id, record in theirs.items():
        entry = _convert_entry(record, Task(id=task_id), "")
        ours[task_id] = entry | {"status": Status.DELETED} if entry["status"] == Status.DRAFT else entry
    return ours


def latest_summary(team: Team, file: str, run_id: str = "") -> Path | None:
    """The summary of a task's last run, which was kept in the task's folder or under the run's id."""
    found = sorted((team.tasks / file).parent.glob("runs/*/summary.md")) if "/" in file else []
    if run_id and (by_run := team.output(run_id) / "summary.md").is_file():
        found.insert(0, by_run)
    return found[-1] if found else None


def _convert_entry(record: Record, task: Task, name: str) -> Record:
    entry = record | {"task": msgspec.to_builtins(task), "file": name}
    if not task.title:  # its file is broken, and must not pass for another task's once it is fixed
        entry["assignedAt"] = ""
    if record.get("status") in (Status.READY, Status.ASSIGNED, "in_progress"):
        entry["status"] = Status.DRAFT
        entry["journal"] = "\n".join(filter(None, [LEFT_UNFINISHED, record.get("journal")]))
    return entry


def _is_live_state(key: str, value: object) -> bool:
    return key in _LIVE_KEYS or (key == "master" and not isinstance(value, bool))


def _read_object(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    from cmux_team.store.settings_file import parse_object, read_settings_text

    return parse_object(read_settings_text(path), path)


def _keep_original(team: Team, path: Path) -> None:
    with suppress(FileNotFoundError, FileExistsError):
        atomic_write(team.run / "typescript" / path.name, path.read_bytes(), mode=0o600, replace=False)
