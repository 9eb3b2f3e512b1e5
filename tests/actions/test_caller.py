"""The caller is a value: front ends work it out, and operations trust nothing else."""

import json
import os
import subprocess
import sys

import pytest

from cmux_team.actions import control
from cmux_team.actions.tasks import create_task
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON, Caller, CallerKind
from cmux_team.views.tasks import list_tasks
from cmux_team.views.team import agent_caller, identify_caller


def test_an_operation_obeys_its_caller_and_not_the_environment(project, monkeypatch):
    monkeypatch.setenv("CMUX_TEAM_AGENT_ID", "001-tester")
    assert create_task(project.team, PERSON, title="Mine", ready=True).entry.status == "ready"

    monkeypatch.delenv("CMUX_TEAM_AGENT_ID")
    with pytest.raises(TeamError, match="As a sub-agent you may not"):
        control.abort_tasks(project.team, agent_caller(project.team, "001-tester"), ["001"])


def test_an_agent_is_a_person_to_any_other_team(project, tmp_path):
    environment = {"CMUX_TEAM_AGENT_ID": "master", "CMUX_TEAM_ROOT": str(project.root)}
    assert identify_caller(project.team, environment) == Caller(CallerKind.MASTER, "master")
    assert identify_caller(project.team, environment | {"CMUX_TEAM_ROOT": str(tmp_path / "other")}) == PERSON
    assert identify_caller(project.team, {}) == PERSON


@pytest.mark.slow(forked=True)
def test_a_call_from_the_sandbox_runs_as_the_agent_that_the_manager_names(project):
    def serve(name, *args, **options):
        request = project.scratch / "one.call"
        request.write_text(json.dumps({"name": name, "args": args, "options": options}))
        command = [sys.executable, "-P", "-m", "cmux_team.actions", project.root, request]
        subprocess.run(command, env=os.environ | {"CMUX_TEAM_AGENT_ID": "009-tester"}, check=True)
        return json.loads(request.with_suffix(".reply").read_text())

    assert not serve("create", title="A finding", ready=True)["error"]
    assert "As a sub-agent you may not" in serve("abort", ["001"])["error"]
    assert serve("abort", ["001"], caller=["a person"])["error"]
    [entry] = list_tasks(project.team).entries
    assert (entry.status, entry.task.created_by) == ("draft", "009-tester")
