"""Finds the backlogs in a file or a folder and picks the reader for each. It reads task files itself."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cmux_team.backlog import outline, records, tables
from cmux_team.backlog.item import (
    FOLDER_FORMATS,
    SPEC_FORMATS,
    Backlog,
    Item,
    ItemState,
    files_in,
    natural_order,
    new_task,
    priority_of,
    state_of,
)
from cmux_team.errors import TeamError
from cmux_team.model.task import MAX_BACKLOG_BYTES, MAX_TASK_BYTES
from cmux_team.model.text import did_you_mean
from cmux_team.store.files import read_regular_file, read_text
from cmux_team.store.front_matter import Fields
from cmux_team.store.task_files import MARKDOWN, SYNONYMS, id_in_name, is_task_file

MAX_FILES_SEARCHED = 200_000
FORMATS = (*outline.FORMATS, *records.FORMATS, *tables.FORMATS, *FOLDER_FORMATS)

_BACKLOG_FILE = re.compile(
    r".*/(?:(?:tasks|to-?do|backlog)\.(?:md|markdown|txt)|todo|prd\.json|issues\.jsonl"
    r"|(?:tasks|\.taskmaster)/tasks\.json)",
    re.IGNORECASE,
)
_BACKLOG_MD_NAME = re.compile(r"([A-Za-z]+-\d[\d.]*) - (.*)")
_FINISHED_FOLDERS = {"archive", "archived", "completed", "done", "drafts"}
_OTHER_PEOPLES_FOLDERS = {"node_modules", "vendor", "venv", "site-packages", "third_party"}
_HIDDEN_BACKLOG_FOLDERS = {".kiro", ".taskmaster", ".beads", ".backlog"}
_NOT_TASKS = re.compile(r"(?:readme|license|licence|changelog|contributing|agents|claude)\b", re.IGNORECASE)
_TASK_FRONT_MATTER = re.compile(r"\s*---\s*\n(?:(?!---).*\n)*?(?:id|status|priority|depend\w+):", re.I)


def format_named(name: str) -> str:
    """`Spec-Kit` gives `speckit`. `markdown` leaves the choice among the Markdown formats open."""
    folded = re.sub(r"[\W_]", "", name.lower())
    if folded not in (*FORMATS, "markdown", ""):
        raise TeamError(f"There is no format {name!r}.{did_you_mean(folded, FORMATS)}")
    return folded


def read_path(path: Path, format_name: str = "") -> list[Backlog]:
    try:
        if path.is_dir():
            return _read_folder(path, format_name)
        return _read_file(path, format_name)
    except OSError as error:
        raise TeamError(f"{error.filename} cannot be read: {error.strerror}. Check the path.") from None


def without_repeats(backlogs: list[Backlog]) -> list[Backlog]:
    """Joins what was read twice, the files of one folder, and the pages of one tracker's export."""
    joined: dict[object, Backlog] = {}
    for backlog in backlogs:
        place = backlog.format if backlog.has_global_keys else (backlog.path, backlog.scope)
        first = joined.setdefault(place, backlog)
        if first is not backlog:
            keys = {item.key for item in first.items}
            first.items += [item for item in backlog.items if item.key not in keys]
            first.warnings += backlog.warnings
    return list(joined.values())


