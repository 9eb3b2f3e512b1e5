"""`artifacts`."""

import os

import click
import msgspec

from cmux_team.api.caller import identify
from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_id
from cmux_team.model.text import one_line
from cmux_team.store import artifacts as store
from cmux_team.store.files import read_text
from cmux_team.store.team import find_team
from cmux_team.ui.cli.options import text_from
from cmux_team.ui.cli.output import json_option, note, say, say_json, say_table


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def artifacts(ctx: click.Context, as_json: bool) -> None:
    """Keep and find knowledge that outlives a task.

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
    _print(store.read_artifacts(find_team()), as_json)


@artifacts.command()
@click.argument("name", metavar="ID")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print one artifact.

    \b
    Example:
      cmux-team artifacts show A003
    """
    team, wanted = find_team(), store.artifact_id(name)
    if not (found := [artifact for artifact in store.read_artifacts(team) if artifact.id == wanted]):
        raise TeamError(f"There is no artifact {wanted}. `cmux-team artifacts` lists them.")
    _warn(found)
    if as_json:
        say_json(found[0])
    else:
        say(read_text(team.root / found[0].file, store.MAX_BYTES))


@artifacts.command()
@click.argument("text")
@json_option
def search(text: str, as_json: bool) -> None:
    """Find literal text in titles, tags and bodies, in any letter case.

    \b
    Example:
      cmux-team artifacts search 認証
    """
    every = store.read_artifacts(find_team())
    query = one_line(text).casefold()
    _print(
        [
            each
            for each in every
            if query in one_line(" ".join([each.title, *each.tags, each.body])).casefold()
        ],
        as_json,
    )


@artifacts.command()
@click.argument("file", default="-", type=click.Path(readable=False))
@click.option("--type", "kind", required=True, type=click.Choice(store.TYPES, case_sensitive=False))
@click.option("--title", required=True)
@click.option("--task", metavar="ID", help="By default an agent's own task.")
@click.option("--tags", default="", help="Separated by commas.")
def add(file: str, kind: str, title: str, task: str | None, tags: str) -> None:
    """Number a new artifact and write its front matter. Without FILE, it reads standard input.

    \b
    Example:
      cmux-team artifacts add notes.md --type decision --title "Why SQLite" --tags storage
    """
    team = find_team()
    caller = identify(team)
    artifact = store.Artifact(id="", file="", type=kind, title=title, body=text_from(None, file) or "")
    artifact.author = os.environ.get("CMUX_TEAM_ROLE", caller.agent_id) if caller.agent_id else "person"
    artifact.task = parse_id(task) if task else caller.task_id
    artifact.tags = tuple(filter(None, map(str.strip, tags.split(","))))
    store.add_artifact(team, artifact)
    say(f"ARTIFACT_ID={artifact.id} FILE={artifact.file}")


@artifacts.command()
@json_option
def validate(as_json: bool) -> int:
    """Name every fault in the artifacts' front matter. Exits 1 if there is one.

    \b
    Example:
      cmux-team artifacts validate
    """
    every = store.read_artifacts(find_team())
    problems = [problem for artifact in every for problem in artifact.problems]
    if as_json:
        say_json(problems)
    else:
        say("\n".join(problems) or f"All {len(every)} artifacts are sound.")
    return int(bool(problems))


def _print(found: list[store.Artifact], as_json: bool) -> None:
    _warn(found)
    if as_json:
        say_json(
            [
                {key: value for key, value in msgspec.structs.asdict(each).items() if key != "body"}
                for each in found
            ]
        )
    elif found:
        say_table([("ID", "TYPE", "TASK", "TITLE"), *((a.id, a.type, a.task, a.title) for a in found)])
    else:
        note("There are no such artifacts.")


def _warn(found: list[store.Artifact]) -> None:
    for artifact in found:
        for problem in artifact.problems:
            note(f"Warning: {problem}")
