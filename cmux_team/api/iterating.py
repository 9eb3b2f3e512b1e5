"""Works on an issue or a Project until it is done. All that it knows is on the board, so it resumes."""

from collections.abc import Sequence

from cmux_team.adapters.github.issue_import import adopt, tasks_of
from cmux_team.adapters.github.issues import Issue, on_project, read_issue
from cmux_team.api.control import restart_tasks
from cmux_team.api.github import Follower, connect
from cmux_team.api.project_review import review_project
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

UNPUSHED = (
    "The issues of landed work close once it is on the remote: push it, then run `cmux-team github sync`."
)


def iterate_issue(follower: Follower, number: int, rounds: int) -> str:
    """Returns the good news. A round is one run of its task, which carries on from the last one's work."""
    team, caller = follower.team, follower.caller
    issue = read_issue(connect(team, caller), number)
    if not issue.is_open:
        return f"{issue.url} is closed already."
    tasks = _tasks(team, caller, [issue])
    if not tasks or tasks[0].status is Status.DELETED:
        raise TeamError(f"The task of {issue.url} was deleted, and an issue gets only one. Open a new issue.")
    entry = tasks[0]
    for round_ in range(1, rounds + 1):
        follower.tell(f"Round {round_} of at most {rounds}: task {entry.id} for {issue.url}.")
        if entry.status in (Status.DRAFT, Status.ABORTED):
            restart_tasks(team, caller, [entry.id])
        failure = follower.follow([entry.id]).failed.get(entry.id)
        entry = read_tasks(team)[entry.id]
        if not failure:
            return _conclude_issue(follower, issue, entry)
        if not entry.failed:  # a person ended it
            raise TeamError(failure)
        follower.tell(failure)
    raise TeamError(f"{issue.url} is not done after {rounds} rounds. Run this again for more.")


def iterate_project(follower: Follower, project: int, rounds: int) -> str:
    """Returns the good news. A round works through the open issues, and then has the result reviewed."""
    team, caller = follower.team, follower.caller
    for round_ in range(1, rounds + 1):
        tasks = _tasks(team, caller, on_project(connect(team, caller), project))
        if idle := [entry.id for entry in tasks if entry.status is Status.DRAFT or entry.failed]:
            restart_tasks(team, caller, idle)
        due = [entry.id for entry in tasks if entry.is_open or entry.failed]
        follower.tell(f"Round {round_} of at most {rounds}: {len(due)} to do on Project {project}.")
        failed = follower.follow(due).failed
        unpushed = follower.report(connect(team, caller)).unpushed
        for reason in failed.values():
            follower.tell(reason)
        if any(read_tasks(team)[task_id].failed for task_id in failed):
            continue
        if not (gaps := review_project(follower, project)):
            done = f"Project {project} is done: the Reviewer found no gap."
            return f"{done}\n{UNPUSHED}" if unpushed else done
        for gap in gaps:
            follower.tell(f"Gap: {gap.issue.title} ({gap.issue.url})")
        if not _has_work_left(team, [gap.issue for gap in gaps]):
            raise TeamError("Each of these gaps has been worked on or closed already. Look at their issues.")
    raise TeamError(f"Project {project} is not done after {rounds} rounds. Run this again for more.")


def _tasks(team: Team, caller: Caller, issues: Sequence[Issue]) -> list[TaskEntry]:
    """Those of the open issues, made where need be."""
    adopt(connect(team, caller), issues)
    return list(tasks_of(read_tasks(team), [issue for issue in issues if issue.is_open]).values())


def _has_work_left(team: Team, issues: Sequence[Issue]) -> bool:
    tasks = tasks_of(read_tasks(team), issues)
    return any(issue.is_open and (issue.id not in tasks or tasks[issue.id].is_open) for issue in issues)


def _conclude_issue(follower: Follower, issue: Issue, entry: TaskEntry) -> str:
    session = connect(follower.team, follower.caller)
    synced = follower.report(session)
    if entry.id in synced.unpushed:
        return f"Task {entry.id} is done. {entry.journal}\n{UNPUSHED}"
    if read_issue(session, issue.number).is_open:
        raise TeamError(
            f"Task {entry.id} is closed, but {issue.url} is open. {entry.journal}\n"
            "Close the issue if it is done, or open a new one for what is left."
        )
    return f"{issue.url} is done and closed. {entry.journal}"
