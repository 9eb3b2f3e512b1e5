"""`import`."""

import io
import sys
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import click

from cmux_team.actions import backlog
from cmux_team.errors import TeamError
from cmux_team.model.graph import draw_graph
from cmux_team.model.task import MAX_BACKLOG_BYTES, Status, format_ids
from cmux_team.remedies import NOT_RUNNING
from cmux_team.ui.cli.output import echo, echo_err, echo_json, json_option
from cmux_team.ui.context import current_caller
from cmux_team.views.team import Team, nearest_team, project_root

MAX_FINISHED_NAMED = 5  # more finished items than this are only counted


@click.command("import")
@click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(allow_dash=True, readable=False)
)
@click.option("--format", "format_name", default="", metavar="F", help="The default goes by the content.")
@click.option("--ready", is_flag=True, help="Make the tasks ready, so that they start.")
@click.option("--tick", is_flag=True, help="Also tick, in a Markdown file, the items that have landed.")
@click.option("--dry-run", is_flag=True, help="Draw the tasks that it would make, and change nothing.")
@json_option
def import_(
    paths: tuple[str, ...], format_name: str, ready: bool, tick: bool, dry_run: bool, as_json: bool
) -> None:
    """Make tasks from a backlog file or folder; - reads standard input.

    They are drafts unless you say --ready. Finished items are left out. Run it again after the file has
    changed: it adds what is new, updates drafts, and makes no duplicate. It makes .team/ if there is none.

    Formats: checklist, headings, h1 to h4, folder, speckit, kiro, openspec, json, taskmaster, beads,
    backlogmd, ralph, csv, jira and linear.

    \b
    Example:
      cmux-team import TODO.md --dry-run
      cmux-team import specs/001-login/tasks.md --ready
      cmux-team import TODO.md --tick
    """
    existing = nearest_team()
    team = existing or Team(project_root(Path.cwd().resolve()))
    files = [Path(path) for path in paths if path != "-"]
    text = _read_stdin() if "-" in paths else None
    run = partial(
        backlog.import_backlog,
        team,
        current_caller(team),
        files,
        text=text,
        format_name=format_name,
        ready=ready,
        tick=tick,
    )
    if not (existing or dry_run):
        from cmux_team.ui.cli.lifecycle import init  # it is slow to import, and needed only once

        run(dry_run=True)  # a backlog that cannot be read leaves no team behind
        with redirect_stdout(sys.stderr):
            click.get_current_context().invoke(init)
    result = run(dry_run=dry_run)
    if as_json:
        echo_json(backlog.as_json(result) | {"dry_run": dry_run})
    else:
        _print(result, dry_run)
    for warning in result.warnings:
        echo_err(f"Warning: {warning}")
    if dry_run:
        return
    if drafts := [each.entry.id for each in result.tasks if each.entry.status is Status.DRAFT]:
        echo_err(f"Start the drafts with `cmux-team update-task {format_ids(drafts)} --ready`.")
    if backlog.needs_start(team, result):
        echo_err(str(NOT_RUNNING))


def _read_stdin() -> str:
    content = sys.stdin.buffer.read(MAX_BACKLOG_BYTES + 1)
    if len(content) > MAX_BACKLOG_BYTES:
        raise TeamError(f"The input is over the limit of {MAX_BACKLOG_BYTES:,} bytes. Split it.")
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()


def _print(result: backlog.ImportResult, dry_run: bool) -> None:
    named = [each for each in result.left_out if each.reason is not backlog.ItemState.FINISHED]
    if (finished := len(result.left_out) - len(named)) > MAX_FINISHED_NAMED:
        lines = [f"Left out (finished): {finished:,} items"]
    else:
        lines, named = [], result.left_out
    lines += [f"Left out ({each.reason}): {each.title}" for each in named]
    if dry_run:
        lines += draw_graph(each.entry.task for each in result.tasks if each.entry.is_open)
    else:
        changed = [each for each in result.tasks if each.action is not backlog.ImportAction.UNCHANGED]
        lines += [f"{action.capitalize()} {entry.id} {entry.task.title}" for entry, action in changed]
    lines += [f"{'Would tick' if dry_run else 'Ticked'} {each.task_id} {each.title}" for each in result.ticks]
    counts = Counter(each.action for each in result.tasks)
    totals = [
        f"{counts[action]} {action}"
        for action in backlog.ImportAction
        if counts[action] or action == "created"
    ]
    lines.append(
        f"Read as {', '.join(result.formats)}: {', '.join(totals)}, {len(result.left_out)} left out."
    )
    if dry_run:
        lines.append("This was a dry run, so nothing was changed.")
    echo("\n".join(lines))
