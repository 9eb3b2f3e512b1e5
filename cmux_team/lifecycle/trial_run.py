"""Does what a task needs, without a task: makes a worktree, and tries the sandbox, `setup` and `check`."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from cmux_team.adapters.agents.launch import confined_failure
from cmux_team.adapters.agents.registry import confined_profiles
from cmux_team.adapters.agents.session import Panes
from cmux_team.adapters.environment import has_reftable, install_command, process_tag
from cmux_team.adapters.workspace.worktree import delete
from cmux_team.analysis.tests.counts import count_tests
from cmux_team.daemon.wiring import real_ports
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.ports import Ports
from cmux_team.engine.prover import NO_TASK, Prover, describe_part, run_without_task
from cmux_team.errors import RETRYABLE_ERRORS, TeamError
from cmux_team.lifecycle.prerequisites import Diagnostic, warning
from cmux_team.model.job import WRONG_PLACE, CheckoutFault, Job, JobResult, RunningCommand, Step
from cmux_team.model.run import BRANCH_PREFIX, OTHER_BRANCH_PREFIX, Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines, list_some, one_line
from cmux_team.model.times import format_duration
from cmux_team.store.files import atomic_write, locked, read_or_none
from cmux_team.store.live import LiveTeam
from cmux_team.store.log import read_tail
from cmux_team.store.runs import run_folder, running_command_path, worktrees_folder
from cmux_team.store.services import ManagerRecord
from cmux_team.store.settings import accepted_text
from cmux_team.store.team import Team
from cmux_team.system import process_tree
from cmux_team.system.git import Git

POLL_SECONDS = 0.1
PROGRESS_SECONDS = 10.0
COUNTED_BYTES = 4 * 2**20  # of the end of the check's output

Progress = Callable[[str], None]


def trial_run(team: Team, settings: Settings, base: str, progress: Progress) -> list[Diagnostic]:
    written = json.loads(accepted_text(team) or "{}")
    try:
        with locked(team.run / "doctor.lock"), _trial_team(team, settings, written) as trial:
            return anyio.run(_try_base, trial, base, progress)
    except RETRYABLE_ERRORS as error:
        return [Diagnostic(False, "worktree", f"No task could start: {error}")]


def sandbox_trial_problem(team: Team, proposed: Mapping[str, object], base: str, progress: Progress) -> str:
    """For `init`: what fails under these settings only because of the sandbox. Empty if nothing does."""
    try:
        with locked(team.run / "doctor.lock"), _trial_team(team, Settings(), proposed) as trial:
            return anyio.run(_compare_setup, trial, base, progress)
    except RETRYABLE_ERRORS as error:
        return f"The sandbox could not be tried: {error}"


@contextmanager
def _trial_team(team: Team, settings: Settings, written: Mapping[str, object]) -> Iterator[Team]:
    """A team of its own in the same repository, so that a running manager's checks are left alone.

    Its logs stay until the next trial.
    """
    trial, worktrees = Team(team.folder / "run/doctor"), worktrees_folder(team, settings) / "doctor"

    def clean_up() -> None:
        process_tree.kill_tagged(process_tag(trial))
        git = Git(team.repository)
        for checkout in git.checkouts():
            if checkout.path.is_relative_to(worktrees):
                git.run("worktree", "remove", "--force", "--force", str(checkout.path))
        for prefix in (BRANCH_PREFIX, OTHER_BRANCH_PREFIX):
            git.run("update-ref", "-d", f"refs/heads/{_branch(prefix, trial)}")
        with suppress(OSError):
            delete(worktrees)

    clean_up()  # after a trial that was killed
    delete(trial.root)
    delete(trial.run)
    atomic_write(trial.settings_file, json.dumps({**written, "worktrees_dir": str(worktrees)}), mode=0o600)
    install_command(trial)
    try:
        yield trial
    finally:
        clean_up()


def _branch(prefix: str, trial: Team) -> str:
    return f"{prefix}{NO_TASK}-doctor-{trial.key}"


async def _start_task(trial: Team, base: str) -> tuple[LiveTeam, Ports, Run]:
    live = LiveTeam(trial, ManagerRecord(pid=0, tmux_socket=""))
    ports = real_ports(live, Panes(live))
    run = run_without_task(live, base)
    run.branch = await ports.repository.new_branch_name(_branch("", trial), trial.key)
    run_folder(trial, run.id).mkdir(parents=True)
    await ports.open_workspace(run).create(repair=False)
    return live, ports, run


async def _try_base(trial: Team, base: str, progress: Progress) -> list[Diagnostic]:
    live, ports, run = await _start_task(trial, base)
    found = [Diagnostic(True, "worktree", f"can be made in {Path(run.worktree).parent.parent}")]
    found += [_try_confinement(live, run, profile) for profile in confined_profiles(live.settings)]
    if live.settings.setup or live.settings.check:
        progress(f"Trying {base} in a clean checkout. `--quick` skips this.")
        found += await _try_commands(live, ports, run, progress)
    return found


def _try_confinement(live: LiveTeam, run: Run, profile: str) -> Diagnostic:
    subject = f"sandbox of {profile}"
    try:
        failure = confined_failure(live.team, live.settings, run, profile, _everyday_git(live.team))
    except TeamError as error:
        return warning(subject, f"It was not tried. {error}")
    key = 'turn "sandbox" off' if live.settings.sandbox else 'set "permissions" to "ask"'
    if failure:
        return Diagnostic(False, subject, f"{failure}\nFix that, or {key} in .team/team.json.")
    return Diagnostic(True, subject, "a git command ran in it, in a worktree of this repository")


def _everyday_git(team: Team) -> str:
    """It writes what an agent's work has to: the worktree, the index, an object and the branch."""
    staging = "echo trial >cmux-team-trial && git add --force cmux-team-trial"
    return staging if has_reftable(team.repository) else f"{staging} && git update-ref HEAD HEAD"


