"""Steering tasks and the team: answering, ending, restarting and taking over tasks, pausing and starting."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from cmux_team.actions.table import Done, Offer, Subject, Target, action
from cmux_team.errors import TeamError
from cmux_team.model.events import (
    Advised,
    Submitted,
    Taken,
)
from cmux_team.model.parts import with_parts
from cmux_team.model.permissions import Caller, CallerKind, Permission
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import OPEN, TRANSITIONS, RunResult, Status, TaskEntry, TaskType, format_ids
from cmux_team.model.text import list_some, one_line
from cmux_team.model.wait import AttentionKind
from cmux_team.remedies import NOT_RUNNING, Hint, Remedy
from cmux_team.store.inbox import wake_manager
from cmux_team.store.log import log
from cmux_team.store.runs import read_run
from cmux_team.store.services import manager_is_running, manager_lock, read_manager, set_paused, wait_for_git
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

END_TIMEOUT = 60.0
POLL_SECONDS = 0.03
MAX_JOURNAL = 100_000
# For each status that a task can be asked to take: which of its parts take it too.
_PARTS_THAT_FOLLOW = {
    Status.READY: {Status.ABORTED},
    Status.ABORTED: OPEN,
    Status.DELETED: {*OPEN, Status.ABORTED},
    Status.CLOSED: set[Status](),
}


# Questions.


@action(
    "answer",
    None,
    Offer("Answer", "Answer a question", Target.QUESTION, key="b", asks={"text": "Your answer"}),
)
def answer(team: Team, caller: Caller, task_id: str, text: str) -> Done:
    """`task_id` is a blocker, or the task that it holds."""
    question = _find_question(read_tasks(team), task_id)
    if not text.strip():
        raise TeamError("An answer needs some text.", Remedy("Dismiss the question", "dismiss", question.id))
    return _after_question(team, close_tasks(team, caller, [question.id], text).entry, "answered")


@action(
    "dismiss",
    Permission.MANAGE_TASKS,
    Offer(
        "Dismiss",
        "Dismiss a question",
        Target.QUESTION,
        key="d",
        confirm="The question is deleted. A task that asked it goes on without an answer.",
    ),
)
def dismiss(team: Team, caller: Caller, task_id: str) -> Done:
    question = _find_question(read_tasks(team), task_id)
    return _after_question(team, delete_tasks(team, caller, [question.id]).entry, "dismissed")


def open_question(store: TaskStore, task_id: str) -> Hint | None:
    """Points a person who tries something else on a task to the question that holds it."""
    questions = _open_questions(store, task_id) if task_id in store.entries else []
    if not questions:
        return None
    first = questions[0]
    subject = "is a question" if first.id == task_id else f"waits for the answer to blocker {first.id}"
    facts = f"Task {task_id} {subject}: “{one_line(first.task.title, 200)}”"
    return Hint(facts, (Remedy("Answer", "answer", first.id),))


def _find_question(store: TaskStore, task_id: str) -> TaskEntry:
    """The one open blocker that has this id, or that holds the task with this id."""
    questions = _open_questions(store, task_id)
    if not questions:
        raise _no_question(store.team, store[task_id])
    if len(questions) > 1:
        listed = "".join(f"\n  {entry.id} {entry.task.title}" for entry in questions)
        raise TeamError(f"Task {task_id} has {len(questions)} questions. Answer each by its own id:{listed}")
    return questions[0]


def _open_questions(store: TaskStore, task_id: str) -> list[TaskEntry]:
    entry = store[task_id]
    if _is_open_question(entry):
        return [entry]
    dependencies = [store.entries[other] for other in entry.task.depends_on if other in store.entries]
    related = {other.id: other for other in store.blockers(task_id) + dependencies}
    return list(filter(_is_open_question, related.values()))


def _is_open_question(entry: TaskEntry) -> bool:
    # An assigned blocker is being answered by an agent.
    return entry.task.type is TaskType.BLOCKER and entry.status in (Status.DRAFT, Status.READY)


def _no_question(team: Team, entry: TaskEntry) -> TeamError:
    run, facts = read_run(team, entry.id), f"Task {entry.id} has no open question."
    if entry.task.type is TaskType.BLOCKER and entry.status is Status.CLOSED:
        given = one_line(entry.journal, 200) or "(none)"
        return TeamError(f"Blocker {entry.id} has its answer already: {given}")
    if run and run.phase is Phase.APPROVING:
        remedies = Remedy("Approve its work", "approve", run.id), Remedy("Send it back", "reject", run.id)
        return TeamError(facts, *remedies)
    if run:
        return TeamError(facts, Remedy("Tell its lead something", "message", run.lead_id))
    if entry.status is Status.ABORTED:
        return TeamError(facts, Remedy("Try again, with advice,", "restart", entry.id, '--message "..."'))
    return TeamError(f"{facts} It is {entry.status}.", Remedy("List the questions", "status"))


def _after_question(team: Team, blocker: TaskEntry, how: str) -> Done:
    """Says what happens next to the task that asked, and what the person still has to do for it."""
    store, done = read_tasks(team), Done(f"Blocker {blocker.id} is {how}.", tasks=[blocker])
    asker = store.entries.get(blocker.raised_in)
    if not asker or asker.status in (Status.CLOSED, Status.DELETED):
        return done
    if asker.status is Status.ABORTED:
        done.hints.append(
            Hint(f"Task {asker.id} was aborted.", (Remedy("Let it go on", "restart", asker.id),))
        )
    elif question := open_question(store, asker.id):
        done.hints.append(question)
    elif not manager_is_running(team):
        done.message += f" Task {asker.id} goes on once the team is started."
        done.hints.append(NOT_RUNNING)
    else:
        done.message += f" Task {asker.id} goes on."
    return done


# Ending and restarting tasks.


@action("close", who=None)
def close_tasks(
    team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "", *, force: bool = False
) -> Done:
    """Closing a blocker answers it. Closing a running task needs `force`, and lands nothing."""
    store = read_tasks(team)
    for entry in (store[task_id] for task_id in task_ids):
        if force or not _is_blocker_for_lead(caller, entry):
            caller.require(Permission.ADMIN if force else Permission.MANAGE_TASKS)
        if entry.status is Status.ASSIGNED and not force:
            if question := open_question(store, entry.id):
                raise TeamError(question.facts, *question.remedies)
            raise TeamError(
                f"Task {entry.id} is running, and closes by itself when its work lands.",
                Remedy("Close it now, and land nothing,", "close", entry.id, "--force"),
                Remedy("Abort it", "abort", entry.id),
            )
    if parts := [each for each in with_parts(task_ids, store.entries, *OPEN) if each not in task_ids]:
        if not force:
            parent_id = store[parts[0]].parent
            raise TeamError(
                f"Task {parent_id} has open parts ({format_ids(parts)}), and closes by itself after them.",
                Remedy("Abort them and close it now,", "close", parent_id, "--force"),
            )
        _request_result(team, parts, RunResult(Status.ABORTED, "Its parent was closed."), caller)
    return _ended(_request_result(team, task_ids, RunResult(Status.CLOSED, journal), caller), "closed")


def _is_unread(subject: Subject) -> bool:
    is_note = subject.entry is not None and subject.entry.task.type in (TaskType.FINDING, TaskType.DECISION)
    return is_note and subject.status is Status.DRAFT


@action(
    "acknowledge",
    Permission.MANAGE_TASKS,
    Offer("Acknowledge", "Acknowledge a finding", Target.TASKS, _is_unread, key="A"),
)
def acknowledge(team: Team, caller: Caller, task_ids: Sequence[str]) -> Done:
    """Closes findings and decisions that have been read."""
    return _ended(close_tasks(team, caller, task_ids, "Acknowledged.").tasks, "acknowledged")


@action(
    "abort",
    Permission.MANAGE_TASKS,
    Offer(
        "Abort",
        "Abort the task",
        Target.TASKS,
        when=lambda subject: subject.status in (Status.READY, Status.ASSIGNED),
        key="x",
        confirm="Its agents are ended and nothing lands. Its work is kept on its branch.",
    ),
)
def abort_tasks(team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "") -> Done:
    result = RunResult(Status.ABORTED, journal or f"Aborted by {caller.kind.value}.")
    return _ended(_request_result(team, task_ids, result, caller), "aborted")


@action(
    "restart",
    Permission.MANAGE_TASKS,
    Offer(
        "Restart",
        "Restart, with advice",
        Target.TASKS,
        when=lambda subject: subject.status in (Status.ASSIGNED, Status.ABORTED),
        key="R",
        asks={"advice": "Advice for the new lead, if any"},
        confirm="Its agents are ended, and a new lead continues from the work so far.",
    ),
)
def restart_tasks(
    team: Team, caller: Caller, task_ids: Sequence[str], *, fresh: bool = False, advice: str = ""
) -> Done:
    """Each task continues from its saved work. With `fresh` it starts over, and the old branch is kept."""
    check_length(advice, "message")
    result = RunResult(Status.READY, f"Restarted by {caller.kind.value}.")
    done = _ended(
        _request_result(team, task_ids, result, caller, fresh=fresh, advice=advice.strip()), "restarted"
    )
    if fresh:
        lines = (
            f"Task {each} starts afresh. Earlier work stays on team/{each}-*-earlier-N." for each in task_ids
        )
        done.message = "\n".join(lines)
    store = read_tasks(team)
    for entry in (store[task_id] for task_id in task_ids):
        if entry.task.accept:
            done.hints.append(Hint(f"Task {entry.id} will run its `accept` command: {entry.task.accept}"))
    done.hints += filter(None, (open_question(store, task_id) for task_id in task_ids))
    done.hints += if_stopped(team)
    return done


@action(
    "delete",
    Permission.MANAGE_TASKS,
    Offer(
        "Delete",
        "Delete the task",
        Target.TASKS,
        when=lambda subject: subject.status in (Status.DRAFT, Status.ABORTED),
        key="D",
        confirm="It is removed from the list. Its file moves to .team/tasks/archived/.",
        warnings=lambda overview, task_id: _left_waiting(overview.store, [task_id]),
    ),
)
def delete_tasks(team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "") -> Done:
    store = read_tasks(team)
    entries = [store[task_id] for task_id in with_parts(task_ids, store.entries, *OPEN)]
    if any(entry.status is Status.ASSIGNED for entry in entries):
        # The ready ones too, or they would start in the slots that become free.
        active = [entry.id for entry in entries if entry.status in (Status.READY, Status.ASSIGNED)]
        _request_result(team, active, RunResult(Status.ABORTED, "Aborted, to be deleted."), caller)
    done = _ended(_request_result(team, task_ids, RunResult(Status.DELETED, journal), caller), "deleted")
    deleted = [entry.id for entry in done.tasks]
    done.hints += [Hint(f"Warning: {warning}") for warning in _left_waiting(store, deleted)]
    return done


def _left_waiting(store: TaskStore, deleted: Sequence[str]) -> list[str]:
    waiting = [
        f"{entry.id} {one_line(entry.task.title, 60)}"
        for entry in store.listed()
        if entry.is_open and entry.id not in deleted and not set(deleted).isdisjoint(entry.task.depends_on)
    ]
    return (
        [f"These depend on it, and cannot start until you edit them: {list_some(waiting, 20)}."]
        if waiting
        else []
    )


def check_length(text: str, what: str) -> None:
    if len(text) > MAX_JOURNAL:
        raise TeamError(f"A {what} may hold {MAX_JOURNAL:,} characters. Put the rest in .team/specs/.")


def _ended(entries: list[TaskEntry], how: str) -> Done:
    def line(entry: TaskEntry) -> str:
        kept = f" Its work is kept on branch {entry.branch}." if entry.branch else ""
        return f"Task {entry.id} is {'a draft again' if entry.status is Status.DRAFT else how}.{kept}"

    return Done("\n".join(map(line, entries)), tasks=entries)


def _is_blocker_for_lead(caller: Caller, entry: TaskEntry) -> bool:
    is_from_sub_agent = entry.raised_in == caller.task_id and entry.raised_by != caller.agent_id
    return caller.kind is CallerKind.LEAD and entry.task.type is TaskType.BLOCKER and is_from_sub_agent


def _request_result(
    team: Team,
    task_ids: Sequence[str],
    result: RunResult,
    caller: Caller,
    *,
    fresh: bool = False,
    advice: str = "",
) -> list[TaskEntry]:
    """Change the status now, or, for a running task, ask the manager and wait until it has done so.

    The same is asked of the tasks' parts.
    """
    check_length(result.journal, "journal")
    result = replace(result, by=caller.name)
    with edit_tasks(team) as store:
        ids = with_parts(task_ids, store.entries, *_PARTS_THAT_FOLLOW[result.status])
        entries = [store[task_id] for task_id in ids]
        for entry in entries:
            if result.status is Status.READY and entry.status is not Status.ASSIGNED:
                caller.require_person_for_accept(entry.task)
            if result.status is not entry.status and result.status not in TRANSITIONS[entry.status]:
                raise TeamError(f"Task {entry.id} is {entry.status}, so it cannot become {result.status}.")
        for entry in entries:
            entry.fresh = fresh
            if advice:
                store.record(Advised(advice, task_id=entry.id, by=caller.name))
            may_be_unread = entry.task.accept and not entry.assigned_at and entry.id not in task_ids
            if result.status is Status.READY and may_be_unread:
                store.move(entry, Status.DRAFT, by=caller.name)
            elif entry.status is not result.status:
                store.request(entry, result)
                if not entry.requested_result:
                    log(team, f"task_{result.status}", task=entry.id, by=caller.agent_id)
            elif result.status is Status.CLOSED and result.journal:
                raise TeamError(f"Task {entry.id} is closed already, so nobody would get this journal.")
    return [_wait_for_end(team, entry.id, result) if entry.requested_result else entry for entry in entries]


def _wait_for_end(team: Team, task_id: str, result: RunResult) -> TaskEntry:
    deadline = time.monotonic() + END_TIMEOUT
    while (entry := read_tasks(team)[task_id]).requested_result:
        if not manager_is_running(team):
            _end_without_manager(team, task_id, result)
        elif time.monotonic() > deadline:
            raise TeamError(
                f"Task {task_id} was asked to end, but has not ended yet.", Remedy("See why", "status")
            )
        time.sleep(POLL_SECONDS)
    if entry.status is Status.CLOSED and result.status is not Status.CLOSED:
        raise TeamError(f"Too late: task {task_id} had already finished. {entry.journal}")
    return entry


def _end_without_manager(team: Team, task_id: str, result: RunResult) -> None:
    from cmux_team.daemon.offline import end_task_without_manager

    with manager_lock(team) as is_acquired:
        if is_acquired:
            wait_for_git(team)
            end_task_without_manager(team, task_id, result)


# Finishing a task by hand.


class HandedOver(Done):
    worktree: str = ""


def _is_taken(subject: Subject) -> bool:
    return subject.entry is not None and subject.entry.taken and subject.status is not Status.CLOSED


def _can_be_taken(subject: Subject) -> bool:
    is_free = subject.entry is not None and not (subject.entry.taken or subject.entry.task_to_run.read_only)
    return is_free and subject.status in (Status.ASSIGNED, Status.ABORTED)


@action(
    "take",
    Permission.ADMIN,
    Offer(
        "Take",
        "Take the task over",
        Target.TASK,
        _can_be_taken,
        key="T",
        confirm="Its agents are ended, and you finish the work in its worktree. It lands once you submit it.",
    ),
)
def take_task(team: Team, caller: Caller, task_id: str) -> HandedOver:
    """Returns once `setup` has run in the task's worktree, and no agent is at work there."""
    with edit_tasks(team) as store:
        entry = store[task_id]
        _check_can_be_taken(store, entry)
        if entry.status in (Status.DRAFT, Status.ABORTED):
            store.move(entry, Status.READY, entry.journal, by=caller.name)
        entry.taken, entry.submission = True, 0
        store.record(Taken(task_id=task_id, by=caller.name))
    log(team, "task_taken", task=task_id)
    while not (run := _run_once_handed_over(team, task_id)):
        time.sleep(POLL_SECONDS)
    hint = Hint("", (Remedy("When it is done, hand it in", "submit", task_id),))
    return HandedOver(
        f"Task {task_id} is yours, in {run.worktree}.", [hint], show=task_id, worktree=run.worktree
    )


