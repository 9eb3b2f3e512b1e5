"""Listing, searching, adding and removing artifacts."""

from collections.abc import Sequence

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.remedies import Remedy
from cmux_team.store import artifacts as store
from cmux_team.store.artifacts import TYPES, Artifact, Saved
from cmux_team.store.files import read_text
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

__all__ = ["TYPES", "Artifact"]  # also public: all that is defined here


def list_artifacts(
    team: Team, containing: str = "", *, kind: str = "", task_id: str = "", tag: str = ""
) -> list[Artifact]:
    """Those that pass every filter. The words of `containing` may be in any order and letter case."""
    artifacts = store.read_artifacts(team)
    # A clone may have a task's artifacts without the task.
    if task_id and not any(artifact.task == task_id for artifact in artifacts):
        _require_task(team, task_id)
    return [
        artifact
        for artifact in artifacts
        if kind in ("", artifact.type)
        and task_id in ("", artifact.task)
        and tag.casefold() in ("", *map(str.casefold, artifact.tags))
        and _has_words(artifact, containing)
    ]


def find_artifact(team: Team, name: str) -> Artifact:
    wanted = store.artifact_id(name)
    for artifact in store.read_artifacts(team):
        if artifact.id == wanted:
            return artifact
    raise TeamError(f"There is no artifact {wanted}.", Remedy("List them", "artifacts"))


def artifact_text(team: Team, artifact: Artifact) -> str:
    """The whole file, with its front matter."""
    return read_text(team.root / artifact.file, store.MAX_BYTES)


def add_artifact(
    team: Team,
    caller: Caller,
    *,
    kind: str,
    title: str,
    body: str,
    tags: Sequence[str] = (),
    task_id: str = "",
    role: str = "",
) -> Saved:
    """For an agent, the author is its `role`, and the task is its own unless `task_id` names another.

    An agent that is launched again saves its artifacts again, so for it the same title is the same artifact.
    """
    if task_id:
        _require_task(team, task_id)
    artifact = Artifact(id="", file="", type=kind, title=title, body=body, tags=tuple(tags))
    artifact.author = (role or caller.agent_id) if caller.agent_id else "person"
    artifact.task = task_id or caller.task_id
    return store.add_artifact(team, artifact, once=bool(caller.task_id))


def remove_artifacts(team: Team, caller: Caller, names: Sequence[str]) -> list[Artifact]:
    """Removes all of them or none. An agent may remove only those of its own task."""
    with team.lock():
        artifacts = [find_artifact(team, name) for name in dict.fromkeys(map(store.artifact_id, names))]
        for artifact in artifacts:
            if artifact.task != caller.task_id and not caller.may(Permission.MANAGE_TASKS):
                raise TeamError(f"{artifact.id} is not from your task. Name it in your output instead.")
        for artifact in artifacts:
            store.archive_artifact(team, artifact)
    return artifacts


def _require_task(team: Team, task_id: str) -> None:
    read_tasks(team)[task_id]  # raises if there is no such task


def _has_words(artifact: Artifact, words: str) -> bool:
    text = " ".join([artifact.title, *artifact.tags, artifact.body]).casefold()
    return all(word in text for word in words.casefold().split())
