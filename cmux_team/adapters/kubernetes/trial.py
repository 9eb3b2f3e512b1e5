"""For `doctor`: tries the access to the cluster, and the image, with one tiny Job."""

from cmux_team.adapters.kubernetes.cluster import Cluster
from cmux_team.adapters.kubernetes.manifest import job_manifest
from cmux_team.errors import ExecutorError
from cmux_team.model.settings import Settings
from cmux_team.store.team import Team

TASK_ID = "doctor"
DEADLINE_SECONDS = 600


async def try_cluster(team: Team, settings: Settings) -> None:
    """Try the cluster with one tiny Job, for `doctor`. Raises `ExecutorError` with the first fault."""
    cluster = Cluster(team, settings.executor)
    manifest = job_manifest(team, settings, TASK_ID, content=None, deadline=DEADLINE_SECONDS)
    needed = ["tar", "gzip", "git", *(["python3"] if settings.executor.agents else [])]
    await cluster.kubectl("get", "events", "--field-selector=involvedObject.name=none")
    await cluster.kubectl(
        "delete", "jobs", manifest["metadata"]["name"], "--ignore-not-found", "--wait=false"
    )
    try:
        missing = (await (await cluster.start(manifest)).call("missing", *needed)).decode().split()
    finally:
        await cluster.delete_all(TASK_ID)
    if missing:
        raise ExecutorError(
            f"The image {settings.executor.image} lacks {' and '.join(missing)}. Add that to it."
        )
