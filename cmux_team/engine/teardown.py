"""The last phase: end a task's processes, keep what did not land, write the summary, and record the end."""

from functools import partial

from msgspec.structs import replace

from cmux_team.engine.ports import Ports, Workspace
from cmux_team.engine.scheduler import restore_assigned_status
from cmux_team.engine.summary import Evidence, collect_evidence, write_summary
from cmux_team.model.agent import AgentState
from cmux_team.model.agent_output import Outcome
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import NOTHING, Deliverable, RunResult, Status
from cmux_team.model.text import valid_text
from cmux_team.store.live import LiveTeam
from cmux_team.store.log import log
from cmux_team.store.routes import close_routes
from cmux_team.store.runs import read_agents, remove_run, save_history, save_run
from cmux_team.store.task_store import TaskStore


def landed_result(run: Run, commit: str) -> RunResult:
    work = Deliverable("merged", run.base, commit)
    return RunResult(Status.CLOSED, f"Landed on {run.base} as {commit[:9]}.", work)


def unchanged_result(run: Run) -> RunResult:
    if run.outcome is Outcome.NO_CHANGE_NEEDED:
        return RunResult(Status.CLOSED, "No change needed, so nothing landed.", NOTHING)
    return RunResult(Status.CLOSED, "Its agents changed nothing, so nothing landed.", NOTHING)


async def teardown(live: LiveTeam, ports: Ports, run: Run, workspace: Workspace) -> None:
    assert run.result
    await ports.kill_processes(run.id)
    await live.write(close_routes, live.team, run.id)
    # Only once: after a kill, a half-removed worktree must not be taken for the work.
    if not run.result.deliverable and run.has_unmerged_work is None:
        await _save_work(run, workspace)
    if run.has_unmerged_work is not None:
        await live.write(save_run, live.team, run)
    is_left_on_branch = run.result.deliverable is not None and run.result.deliverable.kind == "branch"
    await workspace.remove(keep_branch=bool(run.has_unmerged_work) or is_left_on_branch)
    evidence = await collect_evidence(live, ports.repository, run)
    await live.edit_tasks(partial(_record_result, run, evidence))
    await live.write(remove_run, live.team, run.id)


async def end_without_pipeline(live: LiveTeam, ports: Ports, run: Run, requested: RunResult) -> None:
    """For a command that finds no manager to end a task for it."""
    if not run.result:
        commit = run.pending_merge_sha
        has_landed = commit and await ports.repository.branch_contains(run.base, commit)
        run.phase, run.result = Phase.CLEANING, landed_result(run, commit) if has_landed else requested
        await live.write(save_run, live.team, run)
    workspace = ports.open_workspace(run)
    await teardown(live, ports, run, workspace)
    await workspace.free_disk_space()


async def _save_work(run: Run, workspace: Workspace) -> None:
    assert run.result
    saved, lines = await workspace.save(), [run.result.journal]
    if saved.is_on_branch:
        lines.append(f"Its work is kept on branch {run.branch}.")
    if saved.folder:
        lines.append(f"What git could not take is in {saved.folder}.")
    run.result = replace(run.result, journal=valid_text("\n".join(lines)).strip())
    run.has_unmerged_work, run.unmerged_files = saved.is_on_branch, saved.files


def _record_result(run: Run, evidence: Evidence, store: TaskStore) -> None:
    team, entry, result = store.team, store.entries.get(run.id), run.result
    assert result
    if entry and (entry.status is Status.DRAFT or result.status is not Status.READY):
        restore_assigned_status(entry)
    if not entry or entry.status is not Status.ASSIGNED:
        return  # it was recorded before a kill
    agents = read_agents(team, run.id)
    for agent in agents:
        agent.launch, agent.pane, agent.pid = "", "", 0
        if not agent.is_done:
            agent.set_state(AgentState.KILLED)
    write_summary(store, run, agents, evidence)
    save_history(team, run, agents)
    entry.move(result.status, result.journal)
    entry.deliverable, entry.failed, entry.flags = result.deliverable, result.failed, evidence.flags
    entry.advice = entry.advice if entry.advice != run.advice else ""  # new advice is for the next run
    entry.branch = run.branch if run.has_unmerged_work else ""
    event = "restarted" if result.status is Status.READY else result.status
    log(team, f"task_{event}", task=run.id, title=run.task.title, journal=result.journal)
