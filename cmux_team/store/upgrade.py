"""Creates a team's history, from whatever an earlier version has left in `.team/`.

A kill at any point loses nothing. What the earlier version stored is only read until the history is
complete. It is moved or deleted after that, and the history gets its name last.
"""

import heapq
import os
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model import events
from cmux_team.model.agent_output import read_section, read_short_summary
from cmux_team.model.candidate import TRAILER
from cmux_team.model.evidence import ImportedSummary
from cmux_team.model.run import BRANCH_PREFIX, OTHER_BRANCH_PREFIX, Run
from cmux_team.model.task import TRANSITIONS, Deliverable, RunResult, Status, TaskEntry, TaskType, parse_id
from cmux_team.model.text import slug
from cmux_team.model.times import epoch, timestamp
from cmux_team.store import old_formats
from cmux_team.store.files import atomic_write, is_locked, locked, read_or_none, read_text, write_record
from cmux_team.store.history import History
from cmux_team.store.old_formats import (
    LiveRun,
    Record,
    old_run_folder,
    read_ended_run,
    read_live_runs,
    renamed,
)
from cmux_team.store.summaries import read_output, summary_file
from cmux_team.store.task_files import ARCHIVE, TaskFile, parse_task_file, read_task_text, render_task_file
from cmux_team.store.team import FORMAT, Team, git_folder

STOP_SECONDS = 20.0
STILL_RUNNING = (
    "An earlier version of cmux-team is still running this team. "
    "Run `cmux-team stop`, then `cmux-team start`. All work is kept."
)

# These are all below the old `.team/run/`.
_LOCKS_OF_PROCESSES = (
    "manager.lock",
    "*-keeper.lock",
    "proxy.lock",
    "master/pane.lock",
    "tasks/*/*/pane.lock",
)
_KEPT_OF_TEAM = ("paused", "first-branch", "meter.json", "visit.json", "shared-git-folder.json", "git.lock")
_KEPT_OF_TASK = ("worktree.json", "review.json", "pod.json", "review-pod.json", "heard.json", "git.excludes")
_KEPT_OF_AGENT = ("brief.md", "home")
_RENAMED_KEYS = {"github.json": {"settled": "reported"}, "notified.json": {"matters": "items"}}

RUN_IS_LOST = "It was running, but the record of that run is lost. Look at its work before you restart it."
FILE_IS_LOST = "Its file was gone at the upgrade."

_ENTRY_KEYS = {"order": "requestedResult", "stamp": "signature"}


def create_history(team: Team) -> None:
    old_folder = old_run_folder(team)
    complete = team.history_file.with_suffix(".complete")
    with locked(team.run / "upgrade.lock"):
        if team.history_file.exists():
            return
        if is_earlier_version_running(team):
            raise TeamError(STILL_RUNNING)
        # A command of the earlier version may be in the middle of a change.
        has_own_lock = old_folder.is_dir() and old_folder != team.run
        with locked(old_folder / "team.lock") if has_own_lock else nullcontext():
            if not complete.exists():
                _build(team).replace(complete)
            _move_old_files(team)
        complete.replace(team.history_file)


def is_earlier_version_running(team: Team) -> bool:
    if team.history_file.exists():
        return False
    locks = (path for pattern in _LOCKS_OF_PROCESSES for path in old_run_folder(team).glob(pattern))
    return any(map(is_locked, [*locks, _old_private_folder(team) / "manager.lock"]))


def stop_earlier_version(team: Team, tag: str) -> None:
    """End its manager, its proxy and the processes with this tag. Its work is made to survive that."""
    from cmux_team.system import process_tree
    from cmux_team.system.tmux import Tmux

    if not is_earlier_version_running(team):
        return
    folder, deadline = old_run_folder(team), time.monotonic() + STOP_SECONDS
    if record := read_or_none(folder / "manager.json", dict[str, Any]):
        process_tree.signal_holder(record["pid"], folder / "manager-record.lock", signal.SIGUSR1)
    while is_earlier_version_running(team):
        if time.monotonic() > deadline:
            raise TeamError(
                "An earlier version of cmux-team runs this team, and cannot be ended from here. "
                "Run `cmux-team stop` as the user who started it, and in its container if it has one."
            )
        Tmux(team.key).kill_server()
        process_tree.kill_tagged(tag)
        time.sleep(0.01)


