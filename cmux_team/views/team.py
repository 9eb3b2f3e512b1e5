"""Finds the team and the caller, which are the first two arguments of most operations."""

import os
from collections.abc import Mapping
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, VERIFIER
from cmux_team.model.permissions import IN_POD_VARIABLE, PERSON, Caller, CallerKind
from cmux_team.store.files import read_text
from cmux_team.store.runs import RPC_DIR_VARIABLE, read_run
from cmux_team.store.services import published_address
from cmux_team.store.team import Team, find_repository, find_team, nearest_team

__all__ = ["Team", "find_team", "nearest_team", "published_address"]  # also public: all that is defined here

MAX_INPUT = 8 * 1024 * 1024  # bytes


def read_input_file(path: Path) -> str:
    """The text of a file that the caller names as input, such as a task's body."""
    if IN_POD_VARIABLE in os.environ:  # the path would name a file of the user's
        raise TeamError("In a pod, cmux-team reads no file. Give `-`, and the text on standard input.")
    return read_text(path, MAX_INPUT)


def project_root(folder: Path) -> Path:
    """The top of the git repository that contains the folder, or the folder itself if there is none."""
    return find_repository(folder) or folder


def identify_caller(team: Team, environment: Mapping[str, str]) -> Caller:
    """Who runs a process that has these environment variables.

    An agent counts as an agent only in its own team. In any other, such as one that its tests create,
    it counts as a person.
    """
    agent_id = environment.get("CMUX_TEAM_AGENT_ID", "")
    own_root = os.path.realpath(environment.get("CMUX_TEAM_ROOT") or team.root)
    if not agent_id or own_root != str(team.root):
        return PERSON
    return agent_caller(team, agent_id)._replace(rpc_dir=environment.get(RPC_DIR_VARIABLE, ""))


def agent_caller(team: Team, agent_id: str) -> Caller:
    if agent_id == MASTER:
        return Caller(CallerKind.MASTER, agent_id)
    task_id, _, role_id = agent_id.partition("-")
    if role_id == VERIFIER:
        raise TeamError(
            "A Verifier works from the task's text alone. Put all that you have to say in your output."
        )
    run = read_run(team, task_id)
    kind = CallerKind.LEAD if run and run.lead_id == agent_id else CallerKind.SUB_AGENT
    return Caller(kind, agent_id, task_id)
