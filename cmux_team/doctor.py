"""`doctor`: checks every prerequisite, suggests settings, and can run one real task to test the agent."""

import json
import platform
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import anyio
import msgspec

from cmux_team.actions.tasks import create_task
from cmux_team.actions.waiting import await_tasks
from cmux_team.adapters.agents.registry import sandboxed_permissions_problem
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.kubernetes.cluster import try_cluster
from cmux_team.errors import TeamError
from cmux_team.lifecycle import start_stop
from cmux_team.lifecycle.detect.project import detect_commands
from cmux_team.lifecycle.init import PROPOSED_BUDGET, init_team
from cmux_team.lifecycle.prerequisites import (
    Diagnostic,
    check_program,
    check_repository,
    check_settings,
    find_base,
    warning,
)
from cmux_team.lifecycle.trial_run import trial_run
from cmux_team.model.permissions import PERSON
from cmux_team.model.settings import Settings
from cmux_team.store.files import atomic_write
from cmux_team.store.overview import Overview
from cmux_team.store.settings import accepted_text, live_settings, settings_warning
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team, find_repository, nearest_team
from cmux_team.store.usage import read_usage
from cmux_team.system.git import Git
from cmux_team.system.tmux import message_problem

LIVE_TIMEOUT = 300.0
LIVE_TASK = "Create the file hello.txt, holding the one line `hello`. Change nothing else."
_NEEDED_FOR_A_TRIAL = ("git", "repository", "team.json", "base branch", "sandbox", "executor")
_SCRATCH_GIT = {"user.name": "cmux-team", "user.email": "cmux-team@localhost", "commit.gpgSign": "false"}


def diagnose(folder: Path, progress: Callable[[str], None], *, quick: bool = False) -> list[Diagnostic]:
    """`quick` leaves out the trial run, which takes as long as `setup` and `check` do."""
    found = [Diagnostic(True, "python", platform.python_version())]
    found += [*check_program("git"), *check_program("tmux")]
    if found[-1].ok:
        found.append(_check_messages())
    if not shutil.which("git"):
        return found
    team, settings = nearest_team(folder), settings_for(folder)
    found += check_repository(team.root if team else folder)
    if team:
        found += [*_check_files(team), *_check_ignored(team), *_check_github(team)]
    if repository := find_repository(team.root if team else folder):
        found += check_settings(team or Team(repository), settings)
    if team and settings.executor.kind == "kubernetes":
        progress("Trying the cluster with one small Job...")
        found.append(_check_cluster(team, settings))
    if repository and not team:
        found.append(warning("team.json", "There is none yet. Run `cmux-team init`, then `doctor` again."))
    if team and all(each.ok for each in found if each.subject in _NEEDED_FOR_A_TRIAL):
        if not quick:
            found += trial_run(team, settings, find_base(team, settings) or "", progress)
        found += _suggest_settings(team, settings, folder.resolve())
    return found


def _check_messages() -> Diagnostic:
    if problem := message_problem():
        remedy = "Try it without your tmux configuration, or with another version of tmux."
        return Diagnostic(
            False, "messages", f"A message through tmux did not arrive whole. {problem}\n{remedy}"
        )
    return Diagnostic(True, "messages", "one went through tmux, and arrived unchanged")


def _check_cluster(team: Team, settings: Settings) -> Diagnostic:
    try:
        anyio.run(try_cluster, team, settings)
    except TeamError as error:
        return Diagnostic(False, "executor", str(error))
    return Diagnostic(True, "executor", f"a Job ran in {settings.executor.image}")


def settings_for(folder: Path) -> Settings:
    return live_settings(team).settings if (team := nearest_team(folder)) else Settings()


def smoke_test_agent(settings: Settings, notify: Callable[[str], None]) -> Diagnostic:
    """One tiny task, with the user's own agent, in a scratch repository."""
    scratch = Path(mkdtemp(prefix="cmux-team-doctor-")).resolve()
    reported: set[str] = set()

    def report_attention(overview: Overview, pending: list[str]) -> None:
        for item in overview.attention:
            if item.key not in reported:
                reported.add(item.key)
                notify(f"In another terminal, in {team.root}:\n{item.reason}")

    team = _scratch_team(scratch, settings)
    try:
        start_stop.start(team, PERSON, dashboard=False)
        task_id = create_task(
            team, PERSON, title="Say hello", body=LIVE_TASK, role="implementer", ready=True
        ).entry.id
        result = await_tasks(team, PERSON, [task_id], LIVE_TIMEOUT, report_attention)
        if (team.root / "hello.txt").exists():
            return Diagnostic(True, "live task", f"landed ({read_usage(team).task(task_id).describe()})")
        outcome = "It timed out." if result.pending else "Its agent stopped without making the file."
        return Diagnostic(False, "live task", result.failed.get(task_id, outcome))
    finally:
        start_stop.stop(team, PERSON)
        shutil.rmtree(scratch)


