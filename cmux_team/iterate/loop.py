"""Works on an issue or a Project until it is done. Its state is in the tasks, so it can be resumed."""

from collections.abc import Sequence

from cmux_team.actions.control import restart_tasks
from cmux_team.adapters.github.issues import Issue, on_project, read_issue
from cmux_team.adapters.github.sync import import_issues, tasks_of
from cmux_team.errors import TeamError
from cmux_team.iterate.progress import ProgressWatcher, connect
from cmux_team.iterate.review import review_project
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

UNPUSHED = (
    "The issues of landed work close once it is on the remote: push it, then run `cmux-team github sync`."
)


def iterate_issue(watcher: ProgressWatcher, number: int, rounds: int) -> str:
    """Returns the success message. A round is one run of the task, continuing from the previous run."""
    team, caller = watcher.team, watcher.caller
    issue = read_issue(connect(team, caller), number)
    if not issue.is_open:
        return f"{issue.url} is closed already."
    tasks = _tasks(team, caller, [issue])
    if not tasks or tasks[0].status is Status.DELETED:
        raise TeamError(f"The task of {issue.url} was deleted, and an issue gets only one. Open a new issue.")
    entry = tasks[0]
    for round_number in range(1, rounds + 1):
        watcher.notify(f"Round {round_number} of at most {rounds}: task {entry.id} for {issue.url}.")
        if entry.status in (Status.DRAFT, Status.ABORTED):
            restart_tasks(team, caller, [entry.id])
        failure = watcher.follow([entry.id]).failed.get(entry.id)
        entry = read_tasks(team)[entry.id]
        if not failure:
            return _finish_issue(watcher, issue, entry)
        if not entry.failed:  # a person ended it
            raise TeamError(failure)
        watcher.notify(failure)
    raise TeamError(f"{issue.url} is not done after {rounds} rounds. Run this again for more.")


def iterate_project(watcher: ProgressWatcher, project: int, rounds: int) -> str:
    """Returns the success message. A round works through the open issues, then has the result reviewed."""
    team, caller = watcher.team, watcher.caller
    for round_number in range(1, rounds + 1):
        tasks = _tasks(team, caller, on_project(connect(team, caller), project))
        if idle := [entry.id for entry in tasks if entry.status is Status.DRAFT or entry.failed]:
            restart_tasks(team, caller, idle)
        due = [entry.id for entry in tasks if entry.is_open or entry.failed]
        watcher.notify(f"Round {round_number} of at most {rounds}: {len(due)} to do on Project {project}.")
        failed = watcher.follow(due).failed
        unpushed = watcher.report(connect(team, caller)).unpushed
        for reason in failed.values():
            watcher.notify(reason)
        if any(read_tasks(team)[task_id].failed for task_id in failed):
            continue
        if not (gaps := review_project(watcher, project)):
            done = f"Project {project} is done: the Reviewer found no gap."
            return f"{done}\n{UNPUSHED}" if unpushed else done
        for gap in gaps:
            watcher.notify(f"Gap: {gap.issue.title} ({gap.issue.url})")
        if not _has_work_left(team, [gap.issue for gap in gaps]):
            raise TeamError("Each of these gaps has been worked on or closed already. Look at their issues.")
    raise TeamError(f"Project {project} is not done after {rounds} rounds. Run this again for more.")


def _tasks(team: Team, caller: Caller, issues: Sequence[Issue]) -> list[TaskEntry]:
    """The tasks of the open issues. Missing ones are created."""
    import_issues(connect(team, caller), issues)
    return list(tasks_of(read_tasks(team), [issue for issue in issues if issue.is_open]).values())


def _has_work_left(team: Team, issues: Sequence[Issue]) -> bool:
    tasks = tasks_of(read_tasks(team), issues)
    return any(issue.is_open and (issue.id not in tasks or tasks[issue.id].is_open) for issue in issues)


def _finish_issue(watcher: ProgressWatcher, issue: Issue, entry: TaskEntry) -> str:
    session = connect(watcher.team, watcher.caller)
    synced = watcher.report(session)
    if entry.id in synced.unpushed:
        return f"Task {entry.id} is done. {entry.journal}\n{UNPUSHED}"
    if read_issue(session, issue.number).is_open:
        raise TeamError(
            f"Task {entry.id} is closed, but {issue.url} is open. {entry.journal}\n"
            "Close the issue if it is done, or open a new one for what is left."
        )
    return f"{issue.url} is done and closed. {entry.journal}"
