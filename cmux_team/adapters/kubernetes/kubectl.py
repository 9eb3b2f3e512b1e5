"""Runs `kubectl` against the cluster that its settings led to when the team started, and no other."""

import json
import os
import re
import subprocess
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import anyio
from anyio import to_thread
from msgspec import Struct

from cmux_team.errors import ExecutorError, ToolError
from cmux_team.model.settings import ExecutorSettings
from cmux_team.model.text import last_lines, one_line
from cmux_team.store.files import file_signature, locked, read_record, write_record
from cmux_team.store.services import manager_is_running
from cmux_team.store.team import Team
from cmux_team.system import process

TIMEOUT = 30.0

MAX_REPLY_BYTES = 512 * 1024 * 1024


class ClusterTarget(Struct):
    """Where kubectl's calls go. It holds names and no login, so a renewed login is used."""

    variables: dict[str, str]  # they say where kubectl's settings are
    options: dict[str, str]  # context, cluster, user and namespace; none in a pod with no kubeconfig
    digest: str  # of what no option fixes: the cluster's address, its proxy, and kuberc's defaults


class Kubeconfig:
    """kubectl's settings. Every method blocks, and an empty `context` stands for the current one."""

    def __init__(self, team: Team, context: str) -> None:
        self._team, self._context = team, context
        self._target: ClusterTarget | None = None
        self._checked: list[str] = []  # the signatures of the files that were last found to lead there

    def pin(self) -> ClusterTarget:
        """The target that is stored for this context. The first call stores it."""
        with locked(self._team.run / "kubectl.lock"):
            targets = read_record(_targets_file(self._team), dict[str, ClusterTarget]) or {}
            if self._context not in targets:
                targets[self._context] = _current_target(self._context)
                write_record(_targets_file(self._team), targets)
        return targets[self._context]

    def target(self) -> ClusterTarget:
        """The stored target. Raises `ExecutorError` if its names have come to mean another place."""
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


def _current_target(context: str) -> ClusterTarget:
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
    return ClusterTarget(variables, options, _digest(config, variables, options))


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
    """The files that kubectl reads: kuberc, then each kubeconfig."""
    folder = Path.home() / ".kube"
    configs = (variables["KUBECONFIG"] or str(folder / "config")).split(os.pathsep)
    return [Path(variables["KUBERC"] or folder / "kuberc"), *map(Path, configs)]


class Kubectl:
    def __init__(self, team: Team, settings: ExecutorSettings) -> None:
        self._kubeconfig = Kubeconfig(team, settings.context or "")
        self._chosen = {"namespace": settings.namespace} if settings.namespace else {}

    @property
    def argv(self) -> list[str]:
        """The command line for one call. It blocks, and raises if kubectl's settings now lead elsewhere."""
        target = self._kubeconfig.target()
        variables = (f"{name}={value}" for name, value in target.variables.items())
        options = (f"--{name}={value}" for name, value in (target.options | self._chosen).items())
        return ["env", *variables, "kubectl", *options]

    async def __call__(self, *args: str, stdin: bytes | IO[bytes] = b"", seconds: float = TIMEOUT) -> bytes:
        """Run kubectl and return its output. Any failure is an `ExecutorError`, with kubectl's own words."""
        with TemporaryFile() as source, TemporaryFile() as errors:
            if isinstance(stdin, bytes):
                source.write(stdin)
            (given := source if isinstance(stdin, bytes) else stdin).seek(0)
            try:
                with anyio.fail_after(seconds):
                    code, output = await self._run(args, given, errors)
            except TimeoutError:
                raise ExecutorError(
                    f"The cluster did not answer `kubectl {args[0]}` in {seconds:g} s."
                ) from None
            if code:
                errors.seek(0)
                said = _reason(errors.read(100_000).decode(errors="replace"))
                raise ExecutorError(f"`kubectl {args[0]}` failed: {said}")
            return output

    async def _run(self, args: tuple[str, ...], stdin: IO[bytes], stderr: IO[bytes]) -> tuple[int, bytes]:
        argv = await to_thread.run_sync(lambda: self.argv)
        process = await anyio.open_process([*argv, *args], stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        output = bytearray()
        async with process:
            assert process.stdout
            async for chunk in process.stdout:
                output += chunk
                if len(output) > MAX_REPLY_BYTES:
                    process.kill()
                    raise ExecutorError(f"A pod sent over {MAX_REPLY_BYTES // 2**20} MB at once.")
            return await process.wait(), bytes(output)


def _reason(errors: str) -> str:
    """Why kubectl failed: its last lines, without the noise around them."""
    said = last_lines(re.sub(r"\?command=[^\s\"]*", "", errors), 3)  # the URL of `exec` holds all of pod.sh
    # Lines such as `E1229 04:10:07 memcache.go` are its log, and differ each time.
    lines = [line for line in said.splitlines() if not line[1:5].isdecimal()] or [said]
    return one_line(" ".join(dict.fromkeys(lines)), 600)
