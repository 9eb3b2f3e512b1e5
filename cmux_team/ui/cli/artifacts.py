"""`artifacts`."""

import os

import click
import msgspec

from cmux_team.actions import artifacts as operations
from cmux_team.model.task import parse_id
from cmux_team.ui.cli.options import Command, text_from
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.team import find_team

_TYPE = click.Choice(operations.TYPES, case_sensitive=False)


def _task_id(ctx: click.Context, param: click.Parameter, text: str | None) -> str:
    return parse_id(text) if text else ""


def _filters(command: Command) -> Command:
    """The keyword arguments of `operations.list_artifacts`."""
    command = click.option("--tag", help="Only those with this tag.")(command)
    command = click.option("--task", "task_id", metavar="ID", callback=_task_id, help="Only its own.")(
        command
    )
    return click.option("--type", "kind", type=_TYPE, help="Only this type.")(command)


@click.group(invoke_without_command=True)
@_filters
@json_option
@click.pass_context
def artifacts(ctx: click.Context, /, as_json: bool, **filters: str | None) -> None:
    """Save and find notes that stay useful after a task ends.

    \b
    Example:
      cmux-team artifacts search "retry policy"
    """
    if not ctx.invoked_subcommand:
        _list("", filters, as_json)


@artifacts.command("list")
@_filters
@json_option
def list_artifacts(as_json: bool, **filters: str | None) -> None:
    """List the artifacts.

    \b
    Example:
      cmux-team artifacts list --type decision --task 12
    """
    _list("", filters, as_json)


@artifacts.command()
@click.argument("name", metavar="ID")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print one artifact.

    \b
    Example:
      cmux-team artifacts show A003
    """
    team = find_team()
    artifact = operations.find_artifact(team, name)
    _warn([artifact])
    if as_json:
        echo_json(artifact)
    else:
        echo(operations.artifact_text(team, artifact))


@artifacts.command()
@click.argument("words", nargs=-1, required=True)
@_filters
@json_option
def search(words: tuple[str, ...], as_json: bool, **filters: str | None) -> None:
    """Find artifacts with all these words in their title, tags or body, in any order and letter case.

    \b
    Example:
      cmux-team artifacts search 認証
    """
    _list(" ".join(words), filters, as_json)


@artifacts.command()
@click.argument("file", default="-", type=click.Path(readable=False))
@click.option("--type", "kind", type=_TYPE, help="Required, unless the text's front matter has it.")
@click.option("--title", help="Required, unless the text's front matter has it.")
@click.option("--task", "task_id", metavar="ID", callback=_task_id, help="By default an agent's own task.")
@click.option("--tags", default="", help="Separated by commas.")
def add(file: str, kind: str | None, title: str | None, task_id: str, tags: str) -> None:
    """Number a new artifact and write its front matter. Without FILE, it reads standard input.

    \b
    Example:
      cmux-team artifacts add notes.md --type decision --title "Why SQLite" --tags storage
    """
    team, caller = team_and_caller()
    body = text_from(None, file) or ""
    if not (kind and title) and not body.lstrip().startswith("---"):
        raise click.UsageError(f"Missing option '{'--title' if kind else '--type'}'.")
    artifact, is_new = operations.add_artifact(
        team,
        caller,
        kind=kind or "",
        title=title or "",
        body=body,
        tags=[tag.strip() for tag in tags.split(",") if tag.strip()],
        task_id=task_id,
        role=os.environ.get("CMUX_TEAM_ROLE", ""),
    )
    echo(f"ARTIFACT_ID={artifact.id} FILE={artifact.file}")
    if not is_new:
        echo_err(f"Your task had saved {artifact.id} with this title. It now has this text.")


@artifacts.command()
@click.argument("names", nargs=-1, required=True, metavar="ID...")
def remove(names: tuple[str, ...]) -> None:
    """Remove artifacts. Their files move to .team/artifacts/archived/.

    \b
    Example:
      cmux-team artifacts remove A003 A004
    """
    team, caller = team_and_caller()
    for artifact in operations.remove_artifacts(team, caller, " ".join(names).replace(",", " ").split()):
        echo(f"Removed {artifact.id} {artifact.title}")


@artifacts.command()
@json_option
def validate(as_json: bool) -> int:
    """List every problem in the artifacts' front matter. Exits 1 if there is one.

    \b
    Example:
      cmux-team artifacts validate
    """
    every = operations.list_artifacts(find_team())
    problems = [problem for artifact in every for problem in artifact.problems]
    if as_json:
        echo_json(problems)
    else:
        echo("\n".join(problems) or f"All {len(every)} artifacts are valid.")
    return int(bool(problems))


def _list(words: str, filters: dict[str, str | None], as_json: bool) -> None:
    given = {name: value for name, value in filters.items() if value}
    found = operations.list_artifacts(find_team(), words, **given)
    _warn(found)
    if as_json:
        echo_json(
            [
                {key: value for key, value in msgspec.structs.asdict(each).items() if key != "body"}
                for each in found
            ]
        )
    elif found:
        echo_table([("ID", "TYPE", "TASK", "TITLE"), *((a.id, a.type, a.task, a.title) for a in found)])
    else:
        echo_err("There are no such artifacts.")


def _warn(found: list[operations.Artifact]) -> None:
    for artifact in found:
        for problem in artifact.problems:
            echo_err(f"Warning: {problem}")
