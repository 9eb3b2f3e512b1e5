"""The last phase: end a task's processes, keep what did not land, write the summary, and record the end."""

from contextlib import suppress

from anyio import to_thread
from msgspec.structs import replace

from cmux_team.adapters.environment import process_tag
from cmux_team.engine.dispatch import reclaim
from cmux_team.engine.job import Job
from cmux_team.engine.phases.landing import landed
from cmux_team.engine.phases.summary import write_summary
from cmux_team.engine.repository.base_branch import has_landed
from cmux_team.engine.repository.litter import disown_setup
from cmux_team.engine.repository.refusals import work_in_submodules
from cmux_team.engine.repository.salvage import salvage, stopped_branch
from cmux_team.engine.repository.worktree import REGISTRY, Worktree
from cmux_team.errors import ToolError
from cmux_team.model.agent import AgentState
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import RunResult, Status
from cmux_team.store.log import log
from cmux_team.store.routes import close_routes
from cmux_team.store.runs import read_agents, remove_run, save_history, save_run
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team
from cmux_team.system import process_tree


async def clean_up(job: Job) -> None:
    await to_thread.run_sync(clear_away, job.team, job.run)
    await job.office.edit_tasks(lambda store: record_ending(job.run, store))
    await to_thread.run_sync(remove_run, job.team, job.run.id)


def end_without_manager(team: Team, run: Run, order: RunResult) -> None:
    """For a command that finds no manager to carry out its order."""
    if run.phase is not Phase.CLEANING:
        run.phase, run.ending = Phase.CLEANING, landed(run) if has_landed(Worktree(team, run)) else order
        save_run(team, run)
    clear_away(team, run)
    with edit_tasks(team) as store:
        record_ending(run, store)
    remove_run(team, run.id)


def clear_away(team: Team, run: Run) -> None:
    assert run.ending
    process_tree.kill_tagged(process_tag(team, run.id))
    close_routes(team, run.id)
    worktree = Worktree(team, run)
    # Only once: after a kill, a half-deleted worktree must not be taken for the work.
    if not run.ending.deliverable and run.kept is None:
        run.ending = replace(run.ending, journal=f"{run.ending.journal}{_keep_work(worktree)}".strip())
    if run.kept is not None:
        save_run(team, run)
    worktree.remove()
    if (scratch := Worktree(team, replace(run, worktree=run.bare_worktree))).path.exists():
        scratch.remove()
    is_needed = run.kept or (run.ending.deliverable and run.ending.deliverable.kind == "branch")
    doomed = [stopped_branch(run.branch), *([] if is_needed else [run.branch])]
    with REGISTRY:
        worktree.repository.run(
            "update-ref", "--stdin", stdin="".join(f"delete refs/heads/{b}\n" for b in doomed)
        )


def record_ending(run: Run, store: TaskStore) -> None:
    team, entry, ending = store.team, store[run.id], run.ending
    assert ending
    reclaim([run.id], store)
    if entry.status is Status.ASSIGNED:
        agents = read_agents(team, run.id)
        for agent in agents:
            agent.launch, agent.pane, agent.pid = "", "", 0
            if not agent.is_done:
                agent.set_state(AgentState.KILLED)
        write_summary(store, run, agents)
        save_history(team, run, agents)
        entry.move(ending.status, ending.journal)
        entry.deliverable, entry.failed = ending.deliverable, ending.failed
        entry.branch = run.branch if run.kept else ""
        event = "restarted" if ending.status is Status.READY else ending.status
        log(team, f"task_{event}", task=run.id, title=run.task.title, journal=ending.journal)


def _keep_work(worktree: Worktree) -> str:
    """Put everything on the task's branch. Returns the words that say where it is."""
    run, git = worktree.run, worktree.repository
    is_whole = not worktree.path.exists()
    if worktree.is_sound:
        with suppress(ToolError):  # then the folder itself is kept
            worktree.clear_stale_locks()
            disown_setup(worktree)
            if run.tainted and run.snapshot:
                worktree.restore(run.snapshot.head)
            is_whole = not (salvage(worktree, run.branch) or work_in_submodules(worktree))
    tip, base = git.branch_sha(run.branch), git.branch_sha(run.base)
    run.kept = tip is not None and not (base and git.contains(base, tip))
    if run.kept and base:
        run.files = git.run("diff", "-z", "--name-only", f"{base}...{tip}").out.split("\0")[:-1]
    words = f"\nIts work is kept on branch {run.branch}." if run.kept else ""
    return words if is_whole else f"{words}\nWhat git could not take is in {worktree.set_aside('kept')}."
