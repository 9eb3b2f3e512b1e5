"""Where kubectl's settings led when the team started. The team's calls go there, or nowhere."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from cmux_team.errors import ExecutorError, ToolError
from cmux_team.store.files import file_signature, locked, read_record, write_record
from cmux_team.store.services import manager_is_running
from cmux_team.store.team import Team
from cmux_team.system import process

TIMEOUT = 30.0


class Target(Struct):
    """It holds names and no login, so a login that is renewed in mid-run is used."""

    variables: dict[str, str]  # they say where kubectl's settings are
    options: dict[str, str]  # context, cluster, user and namespace; none in a pod with no kubeconfig
    digest: str  # of what no option fixes: the cluster's address, its proxy, and kuberc's defaults


class Kubeconfig:
    """Every method blocks. An empty `context` stands for kubectl's current one."""

    def __init__(self, team: Team, context: str) -> None:
        self._team, self._context = team, context
        self._target: Target | None = None
        self._checked: list[str] = []  # the signatures of the files that were last found to lead there

    def pin(self) -> Target:
        """The target that is stored for this context. The first call stores it."""
        with locked(self._team.run / "kubectl.lock"):
            targets = read_record(_targets_file(self._team), dict[str, Target]) or {}
            if self._context not in targets:
                targets[self._context] = _current_target(self._context)
                write_record(_targets_file(self._team), targets)
        return targets[self._context]

    def target(self) -> Target:
        """Raises `ExecutorError` if its names have come to mean another place."""
        if not self._target:
            is_pinned = manager_is_running(self._team) or _targets_file(self._team).exists()
            self._target = self.pin() if is_pinned else _current_target(self._context)
        target = self._target
        signatures = [file_signature(path) for path in _files(target.variables)]
        if signatures != self._checked:
            if _digest(_view(target.variables), target.variables, target.options) != target.digest:
                raise ExecutorError(
                    "The cluster's entry in your kubeconfig, or your kuberc, has changed since the team "
                    "started, so nothing is sent. Undo that, or run `cmux-team stop` and `cmux-team start`."
                )
            self._checked = signatures
        return target


def forget_targets(team: Team) -> None:
    _targets_file(team).unlink(missing_ok=True)


def _targets_file(team: Team) -> Path:
    return team.run / "kubectl.json"


def _current_target(context: str) -> Target:
    paths = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    kuberc = os.environ.get("KUBERC", "")
    variables = {
        "KUBECONFIG": os.pathsep.join(map(os.path.abspath, paths)),
        "KUBERC": kuberc if kuberc in ("", "off") else os.path.abspath(kuberc),
    }
    config, options = _view(variables), {}
    if name := context or config.get("current-context"):
        if not (entry := _entry(config, "context", name)):
            raise ExecutorError(f"kubectl has no context {name!r}. `kubectl config get-contexts` lists them.")
        options = {"context": name, "namespace": entry.get("namespace") or "default"}
        options |= {key: entry[key] for key in ("cluster", "user") if entry.get(key)}
    return Target(variables, options, _digest(config, variables, options))


def _view(variables: dict[str, str]) -> dict[str, Any]:
    """kubectl's settings, merged, with every secret left out."""
    try:
        result = process.run(
            ["kubectl", "config", "view", "--output=json"], env=os.environ | variables, timeout=TIMEOUT
        )
    except ToolError as error:
        raise ExecutorError(f'{error} Install kubectl, or remove "executor" from team.json.') from None
    if not result.ok:
        raise ExecutorError(f"`kubectl config view` failed: {result.err.strip()}")
    return dict(json.loads(result.out))


def _entry(config: dict[str, Any], kind: str, name: str | None) -> dict[str, Any]:
    return next((each[kind] for each in config.get(f"{kind}s") or () if each["name"] == name), {})


def _digest(config: dict[str, Any], variables: dict[str, str], options: dict[str, str]) -> str:
    cluster = _entry(config, "cluster", options.get("cluster"))
    cluster.pop("extensions", None)  # minikube keeps a timestamp there
    unnamed = None if options else config.get("current-context")
    kuberc = _files(variables)[0]
    preferences = kuberc.read_bytes() if kuberc.is_file() else b""
    return sha256(json.dumps([cluster, unnamed], sort_keys=True).encode() + preferences).hexdigest()


def _files(variables: dict[str, str]) -> list[Path]:
    """kuberc, then each kubeconfig."""
    folder = Path.home() / ".kube"
    configs = (variables["KUBECONFIG"] or str(folder / "config")).split(os.pathsep)
    return [Path(variables["KUBERC"] or folder / "kuberc"), *map(Path, configs)]
