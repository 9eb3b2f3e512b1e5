"""The Markdown files in `tasks/`: which names are tasks, and how one is read and written."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.task import (
    MAX_TASK_BYTES,
    MAX_TITLE,
    Priority,
    Status,
    Task,
    TaskType,
    clean_title,
    format_id,
    is_ids,
    parse_id,
    parse_ids,
)
from cmux_team.store.files import read_regular_file
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.store.front_matter import Fields

MARKDOWN = (".md", ".markdown")
MAX_HEADER = 64 * 1024  # what `front_matter` reads
# Raise this when files are read differently, so that each is read again.
READER_VERSION = 3
ARCHIVE = "archived"

_NUMBERED = re.compile(r"[Tt]?([0-9]{1,12})(?!-\d\d-\d\d\b)[-_./ ]")  # a number, but not 2027-01-31
# A year, a date without dashes, or the first word of a title, as in `404 page.md`.
_PROBABLY_NOT_AN_ID = re.compile(r"(?:19|20)\d\d(?:[01]\d(?:[0-3]\d)?)?\D|[1-9]\d{2,} (?!- )")
# An editor's lock, swap and backup files, a merge tool's copies, and the TypeScript version's run records.
_NOT_A_TASK = re.compile(
    r"^[.#~]|~$|[._](?:BACKUP|BASE|LOCAL|REMOTE)[._]\d+\.|\.(?:bak|orig|tmp)(?:\.md)?$"
    r"|^conductor-\d{10}\.md$|^README\.md$"
)

# Other words for a key, where they have only one meaning.
SYNONYMS = {"depends_on": ("depends", "dependencies", "dependency", "deps", "blocked_by")}
# These may mean `depends_on`, or be the user's own key.
_MAYBE_DEPENDS_ON = ("after", "needs", "requires", "prerequisites", "waits_for")
# If one of these is misspelled, the task runs at the wrong time or in the wrong way.
_IMPORTANT_KEYS = (
    "priority",
    "type",
    "depends_on",
    "role",
    "agent",
    "model",
    "base_branch",
    "exclusive",
    "run_after_all",
    "read_only",
    "status",
    "accept",
)
_OVERRIDES = ("verify", "review")  # They override a setting of the team, so `false` has to be written too.
_WORDS_THAT_ARE_NO_TYPOS = ("mode", "accepted", "stats")

_PLAIN_YAML = re.compile(r"(?!(?:true|false|yes|no|on|off|null)$)[^\W\d][\w ./()-]*(?<! )", re.IGNORECASE)


class TaskFile(NamedTuple):
    task: Task
    body: str
    own_keys: dict[str, Any]  # the user's own front matter, which a rewrite keeps
    depends_on_names: tuple[str, ...] = ()  # file names and titles, which only the store can turn into ids


def list_tasks_folder(team: Team) -> tuple[set[str], list[str]]:
    """The Markdown files, and the names of everything else. The TypeScript version used `NAME/task.md`."""
    markdown, others = set(), []
    for name in os.listdir(team.tasks) if os.path.isdir(team.tasks) else ():
        if name.lower().endswith(MARKDOWN):
            markdown.add(name)
        elif os.path.isfile(f"{team.tasks}/{name}/task.md"):
            markdown.add(f"{name}/task.md")
        else:
            others.append(name)
    return markdown, others


def is_task_file(name: str) -> bool:
    return not _NOT_A_TASK.search(name)


def task_signature(path: Path | str) -> str:
    """Changes whenever the file does. It ends with the time of the last change, in nanoseconds."""
    try:
        status = os.stat(path)
    except OSError:
        return "unreadable-0"
    return signature_of(status.st_size, status.st_mtime_ns)


def signature_of(size: int, modified_ns: int) -> str:
    return f"{READER_VERSION}-{size}-{modified_ns}"


def number_in_name(name: str) -> int | None:
    match = _NUMBERED.match(name)
    return int(match[1]) if match else None


def id_in_name(name: str) -> str:
    number = number_in_name(name)
    return "" if number is None or _PROBABLY_NOT_AN_ID.match(name) else format_id(number)


def read_task_file(team: Team, name: str) -> TaskFile:
    return parse_task_file(team, name, read_task_text(team, name))


def read_task_text(team: Team, name: str) -> str:
    path = team.tasks / name
    if name != name.encode(errors="replace").decode():
        raise TeamError(f"The name of {path} is not UTF-8. Rename the file.")
    try:
        return read_regular_file(path, MAX_TASK_BYTES)
    except OSError as error:
        raise TeamError(f"{path} cannot be read: {error.strerror}. Restore it, or delete it.") from None


def parse_task_file(team: Team, name: str, text: str) -> TaskFile:
    from cmux_team.store.front_matter import Fields  # YAML is slow to import, and most commands parse nothing

    fields = Fields(team.tasks / name, text, SYNONYMS)
    own_keys = fields.other_than(Task.__struct_fields__)
    _refuse_misspelled_keys(fields, own_keys)
    dependencies = [item for item in fields.items("depends_on") if item.lower() != "none"]
    names = tuple(item for item in dependencies if not is_ids(item))
    ids = ",".join(item for item in dependencies if is_ids(item))
    task = Task(
        id=fields.read("id", parse_id, id_in_name(name)),
        title=clean_title(fields.text("title") or fields.heading() or Path(name).stem, MAX_TITLE),
        priority=fields.choice("priority", Priority.MEDIUM),
        type=fields.choice("type", TaskType.TASK),
        depends_on=fields.read("depends_on", lambda _: tuple(parse_ids(ids)), ()),
        role=fields.text("role").lower(),
        agent=fields.text("agent"),
        model=fields.text("model"),
        base_branch=fields.text("base_branch"),
        exclusive=fields.flag("exclusive"),
        run_after_all=fields.flag("run_after_all"),
        read_only=fields.flag("read_only"),
        verify=fields.optional_flag("verify"),
        review=fields.optional_flag("review"),
        created_at=fields.time("created_at") or fields.time("created"),
        created_by=fields.text("created_by"),
        status=fields.read("status", _checked_status, ""),
        issue=fields.text("issue"),
        accept=fields.command("accept"),
        source=fields.hint("source"),
        files=fields.paths("files"),
    )
    return TaskFile(task, fields.body, own_keys | fields.nested("source", "files"), names)


def _refuse_misspelled_keys(fields: "Fields", own_keys: dict[str, Any]) -> None:
    unused = [key for key in _IMPORTANT_KEYS if not fields.has(key)]
    for key, value in own_keys.items():
        if not value or key in _WORDS_THAT_ARE_NO_TYPOS:
            continue
        meant = _nearest(key, unused)
        if key.replace("-", "_") in _MAYBE_DEPENDS_ON and is_ids(fields.hint(key)):
            meant = _nearest("depends_on", unused)
        if meant:
            raise fields.error(key, f"this key is not known. Did you mean `{meant}`? If not, rename it.")


def _checked_status(text: str) -> str:
    """Refuse a misspelt status.

    Other words, such as `todo`, are the user's own and leave the task a draft.
    """
    status = text.lower()
    meant = _nearest(status, [Status.READY.value, Status.DRAFT.value])
    if meant and meant != status:
        raise TeamError(f"{text!r} is not understood. Did you mean {meant!r}?")
    return status


def _nearest(word: str, known: list[str]) -> str:
    from difflib import get_close_matches

    same_letters = [other for other in known if sorted(other) == sorted(word)]
    return next(iter(same_letters or get_close_matches(word, known, n=1, cutoff=0.8)), "")


def render_task_file(file: TaskFile) -> bytes:
    """Writes our own keys without YAML's library, whose import would be a quarter of `create-task`."""
    values = {key: getattr(file.task, key) for key in Task.__struct_fields__}
    values = {key: value for key, value in values.items() if value or (value is False and key in _OVERRIDES)}
    header = "".join(f"{key}: {_yaml(value)}\n" for key, value in values.items())
    if own_keys := {key: value for key, value in file.own_keys.items() if key not in values}:
        from cmux_team.store import front_matter

        header += front_matter.render_fields(own_keys)
    content = f"---\n{header}---\n\n{file.body}".encode(errors="replace")
    if len(content) > MAX_TASK_BYTES:
        raise TeamError(f"A task may hold up to {MAX_TASK_BYTES:,} bytes. Put the rest in .team/specs/.")
    if len(header) > MAX_HEADER:
        raise TeamError(f"A task's front matter may hold up to {MAX_HEADER // 1024} KB. Shorten it.")
    return content


def _yaml(value: bool | str | tuple[str, ...]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    if _PLAIN_YAML.fullmatch(value):
        return str(value)
    if value.isprintable() and "#" not in value:
        return "'" + value.replace("'", "''") + "'"
    quoted = msgspec.json.encode(value.encode(errors="replace").decode()).decode()
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in quoted)


def archive_task_file(team: Team, name: str) -> None:
    """Move it to `tasks/archived/`, where its text is kept and its id stays taken in every clone."""
    source = team.tasks / name.partition("/")[0]
    if name and not name.startswith(f"{ARCHIVE}/") and source.exists():
        archive_file(source)


def archive_file(source: Path) -> None:
    """Move it to `archived/` beside it, and overwrite nothing there."""
    target = source.parent / ARCHIVE / source.name
    if target.exists():
        target = target.with_stem(f"{target.stem}-{os.urandom(2).hex()}")
    target.parent.mkdir(exist_ok=True)
    source.rename(target)
