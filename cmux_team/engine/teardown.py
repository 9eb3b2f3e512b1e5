"""The last phase: end a task's processes, keep what did not land, and record its result and its evidence."""

from functools import partial

from msgspec.structs import replace

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.evidence import FinalChange, collect_evidence, read_final_change, record_evidence
from cmux_team.engine.messages import new_receipts
from cmux_team.engine.ports import Ports, Workspace
from cmux_team.model.agent import AgentState
from cmux_team.model.agent_output import Outcome
from cmux_team.model.events import Reported, last_report
from cmux_team.model.run import Phase, Run
from cmux_team.model.settings import Settings
from cmux_team.model.task import NOTHING, Deliverable, RunResult, Status
from cmux_team.model.text import valid_text
from cmux_team.store.live import LiveTeam
from cmux_team.store.log import log
from cmux_team.store.routes import close_routes
from cmux_team.store.runs import AgentFiles, read_agents, remove_run_folder
from cmux_team.store.summaries import read_output
from cmux_team.store.task_store import TaskStore


def landed_result(run: Run, commit: str) -> RunResult:
    work = Deliverable("merged", run.base, commit)
    return RunResult(Status.CLOSED, f"Landed on {run.base} as {commit[:9]}.", work)


def unchanged_result(run: Run) -> RunResult:
    if run.outcome is Outcome.NO_CHANGE_NEEDED:
        return RunResult(
            Status.CLOSED, "No change needed, so nothing landed.", NOTHING, needed_no_change=True
        )
    return RunResult(Status.CLOSED, "Its agents changed nothing, so nothing landed.", NOTHING)


async def teardown(live: LiveTeam, ports: Ports, run: Run, workspace: Workspace) -> None:
    assert run.result
    await ports.kill_processes(run.id)
    await live.write(close_routes, live.team, run.id)
    await _keep_uncommitted(live, run, workspace)
    # Only once: after a kill, a half-removed worktree must not be taken for the work.
    if not run.result.deliverable and run.has_unmerged_work is None:
        await _save_work(run, workspace)
    if run.has_unmerged_work is not None:
        await live.commit(run=run)
    is_left_on_branch = run.result.deliverable is not None and run.result.deliverable.kind == "branch"
    await workspace.remove(keep_branch=bool(run.has_unmerged_work) or is_left_on_branch)
    change = await read_final_change(run, live.settings, ports.repository)
    await live.edit_tasks(partial(_record_result, run, live.settings, change))
    await live.write(remove_run_folder, live.team, run.id)


async def end_without_pipeline(live: LiveTeam, ports: Ports, run: Run, requested: RunResult) -> None:
    """For a command that finds no manager to end a task for it."""
    if not run.result:
        commit = run.pending_merge_sha
        has_landed = commit and await ports.repository.branch_contains(run.base, commit)
        run.phase, run.result = Phase.CLEANING, landed_result(run, commit) if has_landed else requested
        await live.commit(run=run)
    workspace = ports.open_workspace(run)
    await teardown(live, ports, run, workspace)
    await workspace.free_disk_space()


async def _keep_uncommitted(live: LiveTeam, run: Run, workspace: Workspace) -> None:
    assert run.result
    folder, stashes = await workspace.keep_uncommitted()
    lines = [f"What its agents left in their stash is on branch {branch}." for branch in stashes]
    lines += [valid_text(f"Its files that git ignores are kept in {folder}.")] if folder else []
    if lines and lines[-1] not in run.result.journal:  # It may have been recorded before a kill.
        run.result = replace(run.result, journal="\n".join([run.result.journal, *lines]).strip())
        await live.commit(run=run)


async def _save_work(run: Run, workspace: Workspace) -> None:
    assert run.result
    saved, lines = await workspace.save(), [run.result.journal]
    if saved.is_on_branch:
        lines.append(f"Its work is kept on branch {run.branch}.")
    if saved.folder:
        lines.append(f"What git could not take is in {saved.folder}.")
    run.result = replace(run.result, journal=valid_text("\n".join(lines)).strip())
    run.has_unmerged_work, run.unmerged_files = saved.is_on_branch, saved.files
    run.merged_base = saved.merged_base or run.merged_base


def _record_result(run: Run, settings: Settings, change: FinalChange, store: TaskStore) -> None:
    team, entry, result = store.team, store[run.id], run.result
    assert result
    if entry.status is not Status.ASSIGNED:
        return  # it was recorded before a later step failed
    run.agents = read_agents(team, run.id)
    agents = {agent.id: agent for agent in run.agents}
    events = store.history.events(run.id)
    new_events = new_receipts(events, agents.get, run.lead_id)
    for agent in run.agents:
        agent.launch, agent.pane, agent.pid = "", "", 0
        if not agent.is_done:
            agent.set_state(AgentState.KILLED)
        output = hide_secrets(settings, read_output(AgentFiles(team, agent.id).output))
        if output and output != last_report(events, agent.id):
            new_events.append(Reported(agent.id, output, task_id=run.id, by=agent.id))
    evidence = collect_evidence(store, run, settings, change, [*events, *new_events])
    for event in new_events:
        store.record(event)
    store.end_run(run, result)
    record_evidence(store, settings, evidence)
    name = str(result.status)
    if result.status is Status.READY:
        name = "planned" if entry.split and not result.by else "restarted"
    log(team, f"task_{name}", task=run.id, title=run.task.title, journal=result.journal)
