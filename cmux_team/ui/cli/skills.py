"""`skills`: list, read, check, create, install and run Agent Skills."""

import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Permission
from cmux_team.model.text import one_line
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.team import Team, find_team, nearest_team, project_root

if TYPE_CHECKING:
    from cmux_team.skills.discovery import DiscoveredSkills
    from cmux_team.skills.install import InstallReport
    from cmux_team.skills.skill import Skill


class OrderedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=OrderedGroup)
def skills() -> None:
    """Manage the Agent Skills and roles that agents can use.

    \b
    Example:
      cmux-team skills list
      cmux-team skills add github:anthropics/skills --plugin example-skills
    """


@skills.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List skills and roles, with the estimated tokens of each level.

    \b
    Example:
      cmux-team skills list --json
    """
    from cmux_team.skills.injection import tokens

    found = _all_skills()
    if as_json:
        echo_json([_skill_json(skill) for skill in found.skills])
    else:
        rows = [
            (s.name, s.kind, *(f"{count:,}" for count in tokens(s)), one_line(s.description, 60))
            for s in found.skills
        ]
        echo_table([("NAME", "KIND", "AT START", "BODY", "FILES", "DESCRIPTION"), *rows])
        total = sum(tokens(skill).metadata for skill in found.skills)
        echo(f"\nFigures are estimated tokens. An agent starts with {total:,} for skills, and its own role.")
        for skill in found.skills:
            _warn(skill)
    _warn_skipped(found)


@skills.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print a skill's instructions, and the names of its other files.

    \b
    Example:
      cmux-team skills show reviewer
    """
    from cmux_team.skills.injection import content

    skill = _all_skills().named(name)
    if as_json:
        echo_json(
            _skill_json(skill) | {"body": skill.body, "resources": [str(path) for path in skill.resources()]}
        )
    else:
        echo(content(skill))
        _warn(skill)


@skills.command()
@json_option
def catalog(as_json: bool) -> None:
    """Print what an agent is told at the start: names, descriptions and locations.

    \b
    Example:
      cmux-team skills catalog
    """
    from cmux_team.skills.discovery import find_skills, skill_places
    from cmux_team.skills.injection import catalog as as_text

    found = find_skills(skill_places(nearest_team()))
    offered = [skill for skill in found.skills if skill.is_for_models]
    if as_json:
        echo_json(
            [{"name": s.name, "description": s.description, "location": str(s.location)} for s in offered]
        )
    elif offered:
        echo(as_text(offered))
    else:
        echo_err("There are no skills to offer. `cmux-team skills new NAME` makes one.")
    _warn_skipped(found)


@skills.command()
@click.argument("targets", nargs=-1, metavar="[PATH|NAME]...")
@json_option
@click.pass_context
def validate(ctx: click.Context, targets: tuple[str, ...], as_json: bool) -> None:
    """Check skills against the specification: all, or those named. Exits 1 on a problem.

    \b
    Example:
      cmux-team skills validate .team/skills/release-notes
    """
    from cmux_team.skills.authoring import validate as check

    verdicts = check(nearest_team(), targets)
    if as_json:
        echo_json([{"path": str(path), "valid": not errors, "faults": errors} for path, errors in verdicts])
    else:
        for path, errors in verdicts:
            echo("\n  ".join([f"{'invalid' if errors else 'valid'}: {path}", *errors]))
    ctx.exit(1 if any(errors for _, errors in verdicts) else 0)


@skills.command()
@click.argument("name")
@click.option("--description", help="What it does, and when to use it.")
@click.option("--role", is_flag=True, help="Make a role, in .team/roles/.")
def new(name: str, description: str | None, role: bool) -> None:
    """Start a skill in .team/skills/ or, with no team, in .agents/skills/.

    \b
    Example:
      cmux-team skills new release-notes --description "Write release notes from the git log."
    """
    from cmux_team.skills.authoring import scaffold
    from cmux_team.skills.discovery import role_name

    if role:
        role_name(find_team().roles / name)
        place = find_team().roles
    elif team := nearest_team():
        place = team.skills
    else:
        place = project_root(Path.cwd()) / ".agents/skills"
    echo(os.path.relpath(scaffold(place, name, description)))


