"""`events`."""

import json

import click
import msgspec

from cmux_team.model.events import Event
from cmux_team.model.task import parse_id
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time
from cmux_team.ui.cli.output import echo, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.logs import read_events


@click.command()
@click.option("--task", metavar="ID", help="Only the events of this task.")
@click.option("--since", metavar="DURATION", help="Only those of the last 45m, 8h or 2d.")
@click.option("--follow", is_flag=True, help="Go on printing new events, until interrupted.")
@json_option
def events(task: str | None, since: str | None, follow: bool, as_json: bool) -> None:
    """Print the team's history, one event a line. With --json, each line is one object.

    \b
    Example:
      cmux-team events --task 12 --since 8h
    """
    team, _ = team_and_caller()
    for event in read_events(team, parse_id(task) if task else None, since, follow=follow):
        if as_json:
            click.echo(_json_line(event))
        else:
            echo(_text_line(event))


def _text_line(event: Event) -> str:
    who = f" ({event.by})" if event.by else ""
    time, subject = clock_time(event.time, seconds=True), event.task_id or "team"
    return f"{time}  {subject:<4}  {event.kind()}{who}  {one_line(event.detail, 200)}".rstrip()


def _json_line(event: Event) -> str:
    fields = msgspec.structs.asdict(event) | {"task_id": event.task_id or None, "by": event.by or None}
    return json.dumps({"kind": event.kind(), **fields}, default=msgspec.to_builtins)
