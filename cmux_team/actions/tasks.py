"""Creating tasks, changing what they say, and making them ready."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from cmux_team.actions.table import Done, Offer, Subject, Target, action
from cmux_team.errors import TeamError
from cmux_team.model.parts import with_parts
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import (
    MAX_RAISED_BY_ONE_TASK,
    MAX_TITLE,
    Status,
    Task,
    TaskEntry,
    TaskType,
    clean_title,
    is_ids,
    parse_ids,
)
from cmux_team.model.text import one_line
from cmux_team.remedies import NOT_RUNNING, Hint, Remedy
from cmux_team.store.log import log
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import live_settings, settings_warning
from cmux_team.store.task_files import id_in_name, parse_task_file
from cmux_team.store.task_store import TaskNames, TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks, unseen_edit
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.settings import Settings
    from cmux_team.store.overview import Overview


@action("create", who=None)
def create_task(team: Team, caller: Caller, /, *, body: str = "", ready: bool = False, **fields: Any) -> Done:
    """`fields` are those of `Task`, and `title` is required. `depends_on` takes file names and titles too.

    An agent that is launched again files its tasks again, so it gets the open task that has this title.
    """
    if caller.task_id:  # what an agent raises is shown, logged and kept in git
        from cmux_team.analysis.secrets import hide_secrets

        settings = _settings(team)
        body, fields["title"] = hide_secrets(settings, body), hide_secrets(settings, fields.get("title", ""))
    task = Task(**_checked(team, caller, {"title": "", **fields}), created_by=caller.name)
    status = Status.READY if ready and _may_start(team, caller, task) else Status.DRAFT
    with edit_tasks(team) as store:
        if existing := _raised_before(store, caller, task):
            done = describe_saved(store, [existing], caller)
            done.hints.insert(0, Hint(f"Task {existing.id} has this title already, so no new task was made."))
            return done
        if caller.task_id and len(store.raised_in(caller.task_id)) >= MAX_RAISED_BY_ONE_TASK:
            raise TeamError(
                f"One task may raise {MAX_RAISED_BY_ONE_TASK} tasks. Put the rest in your output."
            )
        task = replace(task, depends_on=_dependency_ids(store, task.depends_on))
        entry = store.add(task, body, status, caller.agent_id if caller.task_id else "")
    log(team, "task_created", task=entry.id, title=task.title, status=status, by=caller.agent_id)
    return replace(describe_saved(store, [entry], caller), show=entry.id)


def draft_ids(team: Team) -> list[str]:
    """The drafts that are work to do. Blockers, findings and decisions are for a person to read."""
    drafts = (entry for entry in read_tasks(team).listed() if entry.status is Status.DRAFT)
    return [entry.id for entry in drafts if entry.task.type is TaskType.TASK]


def _is_editable(subject: Subject) -> bool:
    return subject.status not in (Status.CLOSED, Status.DELETED)


@action("edit", None, Offer("Edit", "Edit the task", Target.TASKS, _is_editable, key="e"))
def update_tasks(
    team: Team,
    caller: Caller,
    /,
    task_ids: Sequence[str],
    *,
    body: str | None = None,
    status: Status | None = None,
    **fields: Any,
) -> Done:
    """Updates all of the tasks or none: each is validated before any file is written."""
    changes = _checked(team, caller, fields)
    with edit_tasks(team, thorough=True) as store:
        entries = [store[task_id] for task_id in task_ids]
        if "depends_on" in changes:
            changes["depends_on"] = _dependency_ids(store, changes["depends_on"])
        for entry in entries:
            has_new_accept = changes.get("accept", entry.task.accept) != entry.task.accept
            entry.task = replace(entry.task, **changes)
            _check_editable(team, caller, entry, status)
            if status is Status.READY or (has_new_accept and (status or entry.status) is not Status.DRAFT):
                caller.require_person_for_accept(entry.task)
        if "depends_on" in changes:
            for entry in entries:
                _refuse_cycle(store, entry.task)
        files = [store.file(entry) for entry in entries]
        for entry, file in zip(entries, files, strict=True):
            if changes or body is not None:
                store.rewrite(entry, file._replace(body=file.body if body is None else body), by=caller.name)
            if status and status is not entry.status:
                store.move(entry, status, by=caller.name)
            entry.edited_at = 0
            log(team, "task_updated", task=entry.id, status=entry.status, by=caller.agent_id)
        if status:
            entries += _move_parts(store, caller, task_ids, status)
    return describe_saved(store, entries, caller)


def _move_parts(store: TaskStore, caller: Caller, task_ids: Sequence[str], status: Status) -> list[TaskEntry]:
    """The parts that have not started become ready, or drafts, with their parent."""
    other = Status.DRAFT if status is Status.READY else Status.READY
    parts = [store[each] for each in with_parts(task_ids, store.entries, other) if each not in task_ids]
    for part in parts:
        if status is Status.READY:
            caller.require_person_for_accept(part.task)
        store.move(part, status, by=caller.name)
    return parts


def _has_draft(subject: Subject) -> bool:
    """Whether the task is a draft, or one of its parts is."""
    entries = subject.overview.store.entries
    ids = with_parts([subject.entry.id], entries, Status.DRAFT) if subject.entry else []
    return any(entries[each].status is Status.DRAFT for each in ids) and not subject.question_id


def _accept_commands(overview: "Overview", task_id: str) -> list[str]:
    """Making a task ready lets its `accept` command run without a prompt, so a person reads it first."""
    tasks = (
        overview.store[each].task for each in with_parts([task_id], overview.store.entries, Status.DRAFT)
    )
    return [f"Task {task.id} will run: {task.accept}" for task in tasks if task.accept]


@action(
    "ready",
    None,
    Offer(
        "Make ready",
        "Make a draft ready",
        Target.TASKS,
        when=_has_draft,
        key="r",
        warnings=_accept_commands,
    ),
)
def make_ready(team: Team, caller: Caller, task_ids: Sequence[str]) -> Done:
    return update_tasks(team, caller, task_ids, status=Status.READY)


def _raised_before(store: TaskStore, caller: Caller, task: Task) -> TaskEntry | None:
    """A blocker holds its task and a finding does not, so one never stands for the other."""

    def identity(each: Task) -> tuple[str, bool]:
        return clean_title(each.title).casefold(), each.type is TaskType.BLOCKER

    raised = store.raised_in(caller.task_id) if caller.task_id else []
    still_open = (entry for entry in raised if entry.is_open)
    return next((entry for entry in still_open if identity(entry.task) == identity(task)), None)


def _settings(team: Team) -> "Settings":
    return live_settings(team).settings


def _may_start(team: Team, caller: Caller, task: Task) -> bool:
    if task.accept and caller.agent_id:
        return False
    return caller.may(Permission.MANAGE_TASKS) or _settings(team).agents_start_tasks


def _check_editable(team: Team, caller: Caller, entry: TaskEntry, status: Status | None) -> None:
    if entry.status is not Status.DRAFT or (
        status is Status.READY and not _may_start(team, caller, entry.task)
    ):
        caller.require(Permission.MANAGE_TASKS)
    if entry.status in (Status.CLOSED, Status.DELETED):
        raise TeamError(f"Task {entry.id} is {entry.status}.", Remedy("Create a new one", "create"))
    if entry.status is Status.ASSIGNED and status:
        remedies = Remedy("End it", "abort", entry.id), Remedy("Run it again", "restart", entry.id)
        raise TeamError(f"Task {entry.id} is running.", *remedies)


def _checked(team: Team, caller: Caller, fields: dict[str, Any]) -> dict[str, Any]:
    typed = msgspec.convert(fields, Task)
    fields = {
        name: getattr(typed, name) for name in fields.keys() - {"id", "status", "created_at", "created_by"}
    }
    if caller.task_id and False in (fields.get("verify"), fields.get("review")):
        raise TeamError("A task's agent may not turn off a Verifier or a Reviewer. Leave that to a person.")
    if "title" in fields:
        fields["title"] = one_line(fields["title"])
        if not 0 < len(fields["title"]) <= MAX_TITLE:
            raise TeamError(f"A task needs a title of 1 to {MAX_TITLE} characters. Put the rest in its body.")
    if fields.get("role"):
        from cmux_team.model.agent import MASTER, VERIFIER
        from cmux_team.skills.discovery import find_role

        fields["role"] = find_role(team, fields["role"]).name
        if fields["role"] in (MASTER, VERIFIER):
            raise TeamError(
                f"The {fields['role'].title()} takes no tasks. Choose a role such as implementer, or none."
            )
    if fields.get("agent"):
        _settings(team).profile(fields["agent"])
    if base := fields.get("base_branch"):
        from cmux_team.system.git import Git

        if not Git(team.repository).branch_sha(base):
            raise TeamError(f"There is no branch {base!r}. Create it first, or name no base branch.")
    return fields


def _dependency_ids(store: TaskStore, names: Sequence[str]) -> tuple[str, ...]:
    ids: list[str] = []
    for name in filter(str.strip, names):
        if is_ids(name):
            ids += parse_ids(name)
            continue
        try:
            ids += [entry.id for entry in TaskNames(store.listed()).find(name)]
        except TeamError as error:
            raise TeamError(f"It cannot depend on that: {error.facts}", *error.remedies) from None
    for other in (store[task_id] for task_id in ids):
        if other.status is Status.DELETED:
            raise TeamError(f"Task {other.id} was deleted, so nothing can depend on it. Leave it out.")
        _pin_id(store, other)
    return tuple(dict.fromkeys(ids))


def _refuse_cycle(store: TaskStore, task: Task) -> None:
    from cmux_team.model.schedule import find_cycle  # slow to import, and a new task makes no cycle

    if cycle := find_cycle(task.id, task.depends_on, store.entries):
        raise TeamError(
            f"That would make a cycle: {' -> '.join(cycle)}. Leave out one of these dependencies."
        )


def _pin_id(store: TaskStore, entry: TaskEntry) -> None:
    """Write the id into a hand-written task file, so that other clones can resolve a dependency on it."""
    may_lack_id = entry.is_open and not id_in_name(entry.file) and entry.id not in store.held
    if may_lack_id and not parse_task_file(store.team, entry.file, store.text(entry)).task.id:
        store.rewrite(entry, store.file(entry), by="")


def describe_saved(store: TaskStore, entries: list[TaskEntry], caller: Caller) -> Done:
    """The result of saving these tasks, with what the caller still has to do or to know."""
    hints = [hint for entry in entries for hint in _hints(store, entry, caller)]
    if entries and (warning := settings_warning(store.team)):
        hints.insert(0, Hint(f"Warning: {warning.facts}", warning.remedies))
    if any(entry.status is Status.READY for entry in entries) and not manager_is_running(store.team):
        hints.append(NOT_RUNNING)
    lines = [f"Task {entry.id} is ready." for entry in entries if entry.status is Status.READY]
    return Done("\n".join(lines) or "Saved.", hints, entries)


def _hints(store: TaskStore, entry: TaskEntry, caller: Caller) -> list[Hint]:
    task = entry.task
    if entry.status is Status.ASSIGNED:
        return [unseen_edit(entry.id, f"Task {entry.id} is running.")]
    if entry.status is Status.DRAFT and task.type is TaskType.BLOCKER:
        purpose = "A person answers it" if caller.agent_id else "Answer it"
        return [Hint("", (Remedy(purpose, "answer", entry.id),))]
    if entry.status is Status.DRAFT:
        purpose = "Start it" if _may_start(store.team, caller, task) else "A person starts it"
        return [Hint(f"Task {entry.id} is a draft.", (Remedy(purpose, "ready", entry.id),))]
    if entry.status is not Status.READY:
        return []
    dependencies = (store.entries[other] for other in task.depends_on if other in store.entries)
    hints = [
        Hint(f"Task {entry.id} waits for task {other.id}, whose status is {other.status}.")
        for other in dependencies
        if other.status in (Status.DRAFT, Status.ABORTED)
    ]
    if task.type is TaskType.BLOCKER:
        hints.append(Hint("An agent will work on it.", (Remedy("Answer it yourself", "answer", entry.id),)))
    if task.accept:
        hints.append(Hint(f"Task {entry.id} will run its `accept` command: {task.accept}"))
    return hints
