"""Starting and stopping a team."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cmux_team.adapters.environment import CLI, inherited, install_command, process_tag
from cmux_team.adapters.kubernetes.kubectl import Kubeconfig, forget_targets
from cmux_team.adapters.services import MODULES, STOP_SECONDS, service_command, stop_proxy
from cmux_team.adapters.workspace.recovery import claim_worktrees_folder, forget_copied_runs
from cmux_team.errors import ExecutorError, TeamError
from cmux_team.lifecycle.prerequisites import check_program, check_settings, raise_on_failure
from cmux_team.model.agent import MASTER, AgentEvent, EventType
from cmux_team.model.events import TeamStopped
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.text import last_lines
from cmux_team.store import services
from cmux_team.store.files import atomic_write, is_locked, locked
from cmux_team.store.history import History
from cmux_team.store.inbox import MANAGER, publish_event
from cmux_team.store.log import log
from cmux_team.store.routes import proxy_is_up
from cmux_team.store.runs import AgentFiles, read_runs
from cmux_team.store.settings import live_settings, load_settings
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.tmux import SERVICES_WINDOW, Tmux
from cmux_team.trace.upstream import BASE_URL, real_upstream

START_TIMEOUT = 90.0
BOOT_AGAIN_AFTER = 2.0
CLOSE_PANES_AFTER = 5.0
MANAGER_STOP_SECONDS = 20.0


def start(team: Team, caller: Caller, *, dashboard: bool = True, with_manager: bool = True) -> None:
    """Returns when the team accepts work. With `with_manager=False`, call `run_manager` next."""
    if not with_manager and services.manager_is_running(team):
        raise TeamError("A manager is running already. End it first, with `cmux-team stop`.")
    caller.require(Permission.ADMIN)
    settings = load_settings(team, accept=True)
    raise_on_failure(check_program("tmux"))
    raise_on_failure(check_settings(team, settings))
    tmux, env = Tmux(team.key), environment(team)
    wanted = ["manager"] if with_manager else []
    if settings.trace.enabled:
        wanted.append("proxy")
    with locked(team.run / "start.lock"):
        if not settings.base_branch and not services.first_branch_path(team).exists():
            atomic_write(services.first_branch_path(team), Git(team.repository).current_branch() or "")
        claim_worktrees_folder(team)
        install_command(team)
        for service in MODULES:
            services.crash_report_path(team, service).unlink(missing_ok=True)
        is_up = tmux.is_up()
        if not (is_up or services.manager_is_running(team)):
            forget_targets(team)
        if settings.executor.kind == "kubernetes":
            with suppress(ExecutorError):  # the first Job tries again, and shows the reason
                Kubeconfig(team, settings.executor.context or "").pin()
        if is_up:
            tmux.publish_environment(env)
        elif not with_manager:
            tmux.boot(SERVICES_WINDOW, ["cat"], env)  # a server with no window would exit
        start_event = publish_event(
            team, MANAGER, AgentEvent(EventType.START, "dashboard" if dashboard else "")
        )
        _start_services(team, wanted, env, lambda: not (with_manager and start_event.exists()))


def stop(team: Team, caller: Caller) -> dict[str, str]:
    """Stop every process. Returns, for each running task, the branch where its work was saved."""
    from cmux_team.store.upgrade import stop_earlier_version
    from cmux_team.system import process_tree

    caller.require(Permission.ADMIN)
    stop_earlier_version(team, process_tag(team))
    team.ensure_history()
    with locked(team.run / "start.lock"), _manager_stopped(team):
        process_tree.kill_tagged(process_tag(team))
        stop_proxy(team)
        Tmux(team.key).kill_server()
        _wait_for_panes(team)
        services.wait_for_git(team)
        _delete_jobs(team)
        forget_targets(team)
        forget_copied_runs(team)
        _put_back_git_folder(team)
        return _put_work_on_branches(team)


def environment(team: Team) -> dict[str, str]:
    """This process's environment, without the variables set by an enclosing tmux or another team."""
    env = inherited(os.environ)
    if BASE_URL in env:
        upstream = real_upstream(team, os.environ, env.pop(BASE_URL))
        if isinstance(upstream, str):
            env[BASE_URL] = upstream
    return env


def run_manager(team: Team) -> None:
    """Make this process the manager. SIGINT or SIGTERM then stops the whole team."""
    from cmux_team.daemon.__main__ import main

    env = environment(team)
    os.environ.clear()
    os.environ.update(env)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.execv(CLI[0], [*CLI, "stop"]))
    main(team)


