"""Arguments that several commands share."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from cmux_team.errors import TeamError
from cmux_team.model.task import parse_ids
from cmux_team.views.team import MAX_INPUT, nearest_team, read_input_file

Command = Callable[..., Any]

timeout_option = click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="S", help="Exit 2 after S seconds."
)
since_option = click.option(
    "--since", metavar="8h", help="How far back to look. By default, to when you last looked."
)


def complete_task_ids(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from cmux_team.model.text import printable
    from cmux_team.views.tasks import list_tasks

    try:
        entries = list_tasks(team).entries if (team := nearest_team()) else []
    except TeamError:
        return []
    matching = [entry for entry in entries if entry.id.startswith(incomplete)]
    return [CompletionItem(entry.id, help=printable(entry.task.title)) for entry in matching[-200:]]


def task_ids(*, required: bool = True, single: bool = False) -> Callable[[Command], Command]:
    """Gives the command `ids`, from its first arguments or from --task-id."""
    about = "The task." if single else "The tasks: 3, or 3,5-9."

    def decorate(command: Command) -> Command:
        @click.argument("given", nargs=-1, metavar="[ID]", shell_complete=complete_task_ids)
        @click.option(
            "--task-id", "named", multiple=True, metavar="ID", help=about, shell_complete=complete_task_ids
        )
        @wraps(command)
        def with_ids(given: tuple[str, ...], named: tuple[str, ...], **options: object) -> object:
            ids = parse_ids(",".join(given + named))
            if (required and not ids) or (single and len(ids) > 1):
                raise click.UsageError(f"Name {'one' if single else 'a'} task, as in `12` or `--task-id 12`.")
            return command(ids, **options)

        return with_ids

    return decorate


def text_from(inline: str | None, file: str | None = None, flag: str = "--body") -> str | None:
    """Text given on the command line, in a file, or as `-` on standard input."""
    if inline is not None and file is not None:
        raise click.UsageError(f"Give {flag} or {flag}-file, not both.")
    if "-" in (inline, file):
        text = sys.stdin.buffer.read(MAX_INPUT + 1)
        if len(text) > MAX_INPUT:
            raise TeamError(f"The input is over the limit of {MAX_INPUT:,} bytes. Shorten it.")
        return text.decode("utf-8-sig").replace("\r\n", "\n")
    return inline if file is None else read_input_file(Path(file))
