"""These are in `actions/control.py` and `actions/review.py`. Import them from there."""

from cmux_team.actions.control import answer
from cmux_team.actions.review import approve, reject
from cmux_team.actions.table import Done
from cmux_team.model.permissions import Caller
from cmux_team.store.team import Team

__all__ = ["answer", "approve_or_reject"]


def approve_or_reject(team: Team, caller: Caller, task_ids: list[str], rejection: str = "") -> Done:
    return reject(team, caller, task_ids, rejection) if rejection else approve(team, caller, task_ids)
