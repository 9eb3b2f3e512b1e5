"""Listing, searching and adding artifacts."""

from collections.abc import Sequence

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.text import one_line
from cmux_team.store import artifacts as store
from cmux_team.store.artifacts import TYPES, Artifact
from cmux_team.store.files import read_text
from cmux_team.store.team import Team

__all__ = ["TYPES", "Artifact", "add_artifact", "artifact_text", "find_artifact", "list_artifacts"]


def list_artifacts(team: Team, containing: str = "") -> list[Artifact]:
    """Every artifact, or those with this text in their title, tags or body, in any letter case."""
    artifacts = store.read_artifacts(team)
    if query := one_line(containing).casefold():
        return [artifact for artifact in artifacts if query in _searchable_text(artifact)]
    return artifacts


def find_artifact(team: Team, name: str) -> Artifact:
    wanted = store.artifact_id(name)
    for artifact in store.read_artifacts(team):
        if artifact.id == wanted:
            return artifact
    raise TeamError(f"There is no artifact {wanted}. `cmux-team artifacts` lists them.")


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
) -> Artifact:
    """For an agent, the author is its `role`, and the task is its own unless `task_id` names another."""
    artifact = Artifact(id="", file="", type=kind, title=title, body=body, tags=tuple(tags))
    artifact.author = (role or caller.agent_id) if caller.agent_id else "person"
    artifact.task = task_id or caller.task_id
    return store.add_artifact(team, artifact)


def _searchable_text(artifact: Artifact) -> str:
    return one_line(" ".join([artifact.title, *artifact.tags, artifact.body])).casefold()
