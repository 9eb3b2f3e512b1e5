"""Folders where each file is one task: Backlog.md's, another team's, or plain notes."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cmux_team.backlog.item import Backlog, Item, State, files_in, new_task, priority_of, state_of
from cmux_team.model.task import MAX_TASK_BYTES
from cmux_team.store.fields import Fields
from cmux_team.store.files import read_regular_file, read_text
from cmux_team.store.task_files import SYNONYMS, id_in_name

_BACKLOG_MD_NAME = re.compile(r"([A-Za-z]+-\d[\d.]*) - (.*)")


def read_task_files(paths: Sequence[Path], folder: Path) -> Backlog:
    is_backlog_md = any(_BACKLOG_MD_NAME.match(path.stem) for path in paths)
    return Backlog("backlogmd" if is_backlog_md else "folder", folder, [_item(path) for path in paths])


def _item(path: Path) -> Item:
    if not read_text(path, MAX_TASK_BYTES).strip():
        return Item(path.name, new_task(path.stem), state=State.EMPTY)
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