def _build(team: Team) -> Path:
    live_runs = read_live_runs(team)
    imported = import_tasks(team, live_runs)
    if not team.format_file.exists() or read_text(team.format_file).strip() != str(FORMAT):
        old_formats.convert_settings(team)
        atomic_write(team.format_file, f"{FORMAT}\n")  # from here on, earlier versions refuse the team
    for live_run in live_runs.values():
        live_run.write_live_files()
    draft = team.history_file.with_suffix(".new")
    for path in (draft, draft.with_suffix(".new-journal")):
        path.unlink(missing_ok=True)
    History(team, draft).commit(events=imported.merged_events(), entries=imported.entries, runs=imported.runs)
    return draft


def _move_old_files(team: Team) -> None:
    old_folder, old_traces = old_run_folder(team), team.folder / "traces"
    for path in old_traces.glob("requests.db*"):  # with its write-ahead log
        team.traces.mkdir(mode=0o700, exist_ok=True)
        shutil.move(path, team.traces / path.name)
    with suppress(OSError):  # it may still hold the TypeScript version's traces
        old_traces.rmdir()
    for path in team.outputs.glob("*/history.json"):
        path.unlink()
    shutil.rmtree(_old_private_folder(team), ignore_errors=True)
    if old_folder == team.run:  # the team is in no repository
        return
    for name, new_keys in _RENAMED_KEYS.items():
        if record := read_or_none(old_folder / name, dict[str, object]):
            write_record(team.run / name, renamed(record, new_keys))
    for path in list(_files_to_keep(old_folder)):
        target = team.run / path.relative_to(old_folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.move(path, target)
    shutil.rmtree(old_folder, ignore_errors=True)


def _files_to_keep(old_folder: Path) -> Iterator[Path]:
    """The files to move, one by one: a folder's move to another disk cannot be repeated after a kill."""
    patterns = [
        *_KEPT_OF_TEAM,
        *(f"tasks/*/{name}" for name in _KEPT_OF_TASK),
        *(f"{agent}/{name}" for agent in ("master", "tasks/*/*") for name in _KEPT_OF_AGENT),
    ]
    for path in (path for pattern in patterns for path in old_folder.glob(pattern)):
        below = (Path(parent, name) for parent, *names in os.walk(path) for name in names[0] + names[1])
        yield from (each for each in (path, *below) if each.is_symlink() or each.is_file())


def _old_private_folder(team: Team) -> Path:
    """The folder in which an earlier version kept its backup of `.team/`, and a second lock."""
    return git_folder(team.repository) / "cmux-team" / team.key


class ImportedTasks:
    def __init__(self, team: Team, live_runs: Mapping[str, LiveRun]) -> None:
        self._team, self._live_runs, self._now = team, live_runs, time.time()
        self.entries: list[TaskEntry] = []
        self.runs: list[Run] = []
        self._events: list[list[events.Event]] = []  # each list has to stay in its order

    def merged_events(self) -> list[events.Event]:
        merged = list(heapq.merge(*self._events, key=lambda event: event.time))
        rejections = {}
        for number, event in enumerate(merged, 1):
            if isinstance(event, events.Rejected):
                rejections[event.task_id] = number
            elif isinstance(event, events.SentBack):
                merged[number - 1] = replace(event, rejections=(rejections[event.task_id],))
        return merged

    def add_team(self, *, is_ours: bool) -> None:
        """Add the team's own events.

        Without `TeamCreated`, every new task file is a draft, whatever it says.
        """
        created = [events.TeamCreated()] if is_ours else []
        paused = [events.Paused()] if (old_run_folder(self._team) / "paused").exists() else []
        self._add_events("", [*created, *paused, *self._live_runs[""].messages])

    def add_task(self, entry: TaskEntry, record: Record) -> None:
        live, ended = self._live_runs.get(entry.id), read_ended_run(self._team, entry.id)
        if live and live.run and live.run.result and entry.status is not Status.ASSIGNED:
            live = None  # its end was recorded, and only its folder was still to be removed
        if live and live.run and ended and ended.history[:1] == live.run.history[:1]:
            ended = None  # it was about to end
        text = self._read_text(entry, is_running=live is not None)
        entry.key = entry.key or entry.task.new_key("" if entry.task.created_at else self._body(entry, text))
        for number, run in enumerate(filter(None, (ended, live.run if live else None)), 1):
            run.key, run.number = entry.key, number
            self.runs.append(run)
        if not live and entry.status is Status.ASSIGNED:
            self._end_lost_run(entry)
        filed_at = epoch(entry.task.created_at) or epoch(entry.assigned_at)
        found = (
            [events.Filed(entry.task.title, text, time=filed_at, by=entry.task.created_by)] if text else []
        )
        rest = self._running(entry, text, live, record) if live else self._not_running(entry, ended, record)
        advice = [events.Advised(record["advice"], by="person")] if record.get("advice") else []
        self._add_events(entry.id, [*found, *rest, *advice])
        self._add_question(entry, text)
        entry.needed_no_change = entry.status is Status.CLOSED and entry.journal.startswith(
            "No change needed"
        )
        self.entries.append(entry)

    def add_reverts(self) -> None:
        """Mark the reverted tasks.

        To revert a revert restores the work that it undid, and so on down the chain.
        """
        entries = {entry.id: entry for entry in self.entries}
        reverts = (
            each for each in self.entries if each.premade and each.deliverable and each.deliverable.sha
        )
        for landed in sorted(reverts, key=lambda entry: entry.closed_at):
            current, is_undone = landed, True
            while current.premade and (target := entries.get(current.premade.reverts)):
                target.reverted_by = current.id if is_undone else ""
                kind = events.Reverted if is_undone else events.Restored
                self._add_events(target.id, [kind(landed.id, time=epoch(landed.closed_at))])
                current, is_undone = target, not is_undone

    def _add_events(self, task_id: str, found: list[events.Event]) -> None:
        self._events.append([replace(each, task_id=task_id, time=each.time or self._now) for each in found])

    def _add_question(self, entry: TaskEntry, text: str) -> None:
        if not (entry.raised_by and entry.task.type is TaskType.BLOCKER):
            return
        asked_at, answered_at = epoch(entry.task.created_at), epoch(entry.closed_at)
        question = self._body(entry, text).partition("\n---\n\nThe lead's report:")[0]
        said: list[events.Event] = [
            events.Asked(entry.task.title, entry.id, question, time=asked_at, by=entry.raised_by)
        ]
        if entry.status is Status.CLOSED:
            said.append(events.Answered(entry.journal, entry.id, time=answered_at, by=entry.closed_by))
        self._add_events(entry.raised_in, said)

    def _running(self, entry: TaskEntry, text: str, live: LiveRun, record: Record) -> Iterator[events.Event]:
        run = live.run
        assert run
        if entry.status not in (Status.ASSIGNED, Status.READY):  # a person has edited `task-state.json`
            is_legal = entry.status in TRANSITIONS[Status.ASSIGNED]
            entry.requested_result = RunResult(entry.status if is_legal else Status.ABORTED, by="person")
        entry.status = Status.ASSIGNED
        started_at, body = epoch(entry.assigned_at), live.starting_body()
        is_edited = body is not None and (run.task, body) != (entry.task, self._body(entry, text))
        if is_edited:  # its agents and its gates keep the text that it started with
            starting_text = render_task_file(TaskFile(run.task, body or "", {})).decode()
            yield events.Edited(run.task.title, starting_text, time=started_at)
        if advice := live.record.get("advice"):
            yield events.Advised(advice, time=started_at, by="person")
        yield events.Started(time=started_at)
        if is_edited and text:
            with suppress(OSError):
                entry.edited_at = (self._team.tasks / entry.file).stat().st_mtime
            yield events.Edited(entry.task.title, text, time=entry.edited_at)
        yield from live.decisions(record.get("decision"))
        yield from live.messages

    def _not_running(self, entry: TaskEntry, ended: Run | None, record: Record) -> Iterator[events.Event]:
        changed_at = epoch(entry.deleted_at or entry.ended_at) or (ended.ended_at if ended else 0)
        if entry.assigned_at:
            yield events.Started(time=epoch(entry.assigned_at))
        summary = summary_file(self._team, entry.id)
        for path in sorted(summary.parent.glob("*.md")):
            if path != summary and "." not in path.stem:
                agent_id = f"{entry.id}-{path.stem}"
                yield events.Reported(agent_id, read_output(path), time=changed_at, by=agent_id)
        older = old_formats.latest_summary(self._team, entry.file, record.get("taskRunId", ""))
        if text := read_output(summary) or (older and read_output(older)):
            yield events.Summarized(_read_summary(text), time=changed_at)
        if entry.status is not Status.DRAFT:
            work, before = entry.deliverable, Status.ASSIGNED if entry.assigned_at else Status.DRAFT
            kind = events.status_event(
                before, entry.status, has_landed=bool(work and work.kind in ("merged", "pr"))
            )
            yield kind(entry.journal, work.sha if work else "", time=changed_at, by=entry.closed_by)

    def _end_lost_run(self, entry: TaskEntry) -> None:
        """End a task whose run has no record.

        It is not restarted, since its work may have landed or been held.
        """
        from cmux_team.system.git import Git

        git = Git(self._team.repository)
        search = (
            f"--grep=^{TRAILER}: {entry.id}$",
            f"--max-age={int(epoch(entry.assigned_at))}",
            "--format=%H",
        )
        entry.requested_result, entry.taken, entry.submission, entry.may_have_landed = None, False, 0, True
        listed = git.run("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        branches = listed.out.split() if listed.ok else []
        for base in (name for name in branches if not name.startswith((BRANCH_PREFIX, OTHER_BRANCH_PREFIX))):
            if commit := git("log", "-1", "--first-parent", *search, f"refs/heads/{base}", "--"):
                entry.status, entry.closed_at, entry.branch = Status.CLOSED, timestamp(), ""
                entry.deliverable = Deliverable("merged", base, commit)
                entry.journal = f"Landed on {base} as {commit[:9]}."
                return
        entry.status, entry.aborted_at, entry.journal, entry.failed = (
            Status.ABORTED,
            timestamp(),
            RUN_IS_LOST,
            True,
        )
        name = f"{entry.id}-{slug(entry.task.title)}"
        own = (entry.branch, BRANCH_PREFIX + name, OTHER_BRANCH_PREFIX + name)
        entry.branch = next((branch for branch in own if branch in branches), "")

    def _read_text(self, entry: TaskEntry, *, is_running: bool) -> str:
        """Read the task's file, or return "" if it is gone or broken.

        A task without its text must not start.
        """
        tasks = self._team.tasks
        staged = tasks / ".staged" / entry.file.replace("/", "%2F")
        if staged.is_file() and f"-{staged.stat().st_size}-{staged.stat().st_mtime_ns}" in entry.signature:
            staged.replace(tasks / entry.file)  # an import was killed after it had saved the state
        is_there = entry.file and os.path.lexists(tasks / entry.file)
        name = entry.file if is_there else self._archived.get(entry.file.partition("/")[0])
        if name:
            with suppress(TeamError):
                return read_task_text(self._team, name if name.endswith(entry.file) else f"{name}/task.md")
            entry.signature = ""  # so that the next reading names what is wrong with it
        elif not is_running:
            if entry.status is Status.DRAFT and f"tasks/{entry.file}" not in self._on_other_branches:
                entry.status, entry.deleted_at, entry.journal = Status.DELETED, timestamp(), FILE_IS_LOST
            elif entry.status is Status.READY:
                entry.status, entry.journal = Status.DRAFT, FILE_IS_LOST
            if not entry.is_open:
                entry.file = ""
        return ""

    def _body(self, entry: TaskEntry, text: str) -> str:
        with suppress(TeamError):
            return parse_task_file(self._team, entry.file, text).body
        return ""

    @cached_property
    def _archived(self) -> dict[str, str]:
        tasks = self._team.tasks
        return {path.name: str(path.relative_to(tasks)) for path in tasks.glob(f"{ARCHIVE}/**/*")}

    @cached_property
    def _on_other_branches(self) -> set[str]:
        from cmux_team.store.from_git import files_kept_elsewhere

        return files_kept_elsewhere(self._team) if git_folder(self._team.repository).exists() else set()


def _read_summary(text: str) -> ImportedSummary:
    """Cut the report's parts out of a `summary.md`. An earlier version kept a run's evidence only as text."""
    ours, _, report = text.partition("\n## Report of the ")  # an agent may use the same headings
    bullets = f"\n{read_section(ours, 'Evidence')}".split("\n- ")[1:]
    lines = tuple(line for line in bullets if not line.endswith(": none") and not line.startswith("Cost:"))
    return ImportedSummary(text, read_short_summary(report.partition("\n")[2]), lines)


def import_tasks(team: Team, live_runs: Mapping[str, LiveRun]) -> ImportedTasks:
    """Read every task that has a state.

    Any other file is left to the first reading, which makes it a draft.
    """
    imported = ImportedTasks(team, live_runs)
    try:
        written = read_text(team.state_file) if team.state_file.exists() else "{}"
        records = {
            parse_id(key): each for key, each in msgspec.json.decode(written, type=dict[str, Record]).items()
        }
        is_ours = team.state_file.exists() and all("task" in record for record in records.values())
        records = old_formats.convert_state(team, records)
        entries = {
            key: msgspec.convert(renamed(each, _ENTRY_KEYS), TaskEntry) for key, each in records.items()
        }
    except (msgspec.DecodeError, RecursionError, TeamError) as error:
        raise TeamError(
            f"{team.state_file} is damaged ({error}). Fix it, or delete it to make every task a draft."
        ) from None
    for task_id, live in live_runs.items():
        if live.run and task_id not in entries:
            entries[task_id] = TaskEntry(Status.ASSIGNED, task=live.run.task, may_have_landed=True)
    imported.add_team(is_ours=is_ours)
    for task_id, entry in entries.items():
        imported.add_task(entry, records.get(task_id, {}))
    imported.add_reverts()
    return imported
