"""CSV backlogs: Jira's and Linear's exports, and a spreadsheet of one's own."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from cmux_team.backlog.item import (
    Backlog,
    Item,
    ItemState,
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
from cmux_team.model.task import MAX_TASK_BYTES

FORMATS = ("csv", "jira", "linear")
MAX_LINES_ABOVE_HEADER = 20

# The names that a column may have, as `fold` gives them. The first one that the header has is used.
_COLUMNS = {
    "title": ("title", "summary", "task", "taskname", "name", "subject", "item", "todo", "タイトル", "件名"),
    "key": ("issuekey", "key", "id", "taskid", "number", "no"),
    "body": ("description", "body", "details", "notes", "説明"),
    "status": ("status", "state", "ステータス", "状態"),
    "done": ("done", "completed", "completedat"),
    "priority": ("priority", "prio", "優先度"),
    "type": ("issuetype", "type"),
    "parent": ("parent", "parentid", "parentissue", "parentkey", "customfieldepiclink"),
    "waits_for": ("inwardissuelinkblocks", "blockedby", "dependson", "dependencies", "depends"),
    "blocks": ("outwardissuelinkblocks", "blocks", "blocking"),
    "files": ("files",),
}
_KNOWN_NAMES = {name for names in _COLUMNS.values() for name in names}
_NOT_SET = ("", "no", "false", "0", "n", "none", "na", "unresolved", "nopriority")


class Header(NamedTuple):
    line: int  # counted from 0
    delimiter: str
    cells: list[str]


class TableRow:
    """Jira repeats a column's name for each value, so a name may have several cells."""

    def __init__(self, names: list[str], cells: list[str]) -> None:
        self._cells: dict[str, list[str]] = {name: [] for name in names}
        for name, cell in zip(names, cells, strict=False):
            if cell.strip():
                self._cells[name].append(whole_number(cell.strip()))

    def cells(self, column: str) -> list[str]:
        names = _COLUMNS.get(column, (column,))
        return next((self._cells[name] for name in names if name in self._cells), [])

    def text(self, column: str) -> str:
        return next(iter(self.cells(column)), "")

    def is_set(self, column: str) -> bool:
        text = self.text(column)
        return fold(text) not in _NOT_SET or text in ("✓", "✔", "✅")

    def references(self, column: str) -> list[str]:
        return [cell for cell in self.cells(column) if fold(cell) not in _NOT_SET]


def find_header(text: str) -> Header | None:
    """The first line that names a title column. A spreadsheet may have a caption above it."""
    lines = text.split("\n", MAX_LINES_ABOVE_HEADER)[:MAX_LINES_ABOVE_HEADER]
    headers = [
        Header(number, delimiter, next(csv.reader([line[:65_536]], delimiter=delimiter), []))
        for number, line in enumerate(lines)
        for delimiter in ",;\t|"
    ]
    with_title = [each for each in headers if set(map(fold, each.cells)) & set(_COLUMNS["title"])]
    return max(with_title, key=lambda each: len(set(map(fold, each.cells)) & _KNOWN_NAMES), default=None)


def detect(header: Header) -> str:
    names = set(map(fold, header.cells))
    if {"summary", "issuekey"} <= names:
        return "jira"
    return "linear" if {"id", "team", "title", "estimate"} <= names else "csv"


