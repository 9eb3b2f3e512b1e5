"""The team's Jobs: starts one or finds it again, says why its pod does not run, and deletes it."""

import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

from cmux_team.adapters.kubernetes.kubectl import Kubectl
from cmux_team.adapters.kubernetes.manifest import CONTAINER, TASK_LABEL, TEAM_LABEL, Manifest, job_manifest
from cmux_team.adapters.kubernetes.pod import Pod
from cmux_team.errors import ExecutorError, JobLost
from cmux_team.model.settings import ExecutorSettings, Settings
from cmux_team.model.times import epoch
from cmux_team.store.team import Team

POLL_SECONDS = 0.2
EVENTS_AFTER_SECONDS = 2.0  # a Job that has no pod by then has an event that says why
PATIENCE_SECONDS = 60.0  # an autoscaler or a large image can take this long
REPORT_SECONDS = 20.0  # a node first ends a pod, and says why some seconds later
CLEAN_UP_SECONDS = 10.0
_STARTING = ("ContainerCreating", "PodInitializing", "")

TASK_ID = "doctor"
DEADLINE_SECONDS = 600


class OutOfMemory(ExecutorError):
    """The container went over its own limit, which is the command's fault."""


class StillWaiting(ExecutorError):
    """The pod may yet start, so its Job stays."""


class _State(NamedTuple):
    job: Manifest | None
    pod: Manifest | None


class Cluster:
    def __init__(self, team: Team, settings: ExecutorSettings) -> None:
        self.settings, self.kubectl = settings, Kubectl(team, settings)
        self._selector = f"{TEAM_LABEL}={team.key}"
        self._listing: list[Manifest] = []
        self._listed_at = -1.0
        self._listing_lock = anyio.Lock()

    async def start(self, manifest: Manifest) -> Pod:
        """Start a Job, and return once its pod runs. A living Job of that name is used as it is."""
        name = manifest["metadata"]["name"]
        job, pod = await self._look_at(name)
        if job and (_has_ended(job) or (pod and _why_it_ended(pod))):
            await self.delete(name)
            job = None
        if not job:
            await self.kubectl(
                "create", "--validate=strict", "-f", "-", stdin=json.dumps(manifest, default=str).encode()
            )
        try:
            while not (pod and job and _is_running(pod)):
                job, pod = state = await self._look_at(name)
                await self._raise_if_stuck(name, state)
                await anyio.sleep(0 if pod and _is_running(pod) else POLL_SECONDS)
        except ExecutorError as error:
            if not isinstance(error, StillWaiting):
                await self.delete(name)
            raise
        return Pod(self.kubectl, pod["metadata"]["name"])

    async def explain(self, failed: Pod, error: ExecutorError) -> ExecutorError:
        """After a failed call to a pod: what has become of it. If it is lost, its Job is deleted."""
        deadline = time.monotonic() + REPORT_SECONDS
        while (pod := (await self._look_at(failed.job_name)).pod) and not _why_it_ended(pod):
            if _has_condition(pod, "Ready", "False") and (warning := await self._latest_warning(pod)):
                error = ExecutorError(f"Its pod does not answer: {warning}")
            if time.monotonic() > deadline:
                return error
            await anyio.sleep(1)
        await self.delete(failed.job_name)
        return (pod and _why_it_ended(pod)) or JobLost("Its pod was deleted, or its node was lost.")

    async def delete(self, name: str) -> None:
        await self._delete(name)

    async def delete_all(self, task_id: str = "") -> None:
        """Delete the Jobs of one task, or of the team."""
        await self._delete(f"--selector={self._selector}{f',{TASK_LABEL}={task_id}' if task_id else ''}")

    async def _delete(self, which: str) -> None:
        """Delete Jobs, even for a cancelled caller. If that fails, their deadlines remove them."""
        with anyio.CancelScope(shield=True), suppress(ExecutorError):
            await self.kubectl(
                "delete", "jobs", which, "--ignore-not-found", "--wait=false", seconds=CLEAN_UP_SECONDS
            )

    async def _look_at(self, name: str) -> _State:
        """Read a pod's state. All who ask at the same time share one listing."""
        asked_at = time.monotonic()
        async with self._listing_lock:
            if self._listed_at < asked_at:
                began = time.monotonic()
                printed = await self.kubectl(
                    "get", "jobs,pods", f"--selector={self._selector}", "--output=json"
                )
                self._listing, self._listed_at = json.loads(printed)["items"], began
        job = next(
            (item for item in self._listing if item["kind"] == "Job" and item["metadata"]["name"] == name),
            None,
        )
        # By uid: the pod of an earlier Job with this name may not be gone yet.
        pods = (item for item in self._listing if job and job["metadata"]["uid"] in _owners(item))
        return _State(job, next(pods, None))

    async def _raise_if_stuck(self, name: str, state: _State) -> None:
        job, pod = state
        if not job or (_has_ended(job) and not pod):
            raise JobLost("Its Job was deleted, or has lost its pod.")
        age = time.time() - epoch(job["metadata"]["creationTimestamp"])
        if not pod:
            if age > EVENTS_AFTER_SECONDS and (warning := await self._latest_warning(job)):
                raise ExecutorError(f"Its pod cannot be created: {warning.replace(name, '...')}")
        elif lost := _why_it_ended(pod):
            raise JobLost(str(lost))
        elif (waiting := _container_state(pod).get("waiting", {})).get("reason", "") not in _STARTING:
            raise ExecutorError(f"Its pod cannot start: {_reason(waiting)}")
        if age > PATIENCE_SECONDS and not (pod and _is_running(pod)):
            warning = await self._latest_warning(pod or job)
            raise StillWaiting(f"Its pod has not started yet. {warning}".strip())

    async def _latest_warning(self, item: Manifest) -> str:
        selector = f"--field-selector=involvedObject.uid={item['metadata']['uid']},type=Warning"
        events = json.loads(await self.kubectl("get", "events", selector, "--output=json"))["items"]
        return _reason(events[-1]) if events else ""


