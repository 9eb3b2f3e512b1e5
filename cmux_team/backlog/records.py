"""Reads JSON backlogs: any list of records with titles, and the files of Task Master, Ralph and Beads."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from cmux_team.backlog.item import (
    Backlog,
    Item,
    ItemState,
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

FORMATS = ("json", "taskmaster", "ralph", "beads")

# The keys that a field may have. The first one that a record has is used.
_TITLE = ("title", "name", "summary", "subject", "task", "feature", "text", "content", "description")
_ID = ("number", "id", "key")
_STATUS = ("status", "state")
_DONE = ("passes", "done", "completed")
_DEPENDS_ON = ("dependencies", "dependsOn", "blockedBy")
_LISTS = ("userStories", "tasks", "features", "stories", "issues", "tickets", "todos", "items")
# Beads keeps its agents' own bookkeeping in records of these types.
_BEADS_NOT_WORK = ("message", "agent", "role", "rig", "event")


class Record:
    """A JSON object that a tool or an agent wrote. A key may have any letter case, or be missing."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, dict):
            raise TeamError(f"{place}: this should be a JSON object. Fix it, or remove it.")
        self.place = place
        self.original: dict[str, Any] = value
        self._values = {fold(key): each for key, each in value.items()}

    def has(self, key: str) -> bool:
        return fold(key) in self._values

    def first_key(self, keys: tuple[str, ...]) -> str:
        """The first of these keys that has a value, or else the first of them."""
        return next(filter(self.values, keys), keys[0])

    def is_true(self, key: str) -> bool:
        return fold(self.text(key)) in ("true", "yes", "1")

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
    data = _parse_whole(text, name)
    if isinstance(data, list):
        marks = ("issue_type",) if text.lstrip().startswith("[") else ("issue_type", "id")
        return "beads" if any(Record(each, name).has(mark) for each in data for mark in marks) else "json"
    top = Record(data, name)
    if top.has("userStories"):
        return "ralph"
    if _tags(top):
        return "taskmaster"
    return (
        "beads"
        if top.has("id") and top.has("title") and not _lists(top).keys() - {"dependencies"}
        else "json"
    )


def read_json(text: str, name: str, path: Path | None, format_name: str) -> list[Backlog]:
    if format_name == "beads":
        return [_read_beads(text, name, path)]
    data = _parse_whole(text, name)
    top = Record({"tasks": data} if isinstance(data, list) else data, name)
    if format_name == "ralph":
        return [_read_ralph(top, path)]
    if tags := _tags(top):  # each tag has ids of its own
        return [
            Backlog(format_name, path, [_item(each, format_name) for each in tag.records("tasks")], scope)
            for scope, tag in tags.items()
        ]
    if not (lists := _lists(top)):
        raise TeamError(f"{name} has no list of items with a `title` or a `name`. Name another file.")
    chosen = top.first_key(_LISTS)
    chosen = chosen if fold(chosen) in lists else max(lists, key=lists.__getitem__)
    warnings = [f"{name}: only `{chosen}` was read, and not `{key}`." for key in lists if key != fold(chosen)]
    return [Backlog("json", path, [_item(each, "json") for each in top.records(chosen)], warnings=warnings)]


def _tags(top: Record) -> dict[str, Record]:
    """Task Master's lists of tasks. A file from before it had tags holds only `master`."""
    if top.has("tasks"):
        return {"master": top}
    objects = {key: value for key, value in top.original.items() if isinstance(value, dict)}
    tags = {key: Record(value, f"{top.place}, tag {key}") for key, value in objects.items()}
    return {key: tag for key, tag in tags.items() if tag.has("tasks")}


def _lists(top: Record) -> dict[str, int]:
    """The length of each list whose first record has a title, by its key."""
    return {
        fold(key): len(value)
        for key, value in top.original.items()
        if value and isinstance(value, list) and isinstance(value[0], dict)
        if any(map(Record(value[0], top.place).has, _TITLE))
    }


def _is_json_lines(text: str) -> bool:
    """Whether the first line is an object by itself, and more lines follow."""
    first, _, rest = text.strip().partition("\n")
    try:
        return bool(rest) and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False