def read_table(text: str, name: str, path: Path | None) -> list[Backlog]:
    header = find_header(text)
    if not header:
        raise TeamError(f"{name}, line 1: no column is called Title, Summary, Task or Name. Rename one.")
    backlog = Backlog(detect(header), path, [])
    names = [fold(cell) for cell in header.cells]
    names = ["id" if cell.strip() == "#" else each for cell, each in zip(header.cells, names, strict=True)]
    blocked: list[tuple[Item, str]] = []
    for line, cells in _rows(text, name, header):
        row = TableRow(names, cells)
        if missing := _missing_cell(row, backlog):
            backlog.warnings.append(f"{name}, line {line}: this row has no {missing}, so it was left out.")
            continue
        item = _item(row)
        if backlog.format == "csv":
            item.body = sections(("", item.body), ("", _other_cells(header, cells)))
        if row.is_set("priority") and not priority_of(row.text("priority")):
            backlog.warnings.append(
                f"{name}, line {line}: priority {row.text('priority')!r} counts as medium."
            )
        blocked += [(item, key) for cell in row.references("blocks") for key in re.split(r"\s*[,;]\s*", cell)]
        backlog.items.append(item)
    by_key = {item.key: item for item in backlog.items}
    for item, key in blocked:
        if key in by_key:
            by_key[key].waits_for.append(item.key)
    if backlog.has_global_keys:
        backlog.items.sort(key=lambda item: natural_order(item.key))  # an export may start with the newest
    return [backlog]


def _rows(text: str, name: str, header: Header) -> list[tuple[int, list[str]]]:
    """Each row that holds something, with the line where it starts."""
    csv.field_size_limit(MAX_TASK_BYTES)
    below_header = text.split("\n", header.line + 1)[header.line + 1 :]
    reader = csv.reader(
        io.StringIO("".join(below_header)), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    rows = []
    line = header.line + 2
    try:
        for cells in reader:
            if "".join(cells[len(header.cells) :]).strip():
                raise csv.Error("more cells than the header has")
            if "".join(cells).strip() and cells != header.cells:
                rows.append((line, cells))
            line = header.line + 2 + reader.line_num
    except csv.Error as error:
        remedy = f"Put quotes around each cell that holds {header.delimiter!r}, and double the quotes in it."
        raise TeamError(f"{name}, line {line}: {error}. {remedy}") from None
    return rows


def _missing_cell(row: TableRow, backlog: Backlog) -> str:
    """Name the cell that a row needs and lacks. A footer or a row of totals lacks one."""
    title = fold(row.text("title"))
    if not title:
        return "title"
    needs_id = backlog.has_global_keys or title in ("total", "totals")
    return "id" if needs_id and not row.text("key") else ""


def _item(row: TableRow) -> Item:
    title = row.text("title")
    files = tuple(re.findall(r"[^,;\s]+", row.text("files")))
    task = new_task(title, priority_of(row.text("priority")), files)
    body = sections(
        ("", title if task.title != title else ""),
        ("", row.text("body")),
        ("Comments", "\n\n".join(row.cells("comment"))),
    )
    return Item(
        key=row.text("key") or f"/{words_key(title)}",
        task=task,
        body=body,
        state=_state(row),
        names=tuple(row.cells("issueid")),  # Jira's `Parent` holds this number, and not the key
        waits_for=row.references("waits_for"),
        parent=row.text("parent"),
        is_epic=fold(row.text("type")) == "epic",
    )


def _state(row: TableRow) -> ItemState:
    """A project names its own statuses, so the other columns count too."""
    for column in ("status", "resolution", "statuscategory"):
        if (state := state_of(row.text(column))) is not ItemState.OPEN:
            return state
    if row.is_set("resolution") or row.is_set("done"):
        return ItemState.FINISHED
    return ItemState.DROPPED if row.is_set("canceled") or row.is_set("archived") else ItemState.OPEN


def _other_cells(header: Header, cells: list[str]) -> str:
    """List the cells of the columns that we do not know, since any of them may matter to the work."""
    names = list(map(fold, header.cells))
    used = {next((name for name in choices if name in names), "") for choices in _COLUMNS.values()}
    pairs = zip(header.cells, cells, strict=False)
    others = [(name.strip(), cell.strip()) for name, cell in pairs if fold(name) not in used | {"comment"}]
    return "\n".join(f"- {name}: {cell}" for name, cell in others if cell)


def has_task_columns(header: Header) -> bool:
    names = set(map(fold, header.cells))
    return any(names.intersection(_COLUMNS[column]) for column in ("status", "priority", "waits_for"))
