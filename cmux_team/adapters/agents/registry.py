"""The kinds of agent, by the name that a profile gives, and the checks of those that a team uses."""

import shutil

from cmux_team.adapters.agents import acp, claude, codex, command
from cmux_team.adapters.agents.adapter import AgentAdapter, Problem
from cmux_team.model.profiles import BUILT_IN_PROFILES
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.team import Team

ADAPTERS: dict[str, AgentAdapter] = {"claude": claude, "codex": codex, "acp": acp, "command": command}


def installed_profiles() -> list[str]:
    """The built-in profiles whose program is on PATH."""
    return [name for name, profile in BUILT_IN_PROFILES.items() if shutil.which(profile.program[0])]


def agent_problems(team: Team, settings: Settings) -> list[Problem]:
    """For `doctor` and `start`."""
    if settings.executor.runs_agents:  # the programs are in the image
        return [Problem(text) for text in map(pod_problem, _profiles_in_use(settings)) if text]
    found = [
        problem
        for profile in _profiles_in_use(settings)
        for problem in ADAPTERS[profile.kind].problems(team, settings, profile)
    ]
    if settings.permissions == "sandboxed" and (cause := sandboxed_permissions_problem(settings)):
        found.append(Problem(f'{cause} Or set "permissions" to "ask" in .team/team.json.'))
    return list(dict.fromkeys(found))


def pod_problem(profile: Profile) -> str:
    """Why it cannot run in a pod; empty if it can. These kinds are read through hooks and a terminal."""
    if profile.kind in ("acp", "command"):
        return ""
    return (
        f'A "{profile.kind}" agent cannot run in a pod. Use an "acp" profile, or turn "executor.agents" off.'
    )


def sandboxed_permissions_problem(settings: Settings) -> str:
    """Why `permissions: "sandboxed"` cannot work on this machine, with the remedy. Empty if it can."""
    if settings.sandbox:  # our own sandbox is used instead, and is checked by itself
        return ""
    causes = (ADAPTERS[profile.kind].sandbox_problem(profile) for profile in _profiles_in_use(settings))
    return next(filter(None, causes), "")


def _profiles_in_use(settings: Settings) -> list[Profile]:
    names = {settings.agent, *(role.agent for role in settings.roles.values() if role.agent)}
    return [settings.profile(name) for name in sorted(names)]
