"""Gives a ready task its record, and finds the records that an earlier manager left."""

import socket
import time
from collections.abc import Iterable
from itertools import chain, count

from cmux_team.engine.repository.worktree import worktrees_folder
from cmux_team.errors import TeamError
from cmux_team.model.run import BRANCH_PREFIX, Phase, Run
from cmux_team.model.settings import Settings
from cmux_team.model.task import Status, TaskEntry
from cmux_team.model.text import slug
from cmux_team.skills.roles import find_role
from cmux_team.store.files import atomic_write
from cmux_team.store.log import log
from cmux_team.store.runs import read_run, remove_run, running_ids, save_run, task_text_path
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import summary_file
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.team import Team
from cmux_team.system.git import Git

PORTS_PER_TASK = 10
PORT_BLOCKS = range(20_000, 32_000, PORTS_PER_TASK)  # below the ports that the system hands out


def assign(store: TaskStore, entry: TaskEntry, settings: Settings, others: Iterable[Run]) -> Run:
    """The record comes before the status, so that an assigned task always has one."""
    team, task = store.team, entry.task
    settings.profile(task.agent or settings.agent)
    body = read_task_file(team, entry.file).body if entry.id not in store.missing else ""
    run = Run(
        task=task,
        lead=find_role(team, task.role or "conductor").name,
        base=task.base_branch or base_branch(team, settings),
        branch=entry.branch or f"{BRANCH_PREFIX}{task.id}-{slug(task.title)}",
        worktree=str(worktrees_folder(team, settings) / task.id),
        port=_free_ports(team, {other.port for other in others}),
        history=[(Phase.PREPARING, time.time())],
        answered=[blocker.id for blocker in store.blockers(task.id) if not blocker.is_open],
        last_time=entry.journal,
    )
    if entry.fresh and entry.branch:
        _shelve(team, entry)
    remove_run(team, task.id)
    summary_file(team, task.id).unlink(missing_ok=True)
    atomic_write(task_text_path(team, task.id), body)
    save_run(team, run)
    if entry.status is Status.READY:
        entry.move(Status.ASSIGNED)
    entry.fresh = False
    log(team, "task_assigned", task=task.id, title=task.title)
    return run


def recover(store: TaskStore) -> list[Run]:
    runs = []
    for task_id in running_ids(store.team):
        run, entry = read_run(store.team, task_id), store.entries.get(task_id)
        if run and entry and run.phase is not Phase.PREPARING:
            reclaim([task_id], store)
        if run and entry and entry.status is Status.ASSIGNED:
            runs.append(run)
        else:
            remove_run(store.team, task_id)
    return runs


def reclaim(task_ids: Iterable[str], store: TaskStore) -> None:
    """A task that has a run is a draft only if task-state.json was lost. Its work was not."""
    for entry in (store[task_id] for task_id in task_ids):
        if entry.status is Status.DRAFT:
            entry.move(Status.READY)
            entry.move(Status.ASSIGNED)


def _shelve(team: Team, entry: TaskEntry) -> None:
    """A fresh start keeps the old work, under another name."""
    git = Git(team.repository)
    if git.branch_sha(entry.branch):
        names = (f"{entry.branch}-earlier-{number}" for number in count(1))
        git(
            "branch",
            "--move",
            entry.branch,
            shelf := next(name for name in names if not git.branch_sha(name)),
        )
        log(team, "work_shelved", task=entry.id, branch=shelf)
    entry.branch = ""


def _free_ports(team: Team, taken: set[int]) -> int:
    start = int(team.key, 16) % len(PORT_BLOCKS)  # so that two teams seldom meet
    for first in chain(PORT_BLOCKS[start:], PORT_BLOCKS[:start]):
        if first not in taken and all(map(_is_free, range(first, first + PORTS_PER_TASK))):
            return first
    raise TeamError("There are no ten free ports in a row between 20000 and 32000. End some servers.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
