"""The agent programs that we know, and the checks of those that a team uses."""

import shutil

from cmux_team.adapters.agents.acp import AcpProgram, Copilot, Qwen
from cmux_team.adapters.agents.claude import ClaudeCode
from cmux_team.adapters.agents.codex import Codex
from cmux_team.adapters.agents.command import CommandProgram
from cmux_team.adapters.agents.gemini import Gemini
from cmux_team.adapters.agents.opencode import OpenCode
from cmux_team.adapters.agents.program import (
    Problem,
    Program,
    ProgramHome,
)
from cmux_team.adapters.sandbox import unconfined_commands_reason
from cmux_team.model.profiles import BUILT_IN_PROFILES
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.team import Team

# By the name of the program. Each also has a profile of that name in `model/profiles.py`.
PROGRAMS: dict[str, Program] = {
    "claude": ClaudeCode(),
    "codex": Codex(),
    "gemini": Gemini(),
    "opencode": OpenCode(),
    "qwen": Qwen(),
    "copilot": Copilot(),
}
# By a profile's `kind`, for a program that has no record of its own.
KINDS = {each.kind: each for each in (PROGRAMS["claude"], PROGRAMS["codex"], AcpProgram(), CommandProgram())}


def program_of(profile: Profile) -> Program:
    known = PROGRAMS.get(profile.program_name)
    return known if known and known.kind == profile.kind else KINDS[profile.kind]


def home_of(profile: Profile) -> ProgramHome | None:
    """A program keeps its settings in the same place when it is run as a plain `command`."""
    return PROGRAMS.get(profile.program_name, KINDS[profile.kind]).home


def npm_package(program: str) -> str:
    """What installs a program that we know, or nothing."""
    versions = PROGRAMS[program].versions if program in PROGRAMS else None
    return versions.package if versions else ""


def installed_profiles() -> list[str]:
    """The built-in profiles whose program is on PATH."""
    return [name for name, profile in BUILT_IN_PROFILES.items() if shutil.which(profile.program[0])]


def agent_problems(team: Team, settings: Settings) -> list[Problem]:
    """What `doctor` and `start` say about the programs that the team uses."""
    if settings.executor.runs_agents:  # the programs are in the image
        return [Problem(text) for text in map(pod_problem, _profiles_in_use(settings)) if text]
    found = [
        problem
        for profile in _profiles_in_use(settings)
        for problem in program_of(profile).problems(team, settings, profile)
    ]
    if settings.permissions == "sandboxed" and (cause := sandboxed_permissions_problem(settings)):
        found.append(Problem(f'{cause} Or set "permissions" to "ask" in .team/team.json.'))
    elif settings.permissions == "sandboxed" and (cause := unconfined_commands_reason()):
        found.append(Problem(f"`setup` and `check` run outside the sandbox: {cause}", is_fatal=False))
    return list(dict.fromkeys(found))


def pod_problem(profile: Profile) -> str:
    """Why it cannot run in a pod, or nothing if it can."""
    if program_of(profile).runs_in_a_pod:
        return ""
    return (
        f'A "{profile.kind}" agent cannot run in a pod. Use an "acp" profile, or turn "executor.agents" off.'
    )


def sandboxed_permissions_problem(settings: Settings) -> str:
    """Why `permissions: "sandboxed"` cannot work on this machine, with the remedy. Empty if it can."""
    if settings.sandbox:  # our own sandbox is used instead, and is checked by itself
        return ""
    causes = (program_of(profile).sandbox_problem(profile) for profile in _profiles_in_use(settings))
    return next(filter(None, causes), "")


def confined_profiles(settings: Settings) -> list[str]:
    """The profiles in use that are installed, and whose commands are confined on this machine."""
    is_sandboxed = settings.permissions == "sandboxed"
    return [
        name
        for name in ([] if settings.executor.runs_agents else settings.profile_names_in_use)
        if shutil.which((profile := settings.profile(name)).program[0])
        and (settings.sandbox or (is_sandboxed and program_of(profile).obeys_permissions))
    ]


def _profiles_in_use(settings: Settings) -> list[Profile]:
    return [settings.profile(name) for name in settings.profile_names_in_use]
