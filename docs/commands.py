"""Prints commands.md from the help texts. `make docs` runs it, and a test checks that the page is current."""

from collections.abc import Iterator

import click

from cmux_team.ui.cli.main import cli, sections

INTRODUCTION = """\
# Commands

This page is generated from `cmux-team COMMAND --help`, by `make docs`.

- Results go to stdout; progress, hints and errors to stderr. `--debug` shows an error's traceback.
- An error exits 1, a time-out 2 and a usage error 64.
- `12`, `012`, `T012` and `#12` name the same task. Lists and ranges, as in `3,5-9`, name several.
- The team is the nearest `.team/` at or above the current folder, within its repository. In a task's worktree
  it is the team that made the worktree. `CMUX_TEAM_ROOT` counts only outside any repository.
"""


def page() -> str:
    root = click.Context(cli, info_name="cmux-team", terminal_width=100)
    parts = [INTRODUCTION]
    for title, names in sections().items():
        parts.append(f"## {title}\n")
        for name in names:
            parts += [f"### {name}\n", "```text\n" + "\n\n".join(helps(root, name)) + "\n```\n"]
    return "\n".join(parts)


def helps(parent: click.Context, name: str) -> Iterator[str]:
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name)
    yield "\n".join(
        line for line in context.get_help().splitlines() if "Show this message" not in line
    ).removesuffix("\n\nOptions:")
    if isinstance(command, click.Group):
        for sub_command in command.list_commands(context):
            if not command.get_command(context, sub_command).hidden:
                yield from helps(context, sub_command)


if __name__ == "__main__":
    print(page(), end="")
