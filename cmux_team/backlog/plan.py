"""Checks the plan in a planner's output, and files it as drafts: all of it, or nothing."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec import Struct

from cmux_team.backlog.item import MAX_FILES, sections
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import read_section
from cmux_team.model.task import (
    MAX_RAISED_BY_ONE_TASK,
    MAX_TITLE,
    Priority,
    Status,
    Task,
    TaskEntry,
    TaskType,
    clean_title,
    format_id,
    parse_id,
)
from cmux_team.store.task_store import TaskStore

PLAN_SOURCE = "plan"  # the `source` of a planning task. Its drafts have `plan 012`

_CODE_BLOCK = re.compile(r"^ {0,3}(`{3,})[^\n]*\n(.*?)^ {0,3}\1", re.MULTILINE | re.DOTALL)


class PlannedTask(Struct, forbid_unknown_fields=True):
    """One task of a plan. A model may write a key as a number, and null for what it has nothing for."""

    key: str | int
    title: str
    done: str | list[str]
    body: str = ""
    accept: str | None = None
    files: tuple[str, ...] = ()
    depends_on: tuple[str | int, ...] = ()
    priority: Priority = Priority.MEDIUM


def drafts_of(store: TaskStore, plan_id: str) -> list[TaskEntry]:
    """What a planner proposed, including any task that it filed with `create-task`."""
    raised = store.raised_in(plan_id)
    return [each for each in raised if each.task.type is TaskType.TASK and each.status is not Status.DELETED]


def file_plan(store: TaskStore, plan_id: str, planner_id: str, output: str) -> list[TaskEntry]:
    """Raises `TeamError` with what the planner has to fix. Called again, it files nothing twice."""
    source = f"{PLAN_SOURCE} {plan_id}"
    text, filed = read_section(output, "Plan"), drafts_of(store, plan_id)
    if any(entry.task.source == source for entry in filed) or (filed and not text):
        return filed
    proposals = _read(text)
    if len(proposals) > (limit := min(MAX_RAISED_BY_ONE_TASK, store.room())):
        raise TeamError(f"The plan has {len(proposals)} tasks, and the limit is {limit}. Make larger ones.")
    _refuse_repeats(proposals)
    first = store.next_number()
    ids = {str(each.key): format_id(number) for number, each in enumerate(proposals, first)}
    _refuse_cycles(proposals)
    for proposal in proposals:
        task = Task(
            id=ids[str(proposal.key)],
            title=clean_title(proposal.title, MAX_TITLE),
            priority=proposal.priority,
            depends_on=_dependencies(store, proposal, ids, plan_id),
            created_by=planner_id,
            accept=(proposal.accept or "").strip(),
            source=source,
            files=proposal.files[:MAX_FILES],
        )
        store.add(task, _body(proposal, plan_id), Status.DRAFT, raised_by=planner_id)
    return drafts_of(store, plan_id)


def _read(text: str) -> list[PlannedTask]:
    if not text:
        raise TeamError("Your output has no `## Plan` section. Add one, with the JSON list of tasks.")
    block = _CODE_BLOCK.search(text)
    try:
        proposals = msgspec.json.decode(block[2] if block else text, type=list[PlannedTask])
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(f"The JSON under `## Plan` cannot be read: {error}.") from None
    if not proposals:
        raise TeamError("The plan is empty. If there is nothing to do, end with `No change needed`.")
    for each in proposals:
        if not (each.title.strip() and "".join(each.done).strip()):
            raise TeamError(f"Task {each.key!r} needs a `title`, and a `done` that says when it is finished.")
    return proposals


def _refuse_repeats(proposals: list[PlannedTask]) -> None:
    keys = [str(each.key) for each in proposals]
    titles = [clean_title(each.title).casefold() for each in proposals]
    for field, values in (("key", keys), ("title", titles)):
        [(value, count)] = Counter(values).most_common(1)
        if count > 1:
            raise TeamError(f"{count} tasks have the {field} {value!r}. Give each its own.")


def _refuse_cycles(proposals: list[PlannedTask]) -> None:
    try:
        TopologicalSorter({str(each.key): map(str, each.depends_on) for each in proposals}).prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise TeamError(f"These tasks wait for each other in a cycle: {cycle}. Remove one link.") from None


def _dependencies(
    store: TaskStore, proposal: PlannedTask, ids: dict[str, str], plan_id: str
) -> tuple[str, ...]:
    found = []
    for name in map(str, proposal.depends_on):
        task_id = ids.get(name) or _existing_id(store, name)
        if not task_id or (name not in ids and task_id in (plan_id, *ids.values())):
            raise TeamError(f"Task {proposal.key!r} depends on {name!r}, which is no key and no task's id.")
        found.append(task_id)
    return tuple(dict.fromkeys(found))


def _existing_id(store: TaskStore, name: str) -> str:
    try:
        entry = store[parse_id(name)]
    except TeamError:
        return ""
    return "" if entry.status is Status.DELETED else entry.id


def _body(proposal: PlannedTask, plan_id: str) -> str:
    done = proposal.done if isinstance(proposal.done, str) else "".join(f"- {x}\n" for x in proposal.done)
    origin = f"It is one task of a plan. `cmux-team show-task {plan_id}` shows the whole request."
    return sections(("", proposal.body), ("Done when", done), ("Where this task came from", origin)) + "\n"
