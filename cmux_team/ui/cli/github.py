"""`github sync`, `iterate` and `review`."""

import click

from cmux_team.ui.cli.options import timeout_option
from cmux_team.ui.cli.output import TIMED_OUT, echo, echo_err, echo_json, json_option
from cmux_team.ui.context import team_and_caller

ROUNDS = 3
NUMBER = click.IntRange(1, 2**31 - 1)


@click.group()
def github() -> None:
    """Take tasks from GitHub issues, and report back to them.

    \b
    Example:
      cmux-team github sync
    """


@github.command()
@json_option
def sync(as_json: bool) -> int:
    """Import the selected issues, sync blockers and answers, and close finished issues.

    A running team repeats this by itself while "github" is set in team.json.

    \b
    Example:
      cmux-team github sync
    """
    from cmux_team.actions.github import selects_issues, sync_now

    team, caller = team_and_caller()
    synced = sync_now(team, caller)
    if as_json:
        echo_json(synced)
    elif synced.news or not synced.problems:
        echo("\n".join(synced.news) or "Nothing is new.")
    if not selects_issues(team):
        echo_err('No issues are chosen. Set "github": {"label": "..."} or {"project": N} in .team/team.json.')
    if synced.unpushed:
        echo_err(f"Waiting for the work to reach the remote: task {', '.join(synced.unpushed)}.")
    for problem in synced.problems:
        echo_err(f"Error: {problem}")
    return 1 if synced.problems else 0


@click.command()
@click.option("--issue", type=NUMBER, metavar="N", help="Work until this issue is done.")
@click.option("--project", type=NUMBER, metavar="N", help="Work through this Project, review, and repeat.")
@click.option(
    "--iterate-max", type=click.IntRange(1), default=ROUNDS, metavar="N", help=f"Rounds at most ({ROUNDS})."
)
@timeout_option
def iterate(issue: int | None, project: int | None, iterate_max: int, timeout: float | None) -> int:
    """Work on a GitHub issue or Project until it is done.

    Exits 0 when it is done, 1 if not, and 2 on a time-out. Run it again to resume.

    \b
    Example:
      cmux-team iterate --issue 42
      cmux-team iterate --project 5 --iterate-max 2
    """
    from cmux_team.actions.github import WaitTimeout, Watcher, iterate_issue, iterate_project

    if (issue is None) == (project is None):
        raise click.UsageError("Give either --issue N or --project N.")
    work = iterate_issue if issue else iterate_project
    team, caller = team_and_caller()
    watcher = Watcher(team, caller, echo_err, timeout)
    try:
        echo(work(watcher, issue or project or 0, iterate_max))
    except WaitTimeout as error:
        echo_err(str(error))
        return TIMED_OUT
    return 0


@click.command()
@click.option("--project", type=NUMBER, metavar="N", required=True, help="The Project with the requirements.")
@timeout_option
@json_option
def review(project: int, timeout: float | None, as_json: bool) -> int:
    """Compare the code with a GitHub Project, and file each gap as an issue.

    Exits 0 with or without gaps, and 2 on a time-out. Run it again to resume.

    \b
    Example:
      cmux-team review --project 5
    """
    from cmux_team.actions.github import WaitTimeout, Watcher, review_project

    team, caller = team_and_caller()
    try:
        gaps = review_project(Watcher(team, caller, echo_err, timeout), project)
    except WaitTimeout as error:
        echo_err(str(error))
        return TIMED_OUT
    if as_json:
        echo_json(gaps)
    else:
        lines = [f"{'Filed' if gap.new else 'Known'}: {gap.title} ({gap.url})" for gap in gaps]
        echo("\n".join(lines) or "The Reviewer found no gap.")
    return 0