def _check_files(team: Team) -> Iterator[Diagnostic]:
    if why_not_in_force := settings_warning(team):
        yield Diagnostic(False, "team.json", str(why_not_in_force))
    else:
        check = live_settings(team).settings.check
        yield Diagnostic(True, "team.json", f"check: {check or 'none, so work waits for approval'}")
    try:
        store = read_tasks(team)
        problems = store.describe_problems()
    except TeamError as error:
        problems = [str(error)]
    for problem in problems:
        yield Diagnostic(False, "tasks", problem)
    if not problems:
        yield Diagnostic(True, "tasks", "all read")


def _check_ignored(team: Team) -> Iterator[Diagnostic]:
    git = Git(team.root)
    for path in (team.settings_file, team.tasks / "001-task.md"):
        ask = ("--no-index", "--", str(path.relative_to(team.root)))
        # With `--verbose`, git also names a rule that starts with `!`.
        if git.run("check-ignore", "--quiet", *ask).ok:
            rule = git("check-ignore", "--verbose", *ask).partition("\t")[0]
            yield warning(
                ".team",
                f"git ignores it, by the rule {rule}. So the settings and tasks are not committed, and a "
                "clone has none. To keep them, remove that rule: .team/.gitignore leaves out state and logs.",
            )
            return


def _suggest_settings(team: Team, settings: Settings, folder: Path) -> Iterator[Diagnostic]:
    """What `init` would write today. A key that team.json has is the user's choice, whatever its value."""
    written = json.loads(accepted_text(team) or "{}")

    def suggest(reason: str, **values: object) -> Diagnostic:
        members = json.dumps({key: value for key, value in values.items() if value}, ensure_ascii=False)
        return warning(list(values)[-1], f"{reason}, put in team.json: {members[1:-1]}")

    detected = detect_commands(team.repository, folder)
    if detected.check and "check" not in written:
        setup, report = settings.setup or detected.setup, detected.check_report
        yield suggest("To test work before it lands", setup=setup, check_report=report, check=detected.check)
    elif detected.check_report and settings.check and "check_report" not in written:
        reason = "To compare the tests that really ran"
        if (detected.check or "").startswith(settings.check):
            yield suggest(reason, check=detected.check, check_report=detected.check_report)
        else:
            yield warning("check_report", f'{reason}, make `check` write JUnit XML, and set "check_report".')
    if "verify" not in written and settings.needs_proof:
        yield suggest("To have a second agent write each task's tests, at some extra cost", verify=True)
    if "budget" not in written and settings.trace.enabled:
        yield suggest("To cap spend, and to leave you some quota", budget=PROPOSED_BUDGET)
    if "permissions" not in written and settings.profile(settings.agent).kind != "command":
        reason = "To let agents run any command in a sandbox, without asking"
        if problem := sandboxed_permissions_problem(settings):
            yield warning("permissions", f'{reason}, set "permissions" to "sandboxed". But first: {problem}')
        else:
            yield suggest(reason, permissions="sandboxed")


def _check_github(team: Team) -> Iterator[Diagnostic]:
    settings = live_settings(team).settings
    if settings.github or settings.delivery == "pr":
        try:
            session = Session(team, settings)
            yield Diagnostic(bool(session.repo_id), "github", f"{session.remote.repo} is within reach")
        except TeamError as error:
            yield Diagnostic(False, "github", str(error))


def _scratch_team(scratch: Path, settings: Settings) -> Team:
    (root := scratch / "project").mkdir()
    git = Git(root)
    git("init", "--quiet")
    for key, value in _SCRATCH_GIT.items():
        git("config", key, value)
    git("commit", "--quiet", "--allow-empty", "--no-verify", "-m", "Start")
    carried = ("agent", "agents", "permissions", "trace", "sandbox")
    written = {key: value for key, value in msgspec.to_builtins(settings).items() if key in carried}
    written["roles"] = {"implementer": msgspec.to_builtins(settings.role("implementer"))}
    written |= {"master": False, "check": "! test -e hello.txt || grep -qx hello hello.txt"}
    atomic_write(
        Team(root).settings_file,
        json.dumps(written | {"worktrees_dir": str(scratch / "worktrees")}),
        mode=0o600,
    )
    return init_team(root)[0]
