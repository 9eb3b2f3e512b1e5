"""The `cmux-team` command: finds the sub-command, loads only that, and turns errors into messages."""

import errno
import os
import sys
from importlib import import_module
from keyword import iskeyword
from typing import NoReturn

import click

from cmux_team import __version__
from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.ui.cli.output import echo_err

USAGE_ERROR = 64  # click's own 2 means time-out here
INTERRUPTED = 130

# Help section -> command -> its module in this package. The function has the command's name.
SECTIONS = {
    "Run the team": {
        "init": "lifecycle",
        "start": "lifecycle",
        "demo": "demo",
        "attach": "lifecycle",
        "dashboard": "frontends",
        "web": "frontends",
        "pause": "lifecycle",
        "resume": "lifecycle",
        "stop": "lifecycle",
        "doctor": "maintenance",
        "gc": "maintenance",
        "completion": "maintenance",
    },
    "Hand over work (people and agents)": {
        "create-task": "task_editing",
        "update-task": "task_editing",
        "import": "import_backlog",
        "answer": "task_control",
        "plan": "plan",
        "approve-task": "task_control",
        "close-task": "task_control",
        "abort-task": "task_control",
        "restart-task": "task_control",
        "delete-task": "task_control",
        "revert-task": "task_control",
        "take-task": "task_control",
        "submit-task": "task_control",
    },
    "Follow it (people and agents)": {
        "status": "status",
        "report": "report",
        "events": "events",
        "tasks": "task_reading",
        "show-task": "task_reading",
        "diff": "task_reading",
        "await-task": "await_task",
        "artifacts": "artifacts",
        "trace": "trace",
        "cost": "cost",
        "stats": "stats",
    },
    "Direct agents (leads and people)": {
        "spawn-agent": "agents",
        "await-agent": "agents",
        "send-agent": "agents",
        "kill-agent": "agents",
        "agents": "agents",
    },
    "Give agents knowledge": {
        "skills": "skills",
        "prompt": "prompt",
        "delegate": "delegate",
        "mcp": "frontends",
    },
    "Work from GitHub": {
        "github": "github",
        "iterate": "github",
        "review": "github",
    },
}
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}


def sections() -> dict[str, list[str]]:
    """The commands under each heading of the help."""
    listed = {title: list(names) for title, names in SECTIONS.items()}
    return listed | ({"More actions": more} if (more := list(_table_commands())) else {})


def _table_commands() -> dict[str, click.Command]:
    from cmux_team.ui.cli.task_control import table_commands

    return {name: command for name, command in table_commands().items() if name not in MODULES}


class LazyCommands(click.Group):
    """Imports only the command that runs, to keep the start fast: agents call the CLI very often."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MODULES, *_table_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            if (found := _table_commands().get(cmd_name)) or ctx.resilient_parsing:
                return found
            ctx.fail(f"There is no command {cmd_name!r}.{did_you_mean(cmd_name, self.list_commands(ctx))}")
        module = import_module(f"cmux_team.ui.cli.{MODULES[cmd_name]}")
        function = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name.replace("-", "_")
        command: click.Command = getattr(module, function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in sections().items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(name, cmd.get_short_help_str(80)) for name, cmd in commands if cmd])


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cmux-team")
@click.option("--debug", is_flag=True, expose_value=False, help="Show the traceback of an error.")
def cli() -> None:
    """Hand a backlog to coding agents, and come back to tested commits.

    \b
    Example:
      cmux-team start
      cmux-team create-task --title "Add a --verbose flag" --ready
    """


def main() -> NoReturn:
    args = sys.argv[1:]
    if args[-1:] == ["--debug"] and "run" not in args[:3]:  # after `skills run`, it is the script's
        args.insert(0, args.pop())
    debug = args[:1] == ["--debug"]
    try:
        sys.exit(cli.main(args, prog_name="cmux-team", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(USAGE_ERROR if isinstance(error, click.UsageError) else 1)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except Exception as error:
        if debug:
            raise
        echo_err(f"Error: {_explain(error)}")
        sys.exit(1)


def _explain(error: BaseException) -> str:
    match error:
        case BaseExceptionGroup():
            return _explain(error.exceptions[0])
        case TeamError():
            return str(error)
        case UnicodeError():
            return "The text given is not valid UTF-8. Convert it, and try again."
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"The disk is full, so {error.filename or 'a file'} was left as it was. Free some space."
        case OSError(errno=int(number)):
            return f"{error.filename or 'The system refused'}: {os.strerror(number)}."
    return f"{type(error).__name__}: {error}. This is a bug; `cmux-team --debug ...` shows where."
