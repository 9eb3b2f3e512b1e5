"""`doctor`, `gc` and `completion`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller

if TYPE_CHECKING:
    from cmux_team.lifecycle.prerequisites import Diagnostic


@click.command()
@click.option(
    "--live", is_flag=True, help="Also run one tiny task with your real agent. It costs a few cents."
)
@click.option(
    "--quick", is_flag=True, help="Do not make a worktree, or try the sandbox, `setup` and `check`."
)
@json_option
def doctor(live: bool, quick: bool, as_json: bool) -> int:
    """Find what is missing, and say how to get it.

    It sends a message through tmux, and runs a command in the agent's sandbox. It runs `setup` and `check`
    in a clean checkout of the base, and suggests settings that the team lacks.

    \b
    Example:
      cmux-team doctor --live
    """
    from cmux_team.doctor import diagnose, settings_for, smoke_test_agent

    diagnostics = diagnose(Path.cwd(), echo_err, quick=quick)
    if live and all(diagnostic.ok for diagnostic in diagnostics):
        echo_err("Running one task in a scratch repository...")
        diagnostics.append(smoke_test_agent(settings_for(Path.cwd()), echo_err))
    if as_json:
        echo_json([diagnostic._asdict() for diagnostic in diagnostics])
    else:
        echo_table(row for diagnostic in diagnostics for row in _rows(diagnostic))
    return int(not all(diagnostic.ok for diagnostic in diagnostics))


def _rows(diagnostic: "Diagnostic") -> list[tuple[str, str, str]]:
    verdict = "note" if diagnostic.warning else "ok" if diagnostic.ok else "FAIL"
    first, *others = diagnostic.detail.split("\n")
    return [(verdict, diagnostic.subject, first), *(("", "", line) for line in others)]


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def gc(dry_run: bool, as_json: bool) -> None:
    """Remove merged branches, stray worktrees, old logs and old traces.

    \b
    Example:
      cmux-team gc --dry-run
    """
    from cmux_team.lifecycle.gc import collect_garbage

    team, caller = team_and_caller()
    found = collect_garbage(team, caller, dry_run=dry_run)
    if as_json:
        echo_json(
            [
                {"what": each.what, "remove": bool(each.remove), "kept_because": each.kept_because}
                for each in found
            ]
        )
        return
    for each in found:
        echo(
            f"{'Would remove' if dry_run else 'Removed'} {each.what}"
            if each.remove
            else f"Kept {each.what}: {each.kept_because}"
        )
    if not any(each.remove for each in found):
        echo("Nothing to remove.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and task ids.

    \b
    Example:
      eval "$(cmux-team completion bash)"
      cmux-team completion fish | source
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    echo(completer(ctx.find_root().command, {}, "cmux-team", "_CMUX_TEAM_COMPLETE").source())
