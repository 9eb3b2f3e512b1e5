"""`trace`: lists, searches and shows the agents' model requests."""

import sys
from typing import TYPE_CHECKING

import click

from cmux_team.errors import TeamError
from cmux_team.model.spend import format_tokens
from cmux_team.model.task import parse_id
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.team import Team

if TYPE_CHECKING:
    from cmux_team.trace.lookup import RecordedRequest

POSITIVE = click.IntRange(1, 2**62)


@click.command()
@click.argument("task_argument", metavar="[TASK]", required=False)
@click.option("--task", "--task-id", "task", metavar="ID", help="Only this task's requests, as with TASK.")
@click.option("--role", help="Only this role's requests.")
@click.option("--search", metavar="TEXT", help="Find where this literal text entered a conversation.")
@click.option("--limit", type=POSITIVE, metavar="N", default=20, help="List this many at most (20).")
@click.option("--show", type=POSITIVE, metavar="ID", help="Read one request: its new turns and the reply.")
@click.option("--full", is_flag=True, help="With --show: shorten nothing, and add the earlier turns.")
@click.option("--request", is_flag=True, help="With --show: print the request's body.")
@click.option("--response", is_flag=True, help="With --show: print the reply's body.")
@json_option
def trace(
    task_argument: str | None,
    task: str | None,
    role: str | None,
    search: str | None,
    limit: int,
    show: int | None,
    full: bool,
    request: bool,
    response: bool,
    as_json: bool,
) -> None:
    """List, search and read the agents' model requests.

    \b
    Example:
      cmux-team trace 12
      cmux-team trace --search "foo-bar.baz()"
      cmux-team trace --show 431
    """
    from cmux_team.skills.discovery import ALIASES
    from cmux_team.trace.lookup import find_requests, read_transcript, render_request, unknown_filter

    modes = sum([full, request, response])
    if modes > 1 or (modes and show is None):
        raise click.UsageError("Give at most one of --full, --request and --response, with --show ID.")
    task_ids = {parse_id(given) for given in (task_argument, task) if given}
    if len(task_ids) > 1:
        raise click.UsageError("Give one task, as TASK or with --task.")
    team, task_id = team_and_caller()[0], next(iter(task_ids), None)
    if show is None:
        role = role and ALIASES.get(role.lower(), role.lower())
        found = find_requests(team, task_id=task_id, role=role, search=search, limit=limit + 1)
        if not found and (unknown := unknown_filter(team, task_id, role)):
            raise TeamError(unknown)
        if as_json:
            echo_json(found[:limit])
        else:
            _list(found, limit, is_filtered=bool(task_id or role or search))
    elif request or response:
        _print_body(team, show, request)
    elif as_json:
        echo_json(read_transcript(team, show))
    else:
        echo(render_request(team, show, full=full))


def _list(found: list["RecordedRequest"], limit: int, *, is_filtered: bool) -> None:
    if not found:
        echo_err("No request matches." if is_filtered else "No request has been recorded yet.")
    elif found[0].found_in:
        echo_table([("ID", "TIME", "AGENT", "IN", "EXCERPT"), *map(_hit_row, found[:limit])])
    else:
        titles = ("ID", "TIME", "AGENT", "MODEL", "TOOK", "IN", "OUT", "COST", "STATUS", "DID")
        echo_table([titles, *map(_request_row, found[:limit])])
        if any(request.estimated for request in found[:limit]):
            echo_err("A cost that starts with ~ is an estimate.")
    if len(found) > limit:
        echo_err(f"These are the newest {limit}; --limit lists more.")


def _hit_row(hit: "RecordedRequest") -> tuple[object, ...]:
    return hit.id, clock_time(epoch(hit.time)), hit.agent_id, hit.found_in, hit.excerpt


def _request_row(request: "RecordedRequest") -> tuple[object, ...]:
    from cmux_team.trace.lookup import describe_cost

    return (
        request.id,
        clock_time(epoch(request.time)),
        request.agent_id,
        one_line(request.model or request.path, 40),
        f"{request.duration_ms / 1000:.1f}s",
        format_tokens(request.input_tokens + request.cache_read_tokens + request.cache_write_tokens),
        format_tokens(request.output_tokens),
        describe_cost(request),
        request.status or "-",
        one_line(request.error or request.summary, 60),
    )


def _print_body(team: Team, request_id: int, of_request: bool) -> None:
    """Print the exact bytes, except to a terminal, which would run any escape codes in them."""
    from cmux_team.trace.lookup import fetch_request

    _, bodies = fetch_request(team, request_id)
    body = bodies.request if of_request else bodies.response
    if not body:
        echo_err(f"Request {request_id} has no such body.")
    elif sys.stdout.isatty():
        echo(body.decode(errors="replace"))
    else:
        click.echo(body, nl=False)
