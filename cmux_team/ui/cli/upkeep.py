"""`doctor`, `gc` and `completion`."""

from pathlib import Path

import click

from cmux_team.ui.cli.output import json_option, note, say, say_json, say_table
from cmux_team.ui.context import team_and_caller


@click.command()
@click.option(
    "--live", is_flag=True, help="Also run one tiny task with your real agent. It costs a few cents."
)
@json_option
def doctor(live: bool, as_json: bool) -> int:
    """Find what is missing, and say how to get it.

    \b
    Example:
      cmux-team doctor --live
    """
    from cmux_team.api.doctor import examine, prove_agent, settings_here

    findings = list(examine(Path.cwd()))
    if live and all(finding.ok for finding in findings):
        note("Running one task in a scratch repository...")
        findings.append(prove_agent(settings_here(Path.cwd()), note))
    if as_json:
        say_json([finding._asdict() for finding in findings])
    else:
        say_table(("ok" if ok else "FAIL", subject, detail) for ok, subject, detail in findings)
    return int(not all(finding.ok for finding in findings))


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def gc(dry_run: bool, as_json: bool) -> None:
    """Remove merged branches, stray worktrees, old logs and old traces.

    \b
    Example:
      cmux-team gc --dry-run
    """
    from cmux_team.api.housekeeping import collect

    team, caller = team_and_caller()
    found = collect(team, caller, dry_run=dry_run)
    if as_json:
        say_json(
            [
                {"what": each.what, "remove": bool(each.remove), "kept_because": each.kept_because}
                for each in found
            ]
        )
        return
    for each in found:
        say(
            f"{'Would remove' if dry_run else 'Removed'} {each.what}"
            if each.remove
            else f"Kept {each.what}: {each.kept_because}"
        )
    if not any(each.remove for each in found):
        say("Nothing to remove.")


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
    say(completer(ctx.find_root().command, {}, "cmux-team", "_CMUX_TEAM_COMPLETE").source())
