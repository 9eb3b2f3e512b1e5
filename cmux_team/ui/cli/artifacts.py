"""`artifacts`."""

import os

import click
import msgspec

from cmux_team.api import artifacts as operations
from cmux_team.api.team import find_team
from cmux_team.model.ids import parse_id
from cmux_team.ui.cli.options import text_from
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def artifacts(ctx: click.Context, as_json: bool) -> None:
    """Save and find notes that stay useful after a task ends.

    \b
    Example:
      cmux-team artifacts search "retry policy"
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(list_artifacts, as_json=as_json)


@artifacts.command("list")
@json_option
def list_artifacts(as_json: bool) -> None:
    """List every artifact.

    \b
    Example:
      cmux-team artifacts list --json
    """
    _print(operations.list_artifacts(find_team()), as_json)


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
@click.argument("text")
@json_option
def search(text: str, as_json: bool) -> None:
    """Find literal text in titles, tags and bodies, in any letter case.

    \b
    Example:
      cmux-team artifacts search 認証
    """
    _print(operations.list_artifacts(find_team(), containing=text), as_json)


@artifacts.command()
@click.argument("file", default="-", type=click.Path(readable=False))
@click.option("--type", "kind", required=True, type=click.Choice(operations.TYPES, case_sensitive=False))
@click.option("--title", required=True)
@click.option("--task", metavar="ID", help="By default an agent's own task.")
@click.option("--tags", default="", help="Separated by commas.")
def add(file: str, kind: str, title: str, task: str | None, tags: str) -> None:
    """Number a new artifact and write its front matter. Without FILE, it reads standard input.

    \b
    Example:
      cmux-team artifacts add notes.md --type decision --title "Why SQLite" --tags storage
    """
    team, caller = team_and_caller()
    artifact = operations.add_artifact(
        team,
        caller,
        kind=kind,
        title=title,
        body=text_from(None, file) or "",
        tags=[tag.strip() for tag in tags.split(",") if tag.strip()],
        task_id=parse_id(task) if task else "",
        role=os.environ.get("CMUX_TEAM_ROLE", ""),
    )
    echo(f"ARTIFACT_ID={artifact.id} FILE={artifact.file}")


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


def _print(found: list[operations.Artifact], as_json: bool) -> None:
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
