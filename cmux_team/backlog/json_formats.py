"""JSON backlogs: Task Master, Ralph and Beads."""

import json
from pathlib import Path
from typing import Any

from cmux_team.backlog.item import (
    Backlog,
    Item,
    State,
    files_in,
    fold,
    natural_order,
    new_task,
    priority_of,
    sections,
    state_of,
    whole_number,
    words_key,
)
from cmux_team.errors import TeamError


class Record:
    """A JSON object that a tool or an agent wrote. A key may have any letter case, or be missing."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, dict):
            raise TeamError(f"{place}: this should be a JSON object. Fix it, or remove it.")
        self.place = place
        self._values = {fold(key): each for key, each in value.items()}

    def has(self, key: str) -> bool:
        return fold(key) in self._values

    def values(self, key: str) -> list[Any]:
        value = self._values.get(fold(key))
        if value is None or value == "":
            return []
        return value if isinstance(value, list) else [value]

    def texts(self, key: str) -> list[str]:
        return [
            each.strip() if isinstance(each, str) else whole_number(json.dumps(each))
            for each in self.values(key)
        ]

    def text(self, key: str) -> str:
        return "\n".join(self.texts(key)).replace("\r\n", "\n")

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise TeamError(f"{self.place}: it has no `{key}`. Add one.")
        return text

    def records(self, key: str) -> list["Record"]:
        numbered = enumerate(self.values(key), 1)
        return [Record(value, f"{self.place}, item {number} of `{key}`") for number, value in numbered]


def detect(text: str, name: str) -> str:
    try:
        first = json.loads(text.strip().partition("\n")[0])
    except (ValueError, RecursionError):
        first = None
    if isinstance(first, dict) and Record(first, name).has("id"):
        return "beads"
    data = _parse(text, name)
    if isinstance(data, list) and any(Record(each, name).has("issue_type") for each in data):
        return "beads"
    return "ralph" if isinstance(data, dict) and Record(data, name).has("userStories") else "taskmaster"


def _parse(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise TeamError(f"{name}, line {line}: this is not valid JSON ({error.msg}). Fix it.") from None
    except (ValueError, RecursionError):
        raise TeamError(f"{name} has nesting too deep, or a number too long, to read. Fix it.") from None


def read_taskmaster(text: str, name: str, path: Path | None) -> list[Backlog]:
    """One backlog for each tag, since each has ids of its own."""
    data = _parse(text, name)
    if isinstance(data, list):
        data = {"tasks": data}
    if Record(data, name).has("tasks"):
        data = {"master": data}  # the layout from before tags
    tags = {
        tag: Record(value, f"{name}, tag {tag}") for tag, value in data.items() if isinstance(value, dict)
    }
    backlogs = [
        Backlog("taskmaster", path, [_taskmaster_item(task) for task in record.records("tasks")], scope=tag)
        for tag, record in tags.items()
        if record.has("tasks")
    ]
    if not backlogs:
        raise TeamError(f"{name} has no `tasks` or `userStories`. See `cmux-team import --help` for formats.")
    return backlogs


def _taskmaster_item(record: Record) -> Item:
    title, subtasks = record.required("title"), record.records("subtasks")
    key = record.text("id") or f"/{words_key(title)}"
    body = sections(
        ("", record.text("description")),
        ("Details", record.text("details")),
        ("Subtasks", "\n".join(map(_subtask, subtasks))),
        ("Test strategy", record.text("testStrategy")),
    )
    # A subtask's plain number is its sibling. `21.4` is a subtask of task 21, which this task then needs.
    dotted = [other for each in subtasks for other in each.texts("dependencies") if "." in other]
    waits_for = [other.partition(".")[0] for other in record.texts("dependencies") + dotted]
    task = new_task(title, priority_of(record.text("priority")), files_in(body))
    state = state_of(record.text("status"))
    return Item(key, task, body, state, waits_for=[other for other in waits_for if other != key])


def _subtask(record: Record) -> str:
    state = state_of(record.text("status"))
    if state is State.FINISHED:
        return f"- [x] {record.text('title')}"
    if state is not State.OPEN:
        return f"- Not to do ({state}): {record.text('title')}"
    parts = filter(None, map(record.text, ("title", "description", "details", "testStrategy")))
    return "- [ ] " + "\n".join(parts).replace("\n", "\n  ")


def read_ralph(text: str, name: str, path: Path | None) -> list[Backlog]:
    """`priority` is a rank. It gives the order of work, unless the stories have `dependsOn`."""
    prd = Record(_parse(text, name), name)
    stories = sorted(
        prd.records("userStories"), key=lambda story: natural_order(story.text("priority") or "z")
    )
    items = []
    for story in stories:
        title, story_id = story.required("title"), story.text("id")
        criteria = "\n".join(f"- [ ] {each}" for each in story.texts("acceptanceCriteria"))
        body = sections(
            ("", story.text("description")), ("Acceptance criteria", criteria), ("Notes", story.text("notes"))
        )
        state = State.FINISHED if fold(story.text("passes")) in ("true", "yes", "1") else State.OPEN
        # The file is rewritten for each feature, so an id alone does not tell one story from another.
        key = f"{story_id}/{words_key(title)}"
        task = new_task(title, files=files_in(body))
        items.append(Item(key, task, body, state, names=(story_id,), waits_for=story.texts("dependsOn")))
    in_order = not any(story.has("dependsOn") for story in stories)
    return [Backlog("ralph", path, items, prd.text("branchName"), in_order, prd.text("description"))]


def read_beads(text: str, name: str, path: Path | None) -> list[Backlog]:
    """One record a line, or the array that `bd list --json` prints."""
    if text.lstrip().startswith("["):
        records = Record({"issues": _parse(text, name)}, name).records("issues")
    else:
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        records = [Record(_parse(line, name, number), f"{name}, line {number}") for number, line in lines]
    items = {item.key: item for item in map(_beads_item, records)}  # a merge can leave a record twice
    for item in items.values():
        if not item.parent and item.key.rpartition(".")[0] in items:
            item.parent = item.key.rpartition(".")[0]
    return [Backlog("beads", path, sorted(items.values(), key=lambda item: natural_order(item.key)))]


def _beads_item(record: Record) -> Item:
    body = sections(
        ("", record.text("description")),
        ("Design", record.text("design")),
        ("Acceptance criteria", record.text("acceptance_criteria")),
        ("Notes", record.text("notes")),
    )
    task = new_task(record.required("title"), priority_of(record.text("priority")), files_in(body))
    item = Item(record.required("id"), task, body, state_of(record.text("status")))
    item.is_epic = fold(record.text("issue_type")) == "epic"
    for link in record.records("dependencies"):
        if fold(link.text("type")) in ("blocks", ""):
            item.waits_for.append(link.required("depends_on_id"))
        elif fold(link.text("type")) == "parentchild":
            item.parent = link.required("depends_on_id")
    return item
