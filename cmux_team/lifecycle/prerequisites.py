"""What a team needs from the machine and the repository, and how to get what is missing."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cmux_team.adapters.agents.registry import agent_problems, installed_profiles, npm_package
from cmux_team.adapters.sandbox import sandbox_problem
from cmux_team.errors import TeamError
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.services import base_branch, first_branch_path
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team, find_repository
from cmux_team.system import process
from cmux_team.system.git import Git

OLDEST = {"git": (2, 31), "tmux": (3, 2)}
_VERSION_FLAGS = {"git": "--version", "tmux": "-V"}


class Diagnostic(NamedTuple):
    ok: bool
    subject: str
    detail: str
    warning: bool = False  # the team can run, but the user should read this


def warning(subject: str, detail: str) -> Diagnostic:
    return Diagnostic(True, subject, detail, warning=True)


def raise_on_failure(diagnostics: Iterator[Diagnostic]) -> None:
    if problem := next((diagnostic for diagnostic in diagnostics if not diagnostic.ok), None):
        raise TeamError(problem.detail)


def check_program(name: str) -> Iterator[Diagnostic]:
    oldest = ".".join(map(str, OLDEST[name]))
    remedy = f"Install {name} {oldest} or newer: `apt install {name}`, or `brew install {name}` on macOS."
    if not shutil.which(name):
        yield Diagnostic(False, name, f"{name} is not installed. {remedy}")
        return
    upgrade = f"Get {oldest} or newer, from your system's backports, Homebrew or conda-forge."
    output = process.run([name, _VERSION_FLAGS[name]], timeout=20).output
    version = re.search(r"(\d+)\.(\d+)", output)  # a build from source may name no version
    is_recent = not version or (int(version[1]), int(version[2])) >= OLDEST[name]
    yield Diagnostic(is_recent, name, output if is_recent else f"{output} is too old. {upgrade}")


def check_repository(folder: Path) -> Iterator[Diagnostic]:
    if not (repository := find_repository(folder)):
        yield Diagnostic(
            False, "repository", f"{folder} is not in a git repository. Go to yours, or run `git init`."
        )
        return
    git = Git(repository)
    if git.resolve("HEAD"):
        yield Diagnostic(True, "repository", str(repository))
    else:
        remedy = "Make one first: `git add -A && git commit -m 'First commit'`."
        yield Diagnostic(False, "repository", f"This repository has no commit yet. {remedy}")
    if (identity := git.run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")).ok:
        yield Diagnostic(True, "committer", identity.out.rpartition(">")[0] + ">")
    else:
        remedy = "Run `git config --global user.name 'Your Name'`, and the same for `user.email`."
        yield Diagnostic(
            False, "committer", f"git does not know who you are, so nothing could be committed. {remedy}"
        )


def check_settings(team: Team, settings: Settings) -> Iterator[Diagnostic]:
    yield _check_base(team, settings)
    if settings.trace.enabled:
        from cmux_team.trace.database import sqlite_problem

        if problem := sqlite_problem():
            yield Diagnostic(False, "sqlite", problem)
    if settings.sandbox:
        problem = sandbox_problem(team)
        refusal = (
            f'The sandbox cannot work here: {problem} Fix that, or turn "sandbox" off in .team/team.json.'
        )
        yield Diagnostic(not problem, "sandbox", refusal if problem else "bubblewrap works")
    for role in settings.roles:
        from cmux_team.skills.discovery import find_role

        try:
            find_role(team, role)
        except TeamError as error:
            yield Diagnostic(False, "roles", f'"roles" in .team/team.json: {error}')
    names = settings.profile_names_in_use
    local = [] if settings.executor.runs_agents else names
    programs = [_check_agent(name, settings.profile(name)) for name in local]
    yield from programs
    if others := [name for name in installed_profiles() if name not in names]:
        yield Diagnostic(True, "other agents", f'{", ".join(others)}: each can be an "agent" or a "fallback"')
    if all(program.ok for program in programs):
        for text, is_fatal in agent_problems(team, settings):
            yield Diagnostic(False, "agent", text) if is_fatal else warning("agent", text)


def find_base(team: Team, settings: Settings) -> str | None:
    """The branch that work lands on, or will land on after the first `start`."""
    is_known = settings.base_branch or first_branch_path(team).exists()
    return base_branch(team, settings) if is_known else Git(team.repository).current_branch()


def base_warning(team: Team) -> str:
    """What is wrong with a base that exists. Empty if nothing is."""
    base = _check_base(team, live_settings(team).settings)
    return base.detail if base.warning else ""


def _check_base(team: Team, settings: Settings) -> Diagnostic:
    git, base = Git(team.repository), find_base(team, settings)
    if not (base and git.branch_sha(base)):
        cause = f"There is no branch {base!r}" if base else "No branch is checked out"
        remedy = 'Set "base_branch" in .team/team.json.'
        return Diagnostic(False, "base branch", f"{cause} for work to land on. {remedy}")
    # Nothing is fetched: that could ask for a password, or wait for the network.
    upstream = git.run("rev-parse", "--abbrev-ref", f"{base}@{{upstream}}")
    behind = int(git("rev-list", "--count", f"refs/heads/{base}..{base}@{{upstream}}")) if upstream.ok else 0
    if not behind:
        return Diagnostic(True, "base branch", base)
    commits = "1 commit" if behind == 1 else f"{behind} commits"
    return warning(
        "base branch",
        f"{base} is {commits} behind {upstream.out.strip()}, so tasks start from old code. "
        f"Run `git pull` on {base}.",
    )


def _check_agent(name: str, profile: Profile) -> Diagnostic:
    program = profile.program[0]
    is_in_worktree = os.sep in program and not os.path.isabs(program)
    if found := program if is_in_worktree else shutil.which(program):
        return Diagnostic(True, f"agent {name}", found)
    if profile.fallback:
        return warning(f"agent {name}", f"`{program}` was not found, so its tasks go to {profile.fallback}.")
    how = f" with `npm install -g {package}`" if (package := npm_package(program)) else ""
    remedy = f'Install it{how}, or choose another "agent" in .team/team.json.'
    return Diagnostic(False, f"agent {name}", f"The agent program `{program}` was not found. {remedy}")
