"""`artifacts/Axxx-slug.md`: knowledge that is worth keeping after its task has ended."""

import re
from pathlib import Path

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_id
from cmux_team.model.text import did_you_mean, one_line, slug
from cmux_team.model.times import epoch, timestamp
from cmux_team.store import front_matter
from cmux_team.store.fields import Fields
from cmux_team.store.files import atomic_write
from cmux_team.store.task_files import is_task_file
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


def add_artifact(team: Team, artifact: Artifact) -> Artifact:
    if len(artifact.body.encode()) > MAX_BYTES:
        raise TeamError(f"An artifact may hold up to {MAX_BYTES:,} bytes. Split it.")
    if not (artifact.title.strip() and artifact.body.strip()):
        raise TeamError("An artifact needs a title and some text. Give a file, or text on standard input.")
    with team.lock():
        taken = filter(None, (_id_in_name(path) for path in team.artifacts.glob("*")))
        artifact.id = artifact_id(str(max((int(text[1:]) for text in taken), default=0) + 1))
        artifact.title, artifact.created = one_line(artifact.title), timestamp()
        path = team.artifacts / f"{artifact.id}-{slug(artifact.title, 'artifact')}.md"
        artifact.file = f".team/artifacts/{path.name}"
        fields = {key: getattr(artifact, key) for key in ("id", "type", "title", "created", "author", "task")}
        fields = {key: value for key, value in (fields | {"tags": list(artifact.tags)}).items() if value}
        atomic_write(path, front_matter.render(fields, artifact.body))
    return artifact


def _id_in_name(path: Path) -> str:
    match = re.match(r"[Aa][0-9]{1,9}", path.name)
    return artifact_id(match[0]) if match else ""


def _read(path: Path) -> Artifact:
    artifact = Artifact(id="", file=f".team/artifacts/{path.name}")
    try:
        fields = Fields(path, MAX_BYTES)
        artifact.body, artifact.title = fields.body, fields.text("title")
        artifact.id = fields.read("id", artifact_id, "")
        artifact.type, artifact.author = fields.text("type").lower(), fields.text("author")
        artifact.created = fields.time("created") or fields.time("date")
        artifact.task, artifact.tags = _task(fields.text("task")), fields.words("tags")
        artifact.problems = [f"{artifact.file}: {problem}" for problem in _problems(artifact)]
    except (TeamError, OSError) as error:
        artifact.problems = [str(error)]
    artifact.id, artifact.title = artifact.id or _id_in_name(path), artifact.title or path.stem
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
