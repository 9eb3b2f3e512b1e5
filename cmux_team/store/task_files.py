"""The Markdown files in `tasks/`."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.ids import format_id, parse_id
from cmux_team.model.task import MAX_TASK_BYTES, MAX_TITLE, Priority, Task, TaskType
from cmux_team.model.text import one_line
from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team

_NUMBERED = re.compile(r"[Tt]?([0-9]{1,12})(?!-\d\d-\d\d\b)[-_./ ]")  # a number, but not a date
# An editor's lock, swap and backup files, a merge tool's copies, and the original's run records.
_NOT_A_TASK = re.compile(
    r"^[.#~]|[._](?:BACKUP|BASE|LOCAL|REMOTE)[._]\d+\.|\.(?:bak|orig)\.md$|^conductor-\d{10}\.md$|^README\.md$"
)


class TaskFile(NamedTuple):
    task: Task
    body: str
    written: dict[str, Any]  # every key, ours or not


def list_task_files(team: Team) -> list[str]:
    """Names relative to `tasks/`. The TypeScript original gave each task a folder."""
    if not team.tasks.is_dir():
        return []
    names = []
    with os.scandir(team.tasks) as listing:
        for item in listing:
            if item.name.lower().endswith((".md", ".markdown")):
                names.append(item.name)
            elif os.path.isfile(f"{item.path}/task.md"):
                names.append(f"{item.name}/task.md")
    return names


def is_task_file(name: str) -> bool:
    return not _NOT_A_TASK.search(name)


def id_in_name(name: str) -> str:
    match = _NUMBERED.match(name)
    return format_id(int(match[1])) if match else ""


def read_task_file(team: Team, name: str) -> TaskFile:
    from cmux_team.store.fields import Fields  # YAML is slow to import, and most commands parse nothing

    try:
        fields = Fields(team.tasks / name, MAX_TASK_BYTES)
    except OSError as error:
        raise TeamError(f"{team.tasks / name} cannot be read: {error.strerror}. Restore it.") from None
    task = Task(
        id=fields.read("id", parse_id, id_in_name(name)),
        title=one_line(fields.text("title") or fields.heading() or Path(name).stem, MAX_TITLE),
        priority=fields.choice("priority", Priority.MEDIUM),
        type=fields.choice("type", TaskType.TASK),
        depends_on=fields.ids("depends_on"),
        role=fields.text("role").lower(),
        agent=fields.text("agent"),
        model=fields.text("model"),
        base_branch=fields.text("base_branch"),
        exclusive=fields.flag("exclusive"),
        run_after_all=fields.flag("run_after_all"),
        read_only=fields.flag("read_only"),
        created_at=fields.time("created_at") or fields.time("created"),
        created_by=fields.text("created_by"),
        status=fields.text("status").lower(),
        issue=fields.text("issue"),
        accept=fields.command("accept"),
    )
    return TaskFile(task, fields.body, fields.written)


def write_task_file(team: Team, name: str, file: TaskFile) -> None:
    from cmux_team.store import front_matter

    ours = {key: getattr(file.task, key) for key in Task.__struct_fields__}
    fields = {key: _plain(value) for key, value in ours.items() if value}
    fields |= {key: value for key, value in file.written.items() if key.replace("-", "_") not in ours}
    text = front_matter.render(fields, file.body).encode()
    if len(text) > MAX_TASK_BYTES:
        raise TeamError(f"A task may hold up to {MAX_TASK_BYTES:,} bytes. Put the rest in .team/specs/.")
    atomic_write(team.tasks / name, text)


def archive_task_file(team: Team, name: str) -> None:
    """Out of the backlog, in every clone, with its text kept and its id still taken."""
    source = team.tasks / name.partition("/")[0]
    if name and source.exists():
        target = team.tasks / "archived" / source.name
        target.parent.mkdir(exist_ok=True)
        source.rename(target.with_stem(f"{target.stem}-{os.urandom(2).hex()}") if target.exists() else target)


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, str) else value