def _owners(item: Manifest) -> list[str]:
    return [owner["uid"] for owner in item["metadata"].get("ownerReferences", ())]


def _conditions(item: Manifest) -> dict[str, Manifest]:
    return {each["type"]: each for each in item.get("status", {}).get("conditions", ())}


def _has_condition(item: Manifest, kind: str, status: str) -> bool:
    return _conditions(item).get(kind, {}).get("status") == status


def _has_ended(job: Manifest) -> bool:
    return bool(_conditions(job).keys() & {"Complete", "Failed", "FailureTarget"})


def _container_state(pod: Manifest) -> dict[str, Any]:
    statuses = pod["status"].get("containerStatuses", ())
    return next((each["state"] for each in statuses if each["name"] == CONTAINER), {})


def _is_running(pod: Manifest) -> bool:
    return "running" in _container_state(pod)


def _why_it_ended(pod: Manifest) -> ExecutorError | None:
    status, ending = pod["status"], _container_state(pod).get("terminated")
    if _has_condition(pod, "DisruptionTarget", "True"):
        return JobLost(f"Its pod was evicted: {_reason(_conditions(pod)['DisruptionTarget'])}")
    if "deletionTimestamp" in pod["metadata"]:
        return JobLost("Its pod was deleted.")
    if ending and ending.get("reason") == "OOMKilled" and not status.get("reason"):
        return OutOfMemory("used more memory than its pod may (OOMKilled)")
    if ending or status.get("phase") in ("Failed", "Succeeded", "Unknown"):
        return JobLost(f"Its pod has ended: {_reason(status) or _reason(ending or {})}")
    return None


def _reason(status: Manifest) -> str:
    """Why the pod does not run, in Kubernetes' own words."""
    return ": ".join(filter(None, (status.get("reason"), status.get("message")))).strip()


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
