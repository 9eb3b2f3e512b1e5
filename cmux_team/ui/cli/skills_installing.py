"""`skills add`, `update` and `remove`, which only a person may run."""

from typing import TYPE_CHECKING

import click

from cmux_team.api.team import Team
from cmux_team.model.permissions import Permission
from cmux_team.ui.cli.output import note, say, say_table
from cmux_team.ui.context import team_and_caller

if TYPE_CHECKING:
    from cmux_team.skills.install import Report

force_option = click.option("--force", is_flag=True, help="Go ahead even if that discards files or edits.")


@click.command()
@click.argument("source")
@click.option("--plugin", metavar="NAME", help="Which plugin of a marketplace.")
@click.option("--skill", "only", metavar="NAME", multiple=True, help="Only this skill. Can be repeated.")
@click.option("--ref", metavar="REF", help="A branch, tag or commit, which `update` then keeps to.")
@force_option
def add(source: str, plugin: str | None, only: tuple[str, ...], ref: str | None, force: bool) -> None:
    """Copy skills from a folder, a git URL or a marketplace into .team/skills/.

    None of their code runs. Each is pinned in .team/skills.lock.

    \b
    Example:
      cmux-team skills add ../our-skills --skill release-notes
      cmux-team skills add github:anthropics/skills --plugin example-skills
    """
    from cmux_team.skills import install
    from cmux_team.skills.lock import Origin

    _tell(install.add(_own_team(), Origin(source, ref, plugin), only, force=force))


@click.command()
@click.argument("names", nargs=-1)
@force_option
def update(names: tuple[str, ...], force: bool) -> None:
    """Bring added skills up to date with their sources: all, or those named.

    \b
    Example:
      cmux-team skills update
    """
    from cmux_team.skills import install

    _tell(install.update(_own_team(), names, force=force))


@click.command()
@click.argument("names", nargs=-1, required=True)
@force_option
def remove(names: tuple[str, ...], force: bool) -> None:
    """Remove skills that were added.

    \b
    Example:
      cmux-team skills remove release-notes
    """
    from cmux_team.skills import install

    for name in install.remove(_own_team(), names, force=force):
        say(f"removed  {name}")


def _own_team() -> Team:
    team, caller = team_and_caller()
    caller.require(Permission.ADMIN)
    return team


def _tell(report: "Report") -> None:
    say_table((change.outcome, change.name, (change.commit or "")[:12]) for change in report.changes)
    for text in report.notes:
        note(f"Warning: {text}")
    if not report.changes:
        note("No skill has been added. `cmux-team skills add SOURCE` adds some.")
    elif any(change.outcome != "unchanged" for change in report.changes):
        note("Agents will follow these skills. Read them, then commit .team/skills/ and .team/skills.lock.")
