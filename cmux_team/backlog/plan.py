"""Checks the plan in a planner's output, and files its tasks as parts: all of them, or none."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cmux_team.backlog.item import MAX_FILES, sections
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import read_section
from cmux_team.model.schedule import find_cycle
from cmux_team.model.task import (
    MAX_RAISED_BY_ONE_TASK,
    MAX_TITLE,
    PLAN_SOURCE,
    Priority,
    Status,
    Task,
    TaskEntry,
    TaskType,
    clean_title,
    format_id,
    parse_id,
)
from cmux_team.prompts.messages import render_message
from cmux_team.store.task_store import TaskStore

MAX_QUOTED_PARENT = 100_000  # characters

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
    priority: Priority | None = None


def has_plan(output: str) -> bool:
    """Whether the output proposes tasks. A lead may also have a `## Plan` that only lists its own steps."""
    return bool(re.search(r'\[\s*\{\s*"', read_section(output, "Plan")))


def file_plan(store: TaskStore, parent: TaskEntry, author: str, output: str) -> list[TaskEntry]:
    """Begin the parent's next round, and return its parts. Raises `TeamError` with what to fix."""
    text, is_planner = read_section(output, "Plan"), author.endswith("-planner")
    parts = _filed_by_hand(store, parent, author) if is_planner else []
    if text or not parts:
        parts += _file_tasks(store, parent, author, _read(text))
    store.begin_round(parent, parts)
    return parts


def _filed_by_hand(store: TaskStore, parent: TaskEntry, author: str) -> list[TaskEntry]:
    """A planner may use `create-task` in place of a plan."""
    own = (each for each in store.raised_in(parent.id) if each.raised_by == author and not each.parent)
    return [each for each in own if each.task.type is TaskType.TASK and each.is_open]


def _file_tasks(
    store: TaskStore, parent: TaskEntry, author: str, proposals: list[PlannedTask]
) -> list[TaskEntry]:
    if len(proposals) > (limit := min(MAX_RAISED_BY_ONE_TASK, store.room())):
        raise TeamError(f"The plan has {len(proposals)} tasks, and the limit is {limit}. Make larger ones.")
    _refuse_repeats(proposals)
    first = store.next_number()
    ids = {str(each.key): format_id(number) for number, each in enumerate(proposals, first)}
    _refuse_cycles(proposals)
    inherited, origin, parts = _inherited(parent.task), _origin(store, parent), []
    for proposal in proposals:
        depends_on = _dependencies(store, proposal, ids, parent.id) + inherited.depends_on
        task = replace(
            inherited,
            id=ids[str(proposal.key)],
            title=clean_title(proposal.title, MAX_TITLE),
            priority=proposal.priority or inherited.priority,
            depends_on=tuple(dict.fromkeys(depends_on)),
            created_by=author,
            accept=(proposal.accept or "").strip(),
            files=proposal.files[:MAX_FILES],
        )
        parts.append(store.add(task, _body(proposal, origin), Status.DRAFT, raised_by=author))
    return parts


def _inherited(parent: Task) -> Task:
    """A part runs as its parent would have: on its base, with its agent, and after what it depends on."""
    if parent.source == PLAN_SOURCE:  # These were only for its planner.
        parent = replace(parent, role="", read_only=False, priority=Priority.MEDIUM)
    return replace(parent, type=TaskType.TASK, status="", issue="", source=f"{PLAN_SOURCE} {parent.id}")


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
    store: TaskStore, proposal: PlannedTask, ids: dict[str, str], parent_id: str
) -> tuple[str, ...]:
    found = []
    for name in map(str, proposal.depends_on):
        task_id = ids.get(name) or _existing_id(store, name)
        if not task_id or (name not in ids and task_id in ids.values()):
            raise TeamError(f"Task {proposal.key!r} depends on {name!r}, which is no key and no task's id.")
        if name not in ids and find_cycle(parent_id, [task_id], store.entries):
            raise TeamError(f"Task {proposal.key!r} depends on {name!r}, which cannot end before it does.")
        found.append(task_id)
    return tuple(dict.fromkeys(found))


def _existing_id(store: TaskStore, name: str) -> str:
    try:
        entry = store[parse_id(name)]
    except TeamError:
        return ""
    return "" if entry.status is Status.DELETED else entry.id


def _origin(store: TaskStore, parent: TaskEntry) -> str:
    text = f"# {parent.task.title}\n\n{store.file(parent).body.strip()}".strip()
    if len(text) > MAX_QUOTED_PARENT:
        text = f"{text[:MAX_QUOTED_PARENT]}\n[cut; `cmux-team show-task {parent.id}` shows all of it]"
    quoted = "\n".join(f"> {line}".rstrip() for line in text.splitlines())
    return render_message(store.team, "plan", "context", task=parent.id, text=quoted)


def _body(proposal: PlannedTask, origin: str) -> str:
    done = proposal.done if isinstance(proposal.done, str) else "".join(f"- {x}\n" for x in proposal.done)
    return sections(("", proposal.body), ("Done when", done), ("Where this task came from", origin)) + "\n"
