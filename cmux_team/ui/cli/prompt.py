"""`prompt`: print a prompt command's text, and list, search and set up prompt commands."""

import os
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, heading, json_option

if TYPE_CHECKING:
    from cmux_team.prompts.library import Library
    from cmux_team.prompts.registry import CommandListing

STDIN_NOTICE_DELAY = 5.0  # seconds of silence on stdin before we say what we are waiting for

agent_option = click.option(
    "--agent", default="climpt", metavar="NAME", help="Whose commands: those of the profiles NAME-<c1>."
)


class PromptGroup(click.Group):
    """What does not start with a sub-command is Climpt's command line, which click cannot read."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in self.commands:
            return super().parse_args(ctx, args)
        wants_help = not args or not set(args).isdisjoint(ctx.help_option_names)
        ctx.obj = args
        return super().parse_args(ctx, ["--help"] if wants_help else [])


@click.group(cls=PromptGroup, invoke_without_command=True, subcommand_metavar="C1 C2 C3 | COMMAND [ARGS]...")
@click.pass_context
def prompt(ctx: click.Context) -> None:
    """Print a prompt from .agent/climpt/, with its variables filled.

    Name it as C1 C2 C3, or as --config=PROFILE C2 C3. Stdin fills {input_text}. The profile `team` holds
    the manager's own messages.

    \b
      -c, --config PROFILE     In place of C1
      -e, --edition NAME       Use f_NAME.md, or else f_default.md
      -a, --adaptation NAME    Use f_<edition>_NAME.md if there is one
      -f, --from FILE          Fill {input_text_file}
      -o, --destination PATH   Fill {destination_path}; nothing is written
      --uv-NAME VALUE          Fill {uv-NAME}

    \b
    Example:
      echo "Fix the login" | cmux-team prompt git decide-branch working-branch
      cmux-team prompt search "review a pull request"
    """
    if not ctx.invoked_subcommand:
        _print_prompt(ctx, ctx.obj)


@prompt.command("list")
@click.argument("profile", required=False)
@agent_option
@json_option
def list_(profile: str | None, agent: str, as_json: bool) -> None:
    """List the prompt commands, or those of one profile.

    \b
    Example:
      cmux-team prompt list
      cmux-team prompt list team
    """
    from cmux_team.prompts.library import find_library

    library = find_library()
    only = library.profile(profile) if profile else None
    commands = _listing(library, only.agent if only else agent).commands
    commands = [command for command in commands if not only or command.c1 == only.c1]
    if as_json:
        echo_json(commands)
        return
    echo_table((command.name, one_line(command.description, 100)) for command in commands)
    if not commands:
        echo_err(f"There are no prompts in {library.folder}. `cmux-team prompt init` makes some.")
    elif not only and (others := set(library.profile_names()) - {command.c1 for command in commands}):
        echo_err(f"Other profiles, for `prompt list PROFILE`: {', '.join(sorted(others))}.")


@prompt.command()
@click.argument("queries", nargs=-1, required=True)
@click.option("--limit", default=3, type=click.IntRange(1), show_default=True, help="How many to show.")
@agent_option
@json_option
def search(queries: tuple[str, ...], limit: int, agent: str, as_json: bool) -> None:
    """Find prompt commands by what they do.

    Loose words make one query. Several quoted queries are ranked separately, then combined.

    \b
    Example:
      cmux-team prompt search commit changes
      cmux-team prompt search "run execute verify" "unit test"
    """
    from cmux_team.prompts.library import find_library
    from cmux_team.prompts.search import search as find

    are_words = all(len(query.split()) == 1 for query in queries)
    commands = _listing(find_library(), agent).commands
    hits = find(commands, [" ".join(queries)] if are_words else queries, limit)
    if as_json:
        echo_json(
            [msgspec.to_builtins(hit.command) | {"score": hit.score, "ranks": hit.ranks} for hit in hits]
        )
    else:
        echo_table(
            (hit.command.name, f"{hit.score:.3f}", one_line(hit.command.description, 100)) for hit in hits
        )
    if not hits:
        echo_err(
            f"Nothing matches among {len(commands):,} prompt commands. `cmux-team prompt list` shows them."
        )


@prompt.command()
@click.argument("c1")
@click.argument("c2")
@click.argument("c3")
@agent_option
@json_option
def describe(c1: str, c2: str, c3: str, agent: str, as_json: bool) -> None:
    """Show what a prompt command takes, and its files.

    \b
    Example:
      cmux-team prompt describe git decide-branch working-branch
    """
    from cmux_team.prompts.library import find_library
    from cmux_team.prompts.registry import describe as look_up

    command, files = look_up(find_library(), c1, c2, c3, agent)
    if as_json:
        echo_json(msgspec.to_builtins(command) | {"files": [str(file) for file in files]})
        return
    options = command.options
    takes = {"stdin": options.stdin, "-f FILE": options.file, "-o PATH": options.destination}
    heading(command.name)
    echo(command.description)
    rows = [
        ("Usage", command.usage),
        ("Editions", ", ".join(options.edition)),
        ("Adaptations", ", ".join(options.adaptation)),
        ("Takes", ", ".join(name for name, taken in takes.items() if taken) or "no input"),
        *((f"--uv-{name}", purpose) for name, purpose in command.variables.items()),
        *(("File", str(file)) for file in files),
    ]
    echo_table(rows, indent="  ")


@prompt.command()
def init() -> None:
    """Make .agent/climpt/ with a few prompts to start from. Safe to repeat.

    \b
    Example:
      cmux-team prompt init
    """
    from cmux_team.prompts.init import create_starter_prompts
    from cmux_team.prompts.library import Library, find_library
    from cmux_team.views.team import project_root

    nearest, top = find_library(), project_root(Path.cwd())
    library = nearest if nearest.folder.is_dir() and nearest.root.is_relative_to(top) else Library(top)
    for file in (written := create_starter_prompts(library)):
        echo(os.path.relpath(file))
    echo_err(
        "Next: `cmux-team prompt list`."
        if written
        else f"{library.folder} has prompts, and was left as it is."
    )


@prompt.command()
@agent_option
def registry(agent: str) -> None:
    """Write Climpt's registry.json from the prompts' front matter.

    \b
    Example:
      cmux-team prompt registry
    """
    from cmux_team.prompts.library import find_library
    from cmux_team.prompts.registry import registry_file, write_registry

    library = find_library()
    commands, warnings = write_registry(library, agent)
    _warn(warnings)
    echo(f"{os.path.relpath(registry_file(library, agent))} lists {len(commands):,} commands.")


@prompt.command()
@click.option(
    "--dir",
    "folder",
    default="~/.local/bin",
    type=click.Path(file_okay=False, path_type=Path),
    show_default=True,
    help="Where the commands go.",
)
@click.option("--force", is_flag=True, help="Replace other programs of the same names.")
def link(folder: Path, force: bool) -> None:
    """Make a climpt-<c1> command for each profile.

    \b
    Example:
      cmux-team prompt link
      climpt-git decide-branch working-branch
    """
    from cmux_team.prompts.init import link as make_links
    from cmux_team.prompts.library import find_library

    folder = folder.expanduser().absolute()
    for script in make_links(find_library(), folder, force=force):
        echo(str(script))
    if folder not in map(Path, os.get_exec_path()):
        echo_err(f"{folder} is not on your PATH. Add it to use these by name.")


def _print_prompt(ctx: click.Context, arguments: list[str]) -> None:
    from cmux_team.prompts import invocation
    from cmux_team.prompts.library import find_library

    try:
        call = invocation.parse_arguments(arguments)
    except invocation.BadArguments as error:
        hint = did_you_mean(arguments[0], prompt.commands)
        ctx.fail(f"{error}{hint if hint.endswith('?') else ''}")
    rendered = invocation.render(find_library(), call, piped_text)
    _warn([invocation.unfilled_warning(name) for name in rendered.unfilled])
    if sys.stdout.isatty():
        echo(rendered.text.removesuffix("\n"))
    else:
        click.echo(rendered.text.encode(), nl=False)  # the next program gets the text exactly


def piped_text() -> str:
    from cmux_team.prompts.invocation import MAX_INPUT

    if not sys.stdin or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], STDIN_NOTICE_DELAY)[0]:
        echo_err("Waiting for {input_text} on stdin. Add `< /dev/null` to go without.")
    if len(piped := sys.stdin.buffer.read(MAX_INPUT + 1)) > MAX_INPUT:
        raise TeamError(f"The input is over {MAX_INPUT // 2**20} MB. Save it, and name the file with -f.")
    return piped.decode("utf-8-sig")


def _listing(library: "Library", agent: str) -> "CommandListing":
    from cmux_team.prompts.registry import list_commands

    listing = list_commands(library, agent)
    _warn(listing.warnings)
    return listing


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        echo_err(f"Warning: {warning}")