@action(
    "submit",
    Permission.ADMIN,
    Offer(
        "Submit",
        "Submit a taken task",
        Target.TASK,
        _is_taken,
        key="U",
        confirm="What is in its worktree goes through the gates. If one fails, the task comes back to you.",
    ),
)
def submit_task(team: Team, caller: Caller, task_id: str) -> Done:
    with edit_tasks(team) as store:
        entry, run = store[task_id], read_run(team, task_id)
        if not (run and entry.taken):
            raise TeamError(f"Task {task_id} is not yours.", Remedy("Take it first,", "take", task_id))
        entry.submission = run.rework_count + 1
        store.record(Submitted(task_id=task_id, by=caller.name))
        for blocker in store.blockers(task_id):
            if blocker.status in (Status.DRAFT, Status.READY):
                store.move(
                    blocker, Status.CLOSED, f"A person finished task {task_id} by hand.", by=caller.name
                )
    log(team, "task_submitted", task=task_id)
    follow = Hint("", (Remedy("Follow it", "await-task", task_id, "--until-attention"),))
    return Done(f"Task {task_id} is submitted.", [follow, *if_stopped(team)])


def _check_can_be_taken(store: TaskStore, entry: TaskEntry) -> None:
    if entry.status in (Status.CLOSED, Status.DELETED):
        raise TeamError(f"Task {entry.id} is {entry.status}, so there is nothing left to finish.")
    if entry.task.type is TaskType.BLOCKER:
        raise TeamError(f"Task {entry.id} is a question.", Remedy("Answer it", "answer", entry.id))
    if entry.split:
        raise TeamError(f"Task {entry.id} is done in parts. Take one of those.", Remedy("List them", "tasks"))
    if entry.task.read_only:
        remedy = Remedy("End it", "close", entry.id)
        raise TeamError(f"Task {entry.id} is read-only, so your edits would not land.", remedy)
    closed = {other.id for other in store.entries.values() if other.status is Status.CLOSED}
    unmet = [other for other in entry.task.depends_on if other not in closed]
    if unmet and entry.status is not Status.ASSIGNED:
        raise TeamError(f"Task {entry.id} depends on task {list_some(unmet)}. Finish that first.")


