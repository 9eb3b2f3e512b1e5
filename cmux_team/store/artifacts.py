"""`artifacts/Axxx-slug.md`: knowledge that is worth keeping after its task has ended."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.task import parse_id
from cmux_team.model.text import did_you_mean, one_line, slug, valid_text
from cmux_team.model.times import epoch, timestamp
from cmux_team.store import front_matter
from cmux_team.store.files import atomic_write, read_regular_file
from cmux_team.store.front_matter import Fields
from cmux_team.store.task_files import archive_file, is_task_file
from cmux_team.store.team import Team

TYPES = ("research", "decision", "session", "spec", "report")
MAX_BYTES = 5 * 1024 * 1024


class Artifact(Struct):
    id: str
    file: str
    type: str = ""
    title: str = ""
    created: str = ""
    author: str = ""
    task: str = ""
    tags: tuple[str, ...] = ()
    body: str = ""
    problems: list[str] = []


class Saved(NamedTuple):
    artifact: Artifact
    is_new: bool


def artifact_id(text: str) -> str:
    if match := re.fullmatch(r"[Aa]?([0-9]{1,9})", text.strip()):
        return f"A{int(match[1]):03d}"
    raise TeamError(f"{text!r} is not an artifact id. Write it as A001.")


def read_artifacts(team: Team) -> list[Artifact]:
    """Every artifact, including those with problems."""
    paths = sorted(path for path in team.artifacts.glob("*.[mM][dD]") if is_task_file(path.name))
    artifacts = [_read(path) for path in paths]
    first: dict[str, Artifact] = {}
    for artifact in artifacts:
        if artifact.id and (other := first.setdefault(artifact.id, artifact)) is not artifact:
            artifact.problems.append(
                f"{artifact.file} has id {artifact.id}, as {other.file} has. Renumber it."
            )
    return artifacts


def add_artifact(team: Team, artifact: Artifact, *, once: bool = False) -> Saved:
    """Save an artifact. Front matter in its text fills in what it lacks, and the other keys there are kept.

    With `once`, the artifact that its task has saved under this title is brought up to date instead.
    """
    if len(artifact.body.encode()) > MAX_BYTES:
        raise TeamError(f"An artifact may hold up to {MAX_BYTES:,} bytes. Split it.")
    own_keys = _take_front_matter(artifact)
    if not (artifact.title and artifact.body.strip()):
        raise TeamError("An artifact needs a title and some text. Give a file, or text on standard input.")
    if artifact.type not in TYPES:
        raise TeamError(f"An artifact needs a --type.{did_you_mean(artifact.type, TYPES)}")
    with team.lock():
        if earlier := _saved_before(team, artifact) if once else None:
            artifact.id, artifact.file, artifact.created = earlier.id, earlier.file, earlier.created
        else:
            artifact.id, artifact.created = _next_id(team), timestamp()
            artifact.file = f".team/artifacts/{artifact.id}-{slug(artifact.title, 'artifact')}.md"
        fields = {key: getattr(artifact, key) for key in ("id", "type", "title", "created", "author", "task")}
        fields = {key: value for key, value in (fields | {"tags": list(artifact.tags)}).items() if value}
        fields |= {key: value for key, value in own_keys.items() if key not in fields}
        atomic_write(team.root / artifact.file, front_matter.render(fields, artifact.body))
    return Saved(artifact, is_new=earlier is None)


def archive_artifact(team: Team, artifact: Artifact) -> None:
    """Move it to `artifacts/archived/`, where its text is kept and its id stays taken."""
    archive_file(team.root / artifact.file)


def _take_front_matter(artifact: Artifact) -> dict[str, Any]:
    """Move the front matter out of its body. What cannot be read as such is text, like a rule at the top."""
    fields: dict[str, Any] = {}
    with suppress(TeamError):
        fields, artifact.body = front_matter.parse(artifact.body, "the artifact")
    artifact.title = one_line(artifact.title or str(fields.get("title", "")))
    artifact.type = artifact.type or str(fields.get("type", "")).lower()
    written = fields.get("tags", "")
    tags = map(str, written) if isinstance(written, list) else str(written).split(",")
    artifact.tags = tuple(dict.fromkeys(filter(None, map(str.strip, [*artifact.tags, *tags]))))
    return fields


def _saved_before(team: Team, new: Artifact) -> Artifact | None:
    """The artifact that this one replaces. Another agent's other text under the same title is not it."""
    for old in read_artifacts(team):
        is_same = old.author == new.author or old.body.split() == new.body.split()
        if is_same and (old.task, old.title.casefold()) == (new.task, new.title.casefold()):
            return old
    return None


def _next_id(team: Team) -> str:
    paths = [*team.artifacts.glob("*"), *team.artifacts.glob("archived/*")]
    numbers = (int(text[1:]) for text in map(_id_in_name, paths) if text)
    return artifact_id(str(max(numbers, default=0) + 1))


def _id_in_name(path: Path) -> str:
    match = re.match(r"[Aa][0-9]{1,9}", path.name)
    return artifact_id(match[0]) if match else ""


def _read(path: Path) -> Artifact:
    artifact = Artifact(id="", file=f".team/artifacts/{valid_text(path.name)}")
    try:
        fields = Fields(path, read_regular_file(path, MAX_BYTES))
        artifact.body, artifact.title = fields.body, fields.text("title")
        artifact.id = fields.read("id", artifact_id, "")
        artifact.type, artifact.author = fields.text("type").lower(), fields.text("author")
        artifact.created = fields.time("created") or fields.time("date")
        artifact.task, artifact.tags = _task(fields.text("task")), fields.words("tags")
        artifact.problems = [f"{artifact.file}: {problem}" for problem in _problems(artifact)]
    except (TeamError, OSError) as error:
        artifact.problems = [valid_text(str(error))]
    artifact.id, artifact.title = artifact.id or _id_in_name(path), artifact.title or valid_text(path.stem)
    return artifact


def _task(text: str) -> str:
    try:
        return parse_id(text)
    except TeamError:
        return text


def _problems(artifact: Artifact) -> list[str]:
    required = ("id", "type", "title", "created", "author")
    problems = [
        f"`{key}` is missing. Add it to the front matter." for key in required if not getattr(artifact, key)
    ]
    if artifact.type and artifact.type not in TYPES:
        problems.append(f"{artifact.type!r} is not a type.{did_you_mean(artifact.type, TYPES)}")
    if artifact.created and not epoch(artifact.created):
        problems.append(f"`created`: {artifact.created!r} is not one clear date. Write it as 2026-01-31.")
    return problems
