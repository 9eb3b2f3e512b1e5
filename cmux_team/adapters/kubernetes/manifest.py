"""The Job that we create. Its pod only waits: we send it files and commands through the API."""

import hashlib
import json
from typing import Any

import yaml

from cmux_team.errors import ExecutorError, TeamError
from cmux_team.model.settings import Settings
from cmux_team.store.files import read_text
from cmux_team.store.team import Team

Manifest = dict[str, Any]

TEAM_LABEL, TASK_LABEL = "cmux-team/team", "cmux-team/task"
CONTAINER = "work"
IDLE_MINUTES = 30  # a pod that nobody has used for this long ends, as when the laptop never returns
KEPT_SECONDS = 300  # a Job that has ended is then deleted by the cluster
GRACE_SECONDS = 30  # for `teardown`. A pod that owes none ends at once
# However the pod comes to its end, it first runs any `teardown` that it owes. See `Pod.owe_teardown`.
WAIT_SCRIPT = (
    "trap exit TERM; trap '[ ! -s /work/teardown ] || sh /work/teardown' EXIT; "
    "mkdir -p /work/home; : >/work/alive; "
    f"while find /work/alive -mmin -{IDLE_MINUTES} | grep -q .; do sleep 10 & wait; done"
)
_USER = 1000


def job_manifest(
    team: Team, settings: Settings, task_id: str, *, content: object, deadline: float
) -> Manifest:
    """Build the Job.

    Its name is a hash of all in it and of `content`, so a restarted manager finds it again.
    """
    labels = {"app.kubernetes.io/managed-by": "cmux-team", TEAM_LABEL: team.key, TASK_LABEL: task_id}
    pod = _pod(team, settings, task_id)
    pod["metadata"] = _merged(pod.get("metadata") or {}, {"labels": labels})
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": int(deadline),
        "ttlSecondsAfterFinished": KEPT_SECONDS,
        "template": pod,
    }
    digest = hashlib.sha256(json.dumps([spec, ascii(content)], sort_keys=True, default=str).encode())
    metadata = {"name": f"cmux-team-{task_id}-{digest.hexdigest()[:16]}", "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod(team: Team, settings: Settings, task_id: str) -> Manifest:
    """Build the pod: the user's template, over defaults that pass the `restricted` Pod Security level."""
    template = _read_template(team, settings.executor.pod_template)
    first, *sidecars = template["spec"].pop("containers", None) or [{}]
    variables = {"HOME": "/work/home", "CMUX_TEAM_TASK_ID": task_id, "CMUX_TEAM_PORT": "20000"}
    container = {
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "cmux-team-work", "mountPath": "/work"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    if settings.check_memory_mb:
        container["resources"] = {"limits": {"memory": f"{settings.check_memory_mb}Mi"}}
    ours = {"name": CONTAINER, "image": settings.executor.image, "command": ["sh", "-c", WAIT_SCRIPT]}
    defaults = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": "cmux-team-work", "emptyDir": {}}],
    }
    containers = [_merged(container, first) | ours, *sidecars]
    spec = _merged(defaults, template["spec"]) | {"restartPolicy": "Never", "containers": containers}
    return {"metadata": template.get("metadata"), "spec": spec}


def _read_template(team: Team, name: str | None) -> Manifest:
    """Read the user's Pod or PodTemplate from their checkout, and never from a task's work."""
    if not name:
        return {"spec": {}}
    try:
        document = yaml.safe_load(read_text(team.repository / name))
    except (TeamError, OSError, yaml.YAMLError, RecursionError) as error:
        raise ExecutorError(f'"executor.pod_template" cannot be read: {error}') from None
    match document:
        case {"template": {"spec": dict()} as template} | ({"spec": dict()} as template):
            containers = template["spec"].get("containers") or []
            if isinstance(containers, list) and all(isinstance(each, dict) for each in containers):
                return dict(template)
    raise ExecutorError(f"{name} is not a pod. Give it a `spec`, in which `containers` is a list.")


def _merged(first: Any, second: Any) -> Any:
    """Merge two manifests. Lists are joined, and otherwise the second wins."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else second