def _run_once_handed_over(team: Team, task_id: str) -> Run | None:
    """None while the manager is still working on it."""
    entry, manager = read_tasks(team)[task_id], read_manager(team)
    if not entry.taken:
        raise TeamError(f"Task {task_id} cannot be taken: it is {entry.status}. {entry.journal}".strip())
    if not manager_is_running(team):
        return _hand_over_without_manager(team, task_id)
    run = read_run(team, task_id)
    wait = run.waiting if run else (manager.refused.get(task_id) if manager else None)
    if wait and wait.attention_kind in (AttentionKind.ERROR, AttentionKind.TASK):
        raise TeamError(f"Task {task_id} will be yours, but it is not ready: {wait.reason}", *wait.remedies)
    is_ours = wait and wait.attention_kind is AttentionKind.TAKEN
    return run if run and is_ours and run.phase is Phase.WORKING else None


def _hand_over_without_manager(team: Team, task_id: str) -> Run | None:
    from cmux_team.daemon.offline import prepare_for_person

    with manager_lock(team) as is_acquired:
        if not is_acquired:
            return None
        wait_for_git(team)
        return prepare_for_person(team, task_id)


# The whole team.


@action(
    "pause",
    Permission.MANAGE_TASKS,
    Offer("Pause", "Pause new tasks", Target.TEAM, lambda subject: not subject.overview.paused, key="p"),
)
def pause(team: Team, caller: Caller) -> Done:
    _set_paused(team, caller, True)
    return Done("Paused: no new task starts.", [Hint("", (Remedy("Let them start again", "resume"),))])