def _read_file(path: Path, format_name: str) -> list[Backlog]:
    if path.exists() and not path.is_file():
        raise TeamError(f"{path} is not a regular file. To read a pipe, use `cmux-team import -`.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise TeamError(f"{path} is a spreadsheet. Save it as CSV (UTF-8), and import that.")
    text = read_text(path, MAX_BACKLOG_BYTES)
    is_one_task = _TASK_FRONT_MATTER.match(text) and not _BACKLOG_FILE.fullmatch(str(path))
    if format_name in FOLDER_FORMATS or (is_one_task and not format_name):
        return [_read_task_files([path], path.parent)]
    return read_backlog(text, path, format_name)


def read_backlog(text: str, path: Path | None, format_name: str = "") -> list[Backlog]:
    name = str(path or "The input")
    if "\0" in text:
        raise TeamError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if format_name in FOLDER_FORMATS:
        raise TeamError(f"The format {format_name} is one of files. Give their folder, and not `-`.")
    format_name = format_name or _data_format(text, name, path)
    if format_name in records.FORMATS:
        return records.read_json(text, name, path, format_name)
    if format_name in tables.FORMATS:
        return tables.read_table(text, name, path)
    return [outline.read_outline(text, name, path, format_name.removeprefix("markdown"))]


def _data_format(text: str, name: str, path: Path | None) -> str:
    """The format of a JSON or CSV file, or nothing for other text."""
    suffix = path.suffix.lower() if path else ""
    if suffix in MARKDOWN:
        return ""
    if suffix in (".json", ".jsonl") or re.match(r"\s*(?:\[\s*)?\{", text):
        return records.detect(text, name)
    header = tables.find_header(text)
    has_columns = header is not None and len(header.cells) > 1 and header.delimiter != "|"
    return "csv" if suffix in (".csv", ".tsv") or has_columns else ""


def _read_folder(folder: Path, format_name: str) -> list[Backlog]:
    """The backlog files in it, if it has any. Otherwise each text file is a task."""
    files = _list_files(folder)
    texts = [path for path in files if path.suffix.lower() in (*MARKDOWN, ".txt")]
    texts = [path for path in texts if not _NOT_TASKS.match(path.name)]
    backlog_md = [path for path in texts if _is_backlog_md_folder(path.parent)]
    backlog_files = [path for path in files if _is_backlog_file(path, folder)]
    if format_name in FOLDER_FORMATS:
        return _read_by_folder(backlog_md or texts)
    if backlog_files or backlog_md:
        backlogs = [backlog for path in backlog_files for backlog in _read_file(path, format_name)]
        backlogs += _read_by_folder(backlog_md)
        read = {*backlog_files, *backlog_md}
        unread = [path.name for path in texts if path.parent == folder and path not in read]
        if unread and backlogs[0].format not in SPEC_FORMATS:
            remedy = "To make each file one task, add `--format folder`."
            backlogs[0].warnings.append(f"Not read in {folder}: {', '.join(unread)}. {remedy}")
        return backlogs
    if not texts or (folder / ".git").exists():
        raise TeamError(f"No backlog was found in {folder}. Name the file, or the folder of task files.")
    return _read_by_folder(texts)


def _read_by_folder(paths: list[Path]) -> list[Backlog]:
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        by_folder.setdefault(path.parent, []).append(path)
    return [_read_task_files(files, folder) for folder, files in by_folder.items()]


def _read_task_files(paths: Sequence[Path], folder: Path) -> Backlog:
    """Read a folder where each file is one task: Backlog.md's, another team's, or plain notes."""
    is_backlog_md = any(_BACKLOG_MD_NAME.match(path.stem) for path in paths)
    return Backlog(
        "backlogmd" if is_backlog_md else "folder", folder, [_task_file_item(path) for path in paths]
    )


def _task_file_item(path: Path) -> Item:
    if not read_text(path, MAX_TASK_BYTES).strip():
        return Item(path.name, new_task(path.stem), state=ItemState.EMPTY)
    fields = Fields(path, read_regular_file(path, MAX_TASK_BYTES), SYNONYMS)
    named = _BACKLOG_MD_NAME.match(path.stem)
    item_id = fields.text("id") or (named[1] if named else "")
    title = fields.text("title") or (named[2].replace("-", " ") if named else fields.heading() or path.stem)
    body = re.sub(r"^<!-- [A-Z_:]+:(?:BEGIN|END) -->\n?", "", fields.body, flags=re.MULTILINE).strip()
    files = fields.paths("files") or fields.paths("modified_files") or files_in(body)
    task = replace(
        new_task(title, priority_of(fields.text("priority")), files),
        accept=fields.command("accept"),
        read_only=fields.flag("read_only"),
        exclusive=fields.flag("exclusive"),
        run_after_all=fields.flag("run_after_all"),
    )
    return Item(
        key=item_id or path.name,
        task=task,
        body=body,
        state=state_of(fields.text("status")),
        names=(path.name, path.stem, id_in_name(path.name)),
        waits_for=[each for each in fields.items("depends_on") if each.lower() != "none"],
        parent=fields.text("parent_task_id"),
    )


def _is_backlog_md_folder(folder: Path) -> bool:
    return folder.name == "tasks" and folder.parent.name in ("backlog", ".backlog")


def _is_backlog_file(path: Path, top: Path) -> bool:
    """A CSV file in a project is usually data. One at the top that has a title and a status is a backlog."""
    if path.suffix.lower() not in (".csv", ".tsv") or path.parent != top:
        return bool(_BACKLOG_FILE.fullmatch(str(path))) and not _is_backlog_md_folder(path.parent)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = tables.find_header(file.read(65_536))
    return header is not None and tables.has_task_columns(header)


def _list_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(filter(_is_searched, folders), key=natural_order)
        found += [Path(parent, name) for name in sorted(filter(is_task_file, names), key=natural_order)]
        if len(found) > MAX_FILES_SEARCHED:
            raise TeamError(f"{folder} holds over {MAX_FILES_SEARCHED:,} files. Name the backlog itself.")
    return [path for path in found if path.is_file()]


def _is_searched(name: str) -> bool:
    if name.startswith("."):
        return name in _HIDDEN_BACKLOG_FOLDERS
    return name.lower() not in _FINISHED_FOLDERS | _OTHER_PEOPLES_FOLDERS