force_option = click.option("--force", is_flag=True, help="Go ahead even if that discards files or edits.")


@skills.command()
@click.argument("source")
@click.option("--plugin", metavar="NAME", help="Which plugin of a marketplace.")
@click.option("--skill", "only", metavar="NAME", multiple=True, help="Only this skill. Can be repeated.")
@click.option("--ref", metavar="REF", help="A branch, tag or commit, which `update` then follows.")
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
    from cmux_team.skills.install import SkillOrigin

    _print_report(install.add(_team_for_admin(), SkillOrigin(source, ref, plugin), only, force=force))


@skills.command()
@click.argument("names", nargs=-1)
@force_option
def update(names: tuple[str, ...], force: bool) -> None:
    """Bring added skills up to date with their sources: all, or those named.

    \b
    Example:
      cmux-team skills update
    """
    from cmux_team.skills import install

    _print_report(install.update(_team_for_admin(), names, force=force))


@skills.command()
@click.argument("names", nargs=-1, required=True)
@force_option
def remove(names: tuple[str, ...], force: bool) -> None:
    """Remove skills that were added.

    \b
    Example:
      cmux-team skills remove release-notes
    """
    from cmux_team.skills import install

    for name in install.remove(_team_for_admin(), names, force=force):
        echo(f"removed  {name}")


@skills.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--engine",
    type=click.Choice(["docker", "podman", "none"]),
    help="For a skill with a Dockerfile. By default, the first that answers; `none` uses this machine.",
)
@click.argument("name")
@click.argument("script")
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
def run(engine: str | None, name: str, script: str, arguments: tuple[str, ...]) -> None:
    """Run a skill's script, and pass on only its output and exit code.

    All that follows SCRIPT is the script's. A skill with a Dockerfile runs in its own image.

    \b
    Example:
      cmux-team skills run release-notes collect.py --since v1.2
    """
    from cmux_team.skills import scripts

    skill = _all_skills().named(name)
    path = scripts.find_script(skill, script)
    arguments = arguments[1:] if arguments[:1] == ("--",) else arguments
    if engine != "none" and scripts.dockerfile(skill):
        engine = scripts.working_engine(skill, [engine] if engine else scripts.ENGINES)
        argv = scripts.container_command(engine, skill, path, arguments)
    else:
        argv = scripts.local_command(skill, path, arguments)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the script would inherit that
    try:
        os.execvpe(argv[0], argv, os.environ | {"SKILL_DIR": str(skill.folder)})
    except OSError as error:
        raise TeamError(f"Cannot run {path}: {error.strerror}. Start it with a `#!` line.") from None


def _team_for_admin() -> Team:
    team, caller = team_and_caller()
    caller.require(Permission.ADMIN)
    return team


def _print_report(report: "InstallReport") -> None:
    echo_table((change.outcome, change.name, (change.commit or "")[:12]) for change in report.changes)
    for text in report.notes:
        echo_err(f"Warning: {text}")
    if not report.changes:
        echo_err("No skill has been added. `cmux-team skills add SOURCE` adds some.")
    elif any(change.outcome != "unchanged" for change in report.changes):
        echo_err(
            "Agents will follow these skills. Read them, then commit .team/skills/ and .team/skills.lock."
        )


def _all_skills() -> "DiscoveredSkills":
    from cmux_team.skills.discovery import find_everything

    return find_everything(nearest_team())


def _skill_json(skill: "Skill") -> dict[str, object]:
    from cmux_team.skills.injection import tokens

    return {
        "name": skill.name,
        "description": skill.description,
        "location": str(skill.location),
        "warnings": skill.warnings,
        "kind": skill.kind,
        "tokens": tokens(skill)._asdict(),
    }


def _warn(skill: "Skill") -> None:
    for warning in skill.warnings:
        echo_err(f"Warning: {skill.name}: {warning}")


def _warn_skipped(found: "DiscoveredSkills") -> None:
    for reason in found.skipped.values():
        echo_err(f"Skipped: {reason}")