@action(
    "resume",
    Permission.MANAGE_TASKS,
    Offer("Resume", "Let new tasks start", Target.TEAM, lambda subject: subject.overview.paused, key="p"),
)
def resume(team: Team, caller: Caller) -> Done:
    _set_paused(team, caller, False)
    return Done("Resumed.")


def _needs_start(subject: Subject) -> bool:
    """Starting a team that runs also applies its settings, and restarts a service that keeps crashing."""
    remedies = (remedy for item in subject.overview.attention for remedy in item.remedies)
    return not subject.overview.manager or any(remedy.action == "start" for remedy in remedies)


@action(
    "start",
    Permission.ADMIN,
    Offer(
        "Start",
        "Start a stopped team",
        Target.TEAM,
        _needs_start,
        key="S",
        confirm="Stopped tasks go on, and queued tasks start.",
    ),
)
def start(team: Team, caller: Caller) -> Done:
    from cmux_team.lifecycle import start_stop

    start_stop.start(team, caller, dashboard=False)
    return Done("The team is running.")


def if_stopped(team: Team) -> list[Hint]:
    """The hints for an action that has no effect until the manager runs."""
    return [] if manager_is_running(team) else [NOT_RUNNING]


def _set_paused(team: Team, caller: Caller, paused: bool) -> None:
    set_paused(team, paused, caller.name)
    log(team, "paused" if paused else "resumed")
    wake_manager(team)
