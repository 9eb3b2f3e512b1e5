"""Runs each job as a Kubernetes Job, on a copy of the candidate's tree that is sent through the API."""

from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import IO

import anyio
from anyio import to_thread

from cmux_team.adapters.kubernetes.cluster import Cluster, OutOfMemory
from cmux_team.adapters.kubernetes.manifest import IDLE_MINUTES, job_manifest
from cmux_team.adapters.kubernetes.pod import (
    Pod,
    archive_for_pod,
    copies_to_send,
    copy_entries,
    read_archive,
    split_names,
)
from cmux_team.adapters.shell import MAX_REPORT_BYTES, run_steps, tidy_log
from cmux_team.adapters.workspace.checkout import PrivateCheckout, pool_folder
from cmux_team.errors import ExecutorError
from cmux_team.model.globs import from_root
from cmux_team.model.job import CommandResult, Job, JobResult, Step
from cmux_team.model.text import valid_text
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import next_log_path
from cmux_team.system.git import Git


class KubernetesExecutor:
    def __init__(self, live: LiveTeam) -> None:
        self._live, self.cluster = live, Cluster(live.team, live.settings.executor)
        self._limiter = anyio.Semaphore(self.cluster.settings.max_jobs)
        self._checkout_lock = anyio.Lock()

    async def run(self, job: Job) -> JobResult:
        live, cluster = self._live, self.cluster
        copies, content = await to_thread.run_sync(self._describe, job)
        commands = 2 + len(job.steps) * (1 + live.settings.check_retries)
        deadline = commands * live.settings.check_timeout + IDLE_MINUTES * 60
        manifest = job_manifest(live.team, live.settings, job.run.id, content=content, deadline=deadline)
        name = manifest["metadata"]["name"]
        async with self._limiter:
            asked_at = live.clock()
            try:
                result = await self._run_in(await cluster.start(manifest), job, copies, asked_at)
            except anyio.get_cancelled_exc_class():  # an abort, or a speculation that was wrong
                await cluster.delete(name)
                raise
            await cluster.delete(name)
        return result

    def _describe(self, job: Job) -> tuple[list[str], object]:
        """The `copy` files to send, and all that the result depends on."""
        team, settings = self._live.team, self._live.settings
        copies = copies_to_send(team, settings)
        signatures = [(name, file_signature(team.repository / name)) for name in copies]
        tree = Git(team.repository)("rev-parse", f"{job.commit}^{{tree}}")
        return copies, (tree, settings.setup, job.steps, signatures)

    async def _run_in(self, pod: Pod, job: Job, copies: list[str], asked_at: float) -> JobResult:
        """Run the job in this pod. If only the connection fails, the next try goes on with the same pod."""
        live, settings, numbers = self._live, self._live.settings, count()

        async def run_command(step: Step) -> CommandResult:
            return await pod.run_command(live, job.run, step, key=str(next(numbers)))

        async def set_up_and_run() -> JobResult:
            if settings.setup:
                if (setup := await run_command(Step("setup", settings.setup))).failure:
                    return JobResult((setup,))
                await pod.finish_setup()
            # The merge queue judges by this whether a check hangs, so the start of the pod counts too.
            setup_seconds = live.clock() - asked_at
            commands = await run_steps(run_command, job.steps, settings.check_retries)
            return await self._collect(pod, JobResult(commands, setup_seconds))

        try:
            if not await pod.call("has_tree"):
                await self._send_tree(pod, job, copies)
            if settings.teardown:
                await pod.owe_teardown(settings.teardown)
            result = await set_up_and_run()
            if settings.teardown:
                await self._tear_down(pod, job, settings.teardown)
            return result
        except ExecutorError as error:
            cause = await self.cluster.explain(pod, error)
            if not isinstance(cause, OutOfMemory):
                raise cause from None
        return JobResult((await to_thread.run_sync(self._out_of_memory, pod, job, cause),))

    def _out_of_memory(self, pod: Pod, job: Job, cause: OutOfMemory) -> CommandResult:
        """It is the failure of the last command, whose log shows how far that came."""
        first = job.steps[0]
        step, log = pod.last_command or (first, next_log_path(self._live.team, job.run.id, first.name))
        with log.open("a", encoding="utf-8") as file:
            file.write(f"It {cause}.\n")
        return CommandResult(step, str(cause), 0, log, tidy_log(self._live, log))

    async def _tear_down(self, pod: Pod, job: Job, command: str) -> None:
        """Run `teardown` now, so that it gets a log. Its failure leaves the job's result as it is."""
        try:
            result = await pod.run_command(self._live, job.run, Step("teardown", command), key="teardown")
            await pod.owe_teardown(None)
            failure = result.describe() if result.failure else ""
        except ExecutorError as error:  # If the pod still runs, it tries again when it is deleted.
            failure = str(error)
        if failure:
            self._live.log("teardown_failed", task=job.run.id, pod=pod.name, reason=failure)

    async def _send_tree(self, pod: Pod, job: Job, copies: list[str]) -> None:
        """Send the files from a checkout, since `git archive` drops and rewrites some by `.gitattributes`."""
        team = self._live.team
        checkout = PrivateCheckout(team, pool_folder(team, self._live.settings) / "kubernetes")

        def pack(stack: ExitStack) -> IO[bytes]:
            checkout.switch(job.run, job.commit)
            entries: dict[str, bytes | Path] = {"tree": checkout.path}
            entries |= {
                f"tree/{name}": checkout.path / name for name in checkout.git(job.run).paths("ls-files")
            }
            entries |= copy_entries(team, copies, checkout.path)
            return stack.enter_context(archive_for_pod(entries))

        with ExitStack() as stack:
            async with self._checkout_lock:
                archive = await to_thread.run_sync(pack, stack)
            await pod.call("put_tree", stdin=archive)

    async def _collect(self, pod: Pod, result: JobResult) -> JobResult:
        """Add the test reports, and any changes to tracked files."""
        report = self._live.settings.check_report
        files = read_archive(await pod.call("results", from_root((report,))[0] if report else ""))
        names, changes = files.pop(".git/rewritten", b""), files.pop(".git/patch", b"")
        oversized = next((valid_text(name) for name in files if len(files[name]) > MAX_REPORT_BYTES), "")
        result = result._replace(
            reports=() if oversized else tuple(files.values()), oversized_report=oversized
        )
        if result.failed or not names:
            return result
        atomic_write(patch := result.commands[-1].log.with_suffix(".patch"), changes, durable=False)
        return result._replace(rewritten=tuple(map(valid_text, split_names(names))), patch=patch)