async def _compare_setup(trial: Team, base: str, progress: Progress) -> str:
    live, ports, run = await _start_task(trial, base)
    settings = live.settings
    try_inside = partial(confined_failure, trial, settings, run, settings.agent)
    if (problem := try_inside(_everyday_git(trial))) or not settings.setup:
        return problem
    progress(f"Trying `{settings.setup}` in the agent's sandbox...")
    if not (failure := try_inside(settings.setup)):
        return ""
    progress("That failed. Trying it outside the sandbox...")
    job = Job(run, await ports.repository.base_sha(run), (Step("check", "true"),))
    if (await ports.executor.run(job)).failed:
        progress("It fails there too, so the sandbox is not the cause. `cmux-team doctor` shows why.")
        return ""
    return f"`setup` works only outside the agent's sandbox. Inside, {failure}"


async def _try_commands(live: LiveTeam, ports: Ports, run: Run, progress: Progress) -> list[Diagnostic]:
    settings = live.settings
    job = Job(
        run, await ports.repository.base_sha(run), (Step("check", settings.check or "true"),), find_cause=True
    )
    async with anyio.create_task_group() as group:
        group.start_soon(_show_progress, live, progress)
        try:
            result = await ports.executor.run(job)
            found = list(_diagnose(settings, run.base, result))
            if settings.needs_proof and not result.failed:
                found += await _try_parts(live, ports, job)
        except RETRYABLE_ERRORS as error:
            found = [Diagnostic(False, "check", f"It could not be run: {error}")]
        group.cancel_scope.cancel()
    return found


async def _try_parts(live: LiveTeam, ports: Ports, job: Job) -> list[Diagnostic]:
    """Whether the check can fail. If it notices no part at all, no change to source could land by itself."""
    prover = Prover(live, CheckRunner(live, ports.executor, ports.repository), ports.repository)
    parts = await prover.try_parts(job.run, job.commit)
    if problem := prover.describe_untested():
        return [warning("proof", problem) if any(parts.values()) else Diagnostic(False, "proof", problem)]
    places = list_some([describe_part(part) for part in parts])
    return [Diagnostic(True, "proof", f"the check fails when {places} cannot be loaded")] if parts else []


async def _show_progress(live: LiveTeam, progress: Progress) -> None:
    """Each command as it starts, and from time to time its last line."""
    shown, started_at, next_line_at = None, 0.0, 0.0
    while True:
        command = read_or_none(running_command_path(live.team, NO_TASK), RunningCommand)
        now = live.clock()
        if command and command != shown:
            shown, started_at, next_line_at = command, now, now + PROGRESS_SECONDS
            progress(f"Running `{command.name}`...")
        elif command and now >= next_line_at:
            next_line_at = now + PROGRESS_SECONDS
            last_line = last_lines(read_tail(live.team.root / command.log, 2000), 1)
            progress(f"  {format_duration(now - started_at)}  {one_line(last_line, 100)}")
        await anyio.sleep(POLL_SECONDS)


def _diagnose(settings: Settings, base: str, result: JobResult) -> Iterator[Diagnostic]:
    failed = result.failed
    if settings.setup and not (failed and failed.step.name == "setup"):
        yield Diagnostic(True, "setup", f"`{settings.setup}` passed")
    if failed:
        lines = (
            f"`{failed.step.command}` {failed.failure} in a clean checkout of {base}.",
            last_lines(failed.output, 8, 1000),
            WRONG_PLACE if result.checkout_fault is CheckoutFault.PLACE else "",
            f'Fix it, or "{failed.step.name}" in .team/team.json. Name untracked files that it needs under '
            f'"copy". The whole log is {failed.log}',
        )
        yield Diagnostic(False, failed.step.name, "\n".join(filter(None, lines)))
    elif settings.check:
        check = result.commands[-1]
        yield Diagnostic(True, "check", f"`{settings.check}` passed in {check.seconds:.1f} s")
        if settings.check_command:
            yield _count_tests(result)
        yield from _warn_about_check(settings, result)


def _count_tests(result: JobResult) -> Diagnostic:
    try:
        counts = count_tests(result.reports, read_tail(result.commands[-1].log, COUNTED_BYTES))
    except TeamError as error:
        return warning("tests", str(error))
    if counts is None:
        return Diagnostic(True, "tests", 'not counted: that takes a "check_report", or a known runner')
    said = f"{counts.ran} ran, {counts.skipped} skipped"
    if counts.ran > counts.skipped:
        return Diagnostic(True, "tests", said)
    return warning("tests", f'{said}. A test that does not run protects nothing. See what "setup" lacks.')


def _warn_about_check(settings: Settings, result: JobResult) -> Iterator[Diagnostic]:
    if result.commands[-1].notes:
        yield warning("check", "It failed at first, and passed when it was run again.")
    if result.rewritten:
        yield warning(
            "check",
            f"It changes tracked files ({list_some(result.rewritten)}), so every task would be sent back. "
            "Commit those changes first.",
        )
    if settings.check_report and not result.reports:
        yield warning(
            "check_report",
            f"`check` wrote no file that matches {settings.check_report}, so the tests that ran cannot be "
            'compared. Make it write one, or fix "check_report".',
        )