def _is_up(team: Team, service: str) -> bool:
    if service == "proxy":
        return proxy_is_up(team)
    return bool((manager := services.read_manager(team)) and manager.ready)


def _start_services(
    team: Team, wanted: list[str], env: dict[str, str], is_start_handled: Callable[[], bool]
) -> None:
    """Check all services again on each pass, because one that looks up may be about to exit."""
    deadline = time.monotonic() + START_TIMEOUT
    next_boot = dict.fromkeys(wanted, 0.0)
    while (down := [service for service in wanted if not _is_up(team, service)]) or not is_start_handled():
        for service, output in services.crash_reports(team).items():
            raise TeamError(f"The {service} keeps crashing:\n{last_lines(output, 12)}")
        if time.monotonic() > deadline:
            raise TeamError("The team did not start. Look at its services window, with `cmux-team attach`.")
        for service in down:
            services.back_off_path(team, service).unlink(missing_ok=True)
            if time.monotonic() > next_boot[service] and not is_locked(services.watchdog_lock(team, service)):
                next_boot[service] = time.monotonic() + BOOT_AGAIN_AFTER
                Tmux(team.key).boot(SERVICES_WINDOW, service_command(team, service), env)
        time.sleep(0.01)


@contextmanager
def _manager_stopped(team: Team) -> Iterator[None]:
    """Ask the manager to exit, then hold its lock, so that no restarted manager acts meanwhile."""
    was_running, asked_at = services.read_manager(team), time.monotonic()
    with services.stop_request(team, "manager"):
        while (waited := time.monotonic() - asked_at) < MANAGER_STOP_SECONDS:
            with services.manager_lock(team) as is_acquired:
                if is_acquired:
                    if was_running:
                        log(team, "manager_stopped")
                        with suppress(OSError):  # the next manager would tell from the lock's time
                            History(team).append(TeamStopped(by="person"))
                    yield
                    return
            if waited > CLOSE_PANES_AFTER and services.read_manager(team):
                Tmux(team.key).kill_server()  # a manager that does not answer ends with its pane
    if manager := services.read_manager(team):
        raise TeamError(
            f"The manager did not stop within {MANAGER_STOP_SECONDS:g} s. It may be suspended. End it where "
            f"it was started, which may be a container. Its pid there is {manager.pid}."
        )
    raise TeamError(f"Another command still holds {team.manager_lock_file}. Let it finish, and try again.")


def _wait_for_panes(team: Team) -> None:
    """The tmux server has been killed, so each wrapper is exiting, with what it runs."""
    locks = [
        *(services.watchdog_lock(team, service) for service in MODULES),
        AgentFiles(team, MASTER).pane_lock,
    ]
    locks += team.run.glob("tasks/*/*/pane.lock")
    deadline = time.monotonic() + STOP_SECONDS
    while any(map(is_locked, locks)) or proxy_is_up(team):
        if time.monotonic() > deadline:
            raise TeamError(
                "The manager has stopped, but some of the team's processes cannot be ended from here. Run "
                "`cmux-team stop` as the user who started the team, and in its container if it has one."
            )
        time.sleep(0.01)


def _delete_jobs(team: Team) -> None:
    if (executor := live_settings(team).settings.executor).kind == "kubernetes":
        import anyio

        from cmux_team.adapters.kubernetes.cluster import Cluster

        anyio.run(Cluster(team, executor).delete_all)


def _put_back_git_folder(team: Team) -> None:
    from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder

    try:
        shared_git_folder(team).put_back()
    except (TeamError, OSError) as error:  # the work still has to be saved
        log(team, "git_change_not_undone", error=error)


def _put_work_on_branches(team: Team) -> dict[str, str]:
    kept = {}
    for run in read_runs(team):
        from cmux_team.adapters.workspace.commits import commit_unfinished, stopped_branch
        from cmux_team.adapters.workspace.worktree import Worktree

        kept[run.id] = run.branch
        worktree = Worktree(team, run)
        try:
            if worktree.is_valid and worktree.state.dirty_before_setup is None and not run.result:
                commit_unfinished(worktree, stopped_branch(run.branch))
                kept[run.id] = stopped_branch(run.branch)
        except TeamError as error:  # the worktree still has it all
            log(team, "save_failed", task=run.id, error=error)
    return kept
