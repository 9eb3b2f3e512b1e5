"""Checks stay within the memory that there is, alone and together."""

import sys

import psutil
import pytest

from cmux_team.adapters import shell
from cmux_team.adapters.shell import MB
from cmux_team.system import memory
from tests.adapters.test_local_executor import check_together
from tests.support.worktrees import Worktrees


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Gives this process cgroups that are plain files."""
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(shell, "POLL_SECONDS", 0.05)

    def write(own, limits):
        (tmp_path / "own").write_text(f"{own}\n")
        for name, limit in limits.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{limit}\n")

    return write


def holding(megabytes, then):
    return f"{sys.executable} -c \"import os; held = b'x' * {megabytes * MB}; os.system('{then}')\""


@pytest.mark.parametrize(
    ("own", "limits", "expected"),
    [
        ("0::/", {"memory.max": 500}, 500),
        ("0::/a/b:c", {"a/memory.max": 300, "a/b:c/memory.max": "max", "other/memory.max": 1}, 300),
        ("5:cpu:/x\n4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": 400}, 400),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        (None, {}, None),
    ],
)
def test_the_lowest_limit_counts(cgroups, own, limits, expected):
    if own:
        cgroups(own, limits)
    assert memory.total_memory() == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("setting", [None, 16_000])
def test_a_check_and_its_daemons_stay_within_the_containers_limit(project, cgroups, setting):
    cgroups("0::/", {"memory.max": 80 * MB})
    project.configure(check_memory_mb=setting)
    check = f"({holding(70, 'sleep 600')} &); sleep 600"
    failure = Worktrees(project).start("touch work").check(check).failed.failure
    assert failure == "used over 60 MB of memory, three quarters of what this machine or container has"


def test_checks_that_do_not_fit_together_both_pass_in_turn(project, home, cgroups):
    cgroups("0::/", {"memory.max": 160 * MB})
    ended = f"grep -qs runs_again_alone {project.team.logs}/manager.log"
    command = (
        f"echo start >> ~/order; {holding(70, f'until {ended}; do sleep 0.05; done')}; echo end >> ~/order"
    )
    results = check_together(Worktrees(project).start(), command, command)
    assert [result.ok for result in results] == [True, True]
    assert "Checks take turns: in task 001, there was too little memory" in project.status()["notices"][-1]
    assert (home / "order").read_text().split() == ["start", "start", "end", "start", "end"]
