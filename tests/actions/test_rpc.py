"""A confined agent's command ends, whatever becomes of the manager."""

import pytest

from cmux_team.actions import rpc
from cmux_team.actions.tasks import create_task
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON


def test_a_call_that_no_manager_takes_is_withdrawn(project, monkeypatch):
    monkeypatch.setattr(rpc, "TAKEN_WITHIN", 0.05)
    with pytest.raises(TeamError, match="nothing was done"):
        create_task(project.team, PERSON._replace(rpc_dir=str(project.scratch)), title="Late")
    assert list(project.scratch.glob("*.call")) == []


def test_a_call_whose_manager_dies_says_that_its_effect_is_unknown(project, monkeypatch):
    def take_and_die(*_):
        (call,) = project.scratch.glob("*.call")
        call.rename(call.with_suffix(".taken"))

    monkeypatch.setattr(rpc, "ANSWERED_WITHIN", 0.05)
    monkeypatch.setattr(rpc, "publish_event", take_and_die)
    with pytest.raises(TeamError, match="whether it took effect"):
        create_task(project.team, PERSON._replace(rpc_dir=str(project.scratch)), title="Lost")
