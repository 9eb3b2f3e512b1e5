"""The first phase: a worktree with the dependencies' work, the copied files and `setup` done."""

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.office import Office
from cmux_team.engine.repository import litter
from cmux_team.engine.repository.committing import merge
from cmux_team.engine.repository.worktree import Worktree
from cmux_team.engine.setback import Setback
from cmux_team.engine.shell import Outcome, run_shell, shell_tag
from cmux_team.model.run import Phase
from cmux_team.store.runs import save_run
from cmux_team.store.team import git_folder
from cmux_team.system import process_tree


async def prepare(job: Job) -> Phase:
    run, worktree = job.run, job.worktree
    await to_thread.run_sync(lambda: worktree.create(mend=run.setbacks > 0))
    try:
        await to_thread.run_sync(merge_dependencies, job)
    except Setback as conflict:
        job.send_back(conflict)
    if failed := await furnish(job.office, worktree):
        remedy = f'Mend "setup" in team.json, then run `cmux-team restart-task {run.id}`.'
        return job.give_up(f"`setup` {failed.failure}. {remedy}", failed.evidence)
    return Phase.WORKING


async def furnish(office: Office, worktree: Worktree) -> Outcome | None:
    """Copy files in and run `setup`. Returns its outcome if it failed."""
    run, settings = worktree.run, office.settings
    run.copied = await to_thread.run_sync(worktree.copy_in, settings.copy)
    await to_thread.run_sync(worktree.exclude_ours)
    if not settings.setup:
        return None
    await to_thread.run_sync(process_tree.kill_tagged, shell_tag(office.team, run))  # a killed manager's
    run.before_setup = run.before_setup or await to_thread.run_sync(litter.survey, worktree)
    if run.branch:  # not the scratch worktree of a base check
        save_run(office.team, run)
    outcome = await run_shell(office, run, settings.setup, "setup")
    await to_thread.run_sync(litter.disown_setup, worktree)
    return outcome if outcome.failure else None


def merge_dependencies(job: Job) -> None:
    """Work that was left on a branch, or landed on another base, is not in the base yet."""
    git, entries = job.worktree.git, job.office.store.entries
    for task_id in job.run.task.depends_on:
        work = entries[task_id].deliverable if task_id in entries else None
        is_in_base = work and work.kind == "merged" and work.branch == job.run.base
        if not work or not work.sha or is_in_base:
            continue
        if (git_folder(job.worktree.path) / "MERGE_HEAD").exists():  # the rest follow once it is resolved
            return
        if git.resolve(f"{work.sha}^{{commit}}") and not git.contains("HEAD", work.sha):
            merge(job.worktree, work.sha, f"the work of task {task_id}", job.office.settings.check_timeout)