def _parse_lines(text: str, name: str) -> dict[int, Any]:
    return {
        number: _parse(line, name, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    }


def _parse_whole(text: str, name: str) -> Any:
    return list(_parse_lines(text, name).values()) if _is_json_lines(text) else _parse(text, name)


def _parse(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise TeamError(f"{name}, line {line}: this is not valid JSON ({error.msg}). Fix it.") from None
    except (ValueError, RecursionError):
        raise TeamError(f"{name} has nesting too deep, or a number too long, to read. Fix it.") from None


def _item(record: Record, format_name: str) -> Item:
    title_key = record.first_key(_TITLE)
    title, subtasks = (
        record.required(title_key),
        [
            Record(each if isinstance(each, dict) else {"title": each}, record.place)
            for each in record.values("subtasks")
        ],
    )
    key = record.text(record.first_key(_ID)) or f"/{words_key(title)}"
    body = sections(
        ("", record.text("description") or title * (new_task(title).title != title)),
        ("Details", record.text("details")),
        ("Subtasks", "\n".join(map(_subtask, subtasks))),
        ("Test strategy", record.text("testStrategy")),
        ("Acceptance criteria", "\n".join(f"- [ ] {each}" for each in record.texts("acceptanceCriteria"))),
        ("Notes", record.text("notes")),
        ("", record.text("body")),
        ("", _other_values(record, title_key) if format_name == "json" else ""),
    )
    waits_for = record.texts(record.first_key(_DEPENDS_ON))
    if format_name == "taskmaster":
        # A subtask's plain number is its sibling. `21.4` is a subtask of task 21, which this task then needs.
        dotted = [other for each in subtasks for other in each.texts("dependencies") if "." in other]
        waits_for = [other.partition(".")[0] for other in waits_for + dotted]
    priority = None if format_name == "ralph" else priority_of(record.text("priority"))
    task = new_task(
        title.partition("\n")[0] if title_key == "description" else title, priority, files_in(body)
    )
    state = (
        ItemState.FINISHED
        if any(map(record.is_true, _DONE))
        else state_of(record.text(record.first_key(_STATUS)))
    )
    return Item(key, task, body, state, waits_for=[other for other in waits_for if other != key])


def _other_values(record: Record, title_key: str) -> str:
    """The keys that we do not know, such as `steps`, as YAML. Any of them may matter to the work."""
    in_body = ("description", "details", "subtasks", "testStrategy", "acceptanceCriteria", "notes", "body")
    known = set(map(fold, (title_key, "priority", *in_body, *_ID, *_STATUS, *_DONE, *_DEPENDS_ON)))
    others = {
        key: value for key, value in record.original.items() if fold(key) not in known and record.values(key)
    }
    try:
        return yaml.safe_dump(others, allow_unicode=True, sort_keys=False, width=1000) if others else ""
    except RecursionError:
        raise TeamError(f"{record.place}: it is nested too deeply to read. Flatten it.") from None


def _subtask(record: Record) -> str:
    state = state_of(record.text("status"))
    if state is ItemState.FINISHED:
        return f"- [x] {record.text('title')}"
    if state is not ItemState.OPEN:
        return f"- Not to do ({state}): {record.text('title')}"
    parts = filter(None, map(record.text, ("title", "description", "details", "testStrategy")))
    return "- [ ] " + "\n".join(parts).replace("\n", "\n  ")


def _read_ralph(prd: Record, path: Path | None) -> Backlog:
    """`priority` is a rank. It gives the order of work, unless the stories have `dependsOn`."""
    stories = sorted(
        prd.records("userStories"), key=lambda story: natural_order(story.text("priority") or "z")
    )
    items = [_item(story, "ralph") for story in stories]
    for story, item in zip(stories, items, strict=True):
        # The file is rewritten for each feature, so an id alone does not tell one story from another.
        item.key = f"{story.text('id')}/{words_key(story.text(story.first_key(_TITLE)))}"
        item.names = (story.text("id"),)
    in_order = not any(story.has("dependsOn") for story in stories)
    return Backlog("ralph", path, items, prd.text("branchName"), in_order, prd.text("description"))


def _read_beads(text: str, name: str, path: Path | None) -> Backlog:
    """Read one record a line, or the array that `bd list --json` prints."""
    if _is_json_lines(text):
        records = [Record(value, f"{name}, line {line}") for line, value in _parse_lines(text, name).items()]
    else:
        records = Record({"issues": _parse(text, name)}, name).records("issues")
    items = {item.key: item for item in map(_beads_item, records)}  # a merge can leave a record twice
    for item in items.values():
        if not item.parent and item.key.rpartition(".")[0] in items:
            item.parent = item.key.rpartition(".")[0]
    return Backlog("beads", path, sorted(items.values(), key=lambda item: natural_order(item.key)))


def _beads_item(record: Record) -> Item:
    if fold(kind := str(record.original.get("_type") or "issue")) != "issue":
        title = f"{kind} {record.text('key')}"
        return Item(title, new_task(title), state=ItemState.NOT_WORK)
    body = sections(
        ("", record.text("description")),
        ("Design", record.text("design")),
        ("Acceptance criteria", record.text("acceptance_criteria")),
        ("Notes", record.text("notes")),
    )
    task = new_task(record.required("title"), priority_of(record.text("priority")), files_in(body))
    item = Item(record.required("id"), task, body, _beads_state(record))
    item.is_epic = fold(record.text("issue_type")) == "epic"
    for link in record.records("dependencies"):
        link_type = fold(link.text("type"))
        if link_type in ("blocks", "waitsfor", ""):
            item.waits_for.append(link.required("depends_on_id"))
        elif link_type == "parentchild":
            item.parent = link.required("depends_on_id")
        elif link_type == "conditionalblocks" and item.state is ItemState.OPEN:
            item.state = ItemState.CONDITIONAL
    return item


def _beads_state(record: Record) -> ItemState:
    status, issue_type = fold(record.text("status")), fold(record.text("issue_type"))
    if state_of(status) is not ItemState.OPEN:
        return state_of(status)
    if (
        status == "pinned"
        or issue_type in _BEADS_NOT_WORK
        or any(map(record.is_true, ("pinned", "is_template")))
    ):
        return ItemState.NOT_WORK
    if issue_type == "gate":
        return ItemState.GATE
    if not (until := record.text("defer_until")):
        return ItemState.OPEN
    try:
        is_deferred = datetime.fromisoformat(until).timestamp() > datetime.now(UTC).timestamp()
    except ValueError:
        raise TeamError(f"{record.place}: `defer_until` is {until!r}. Write it as 2030-12-31.") from None
    return ItemState.DEFERRED if is_deferred else ItemState.OPEN
