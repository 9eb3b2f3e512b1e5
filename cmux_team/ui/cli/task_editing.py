"""`create-task` and `update-task`."""

from typing import Any

import click

from cmux_team.actions import tasks
from cmux_team.actions.table import Done
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Priority, Status, TaskType, parse_id
from cmux_team.ui.cli.options import Command, task_ids, text_from, timeout_option
from cmux_team.ui.cli.output import echo, echo_err, echo_hints, echo_json, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.team import Team


def _choice(words: Any) -> click.Choice[str]:
    return click.Choice([str(word) for word in words], case_sensitive=False)


_OPTIONS = (
    click.option("--title", help="One line. It becomes the commit's subject."),
    click.option("--body", help="The task in Markdown; - reads standard input."),
    click.option("--body-file", type=click.Path(readable=False), help="A file with the body."),
    click.option("--priority", type=_choice(Priority), help="The default is medium."),
    click.option("--type", type=_choice(TaskType), help="A blocker is a question for a person."),
    click.option("--depends-on", multiple=True, metavar="IDS", help="Tasks to wait for: 3,4, or a title."),
    click.option("--accept", metavar="COMMAND", help="A shell command that its work must pass too."),
    click.option("--role", help="Give it to one agent of this role, with no Conductor."),
    click.option("--agent", help="The agent profile, such as claude or codex."),
    click.option("--model", help="The lead's model."),
    click.option("--base-branch", help="Land on this branch instead of the team's."),
    click.option("--exclusive/--no-exclusive", default=None, help="Run last, and alone."),
    click.option("--run-after-all/--no-run-after-all", default=None, help="Run after every ordinary task."),
    click.option("--verify/--no-verify", default=None, help="Have a Verifier write its tests, or not."),
    click.option("--review/--no-review", default=None, help="Have a Reviewer judge its work, or not."),
    click.option("--status", type=_choice([Status.DRAFT, Status.READY]), help="Only a ready task starts."),
    click.option("--ready", is_flag=True, help="The same as --status ready."),
    click.option("--wait", is_flag=True, help="Make it ready, then wait as await-task does."),
    timeout_option,
    json_option,
)


def _task_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command("create-task")
@_task_options
@click.option("--follows", metavar="ID", help="Landed work. The lead gets that task and its diff.")
@click.option(
    "--comment", "comments", multiple=True, metavar="FILE:LINE:TEXT", help="On a line of that diff."
)
def create_task(
    follows: str | None,
    comments: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> int:
    """File a task. It is a draft unless you say --ready.

    \b
    Example:
      cmux-team create-task --title "Add a --verbose flag" --ready --body - <<'EOF'
      Print each file's name as it is read. Add a test.
      EOF
      cmux-team create-task --follows 12 --comment "src/cli.py:40:Name it --quiet" --ready
    """
    if comments and not follows:
        raise click.UsageError("A comment is on landed work. Name that task with --follows.")
    if options["title"] is None and not follows:
        raise click.UsageError("Missing option '--title'.")
    team, caller = team_and_caller()
    body, status, fields = _read(options, wait)
    fields |= {"body": body or "", "ready": status is Status.READY}
    if follows:
        from cmux_team.actions.review import create_follow_up, parse_comment

        on_lines = [parse_comment(comment) for comment in comments]
        created = create_follow_up(team, caller, parse_id(follows), on_lines, **fields)
    else:
        created = tasks.create_task(team, caller, **fields)
    return _report(team, caller, created, wait, timeout, as_json)


@click.command("update-task")
@task_ids(required=False)
@click.option("--all", "every_draft", is_flag=True, help="Every draft, but no blocker, finding or decision.")
@_task_options
def update_task(
    ids: list[str], every_draft: bool, wait: bool, timeout: float | None, as_json: bool, **options: Any
) -> int:
    """Change tasks, or make drafts ready.

    \b
    Example:
      cmux-team update-task 3,5-9 --ready
      cmux-team update-task --all --ready
      cmux-team update-task 12 --priority high --depends-on ""
    """
    if every_draft == bool(ids):
        raise click.UsageError("Name a task, as in `12` or `--task-id 12`, or give --all for every draft.")
    team, caller = team_and_caller()
    body, status, fields = _read(options, wait)
    if body is None and status is None and not fields:
        raise click.UsageError("Say what to change, such as --ready or --title.")
    if every_draft and not (ids := tasks.draft_ids(team)):
        echo_err("There are no drafts. `cmux-team tasks` lists every task.")
    updated = tasks.update_tasks(team, caller, ids, body=body, status=status, **fields)
    return _report(team, caller, updated, wait, timeout, as_json)


def _read(options: dict[str, Any], wait: bool) -> tuple[str | None, Status | None, dict[str, Any]]:
    body = text_from(options.pop("body"), options.pop("body_file"))
    status, ready, depends_on = options.pop("status"), options.pop("ready"), options.pop("depends_on")
    if ready and status == Status.DRAFT:
        raise click.UsageError("Give --ready or --status draft, not both.")
    if ready or (wait and not status and options["type"] != TaskType.BLOCKER):
        status = Status.READY
    fields = {key: value for key, value in options.items() if value is not None}
    if depends_on:
        fields["depends_on"] = depends_on
    return body, Status(status) if status else None, fields


def _report(
    team: Team,
    caller: Caller,
    done: Done,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    entries = done.tasks
    if as_json:
        rows = [{"id": entry.id, "status": entry.status, "file": entry.path} for entry in entries]
        echo_json(rows if click.get_current_context().command is update_task else rows[0])
    else:
        for entry in entries:
            echo(f"TASK_ID={entry.id} FILE={entry.path}")
    echo_hints(done.hints, will_wait=wait)
    if wait and entries:
        from cmux_team.ui.cli.await_task import wait_for_tasks

        return wait_for_tasks(team, caller, [entry.id for entry in entries], timeout)
    return 0
