"""When work cannot land, the reason that is shown is the real one."""

import sys

import anyio
import pytest

from cmux_team.adapters.executors.local import LocalExecutor
from cmux_team.engine.check_runner import RECHECK, CheckRunner
from tests.support.worktrees import Worktrees


@pytest.mark.slow(forked=True)
def test_a_check_that_times_out_on_the_base_says_so(project):
    project.start(check="sleep 600", check_timeout=0.3, max_attempts=1).task("touch work")
    assert "`sleep 600` timed out after 0.3 s on main" in project.attention("red_base")["reason"]


def test_a_red_base_is_looked_at_again_less_and_less_often(project, home):
    project.configure(check="case $PWD in */checks/*) echo >> ~/runs;; esac; test $(wc -l < ~/runs) -ge 3")
    task, base = Worktrees(project).start(), project.git("rev-parse", "HEAD")
    checks = CheckRunner(task.live, LocalExecutor(task.live), task.repository)

    def look(periods):
        task.live.clock = lambda: periods * RECHECK.first
        result = anyio.run(lambda: checks.check_base(task.run, base, green_since=None))
        return len((home / "runs").read_text()), "red" if result and result.failed else "green"

    seen = [look(periods) for periods in (0, 0.9, 1, 2.9, 3, 99)]
    assert seen == [(1, "red"), (1, "red"), (2, "red"), (2, "red"), (3, "green"), (3, "green")]


def test_a_base_that_moves_faster_than_the_check_is_shown_until_the_task_lands(project):
    project.commit({"busy": ""})
    commit = f"{{ cd {project.root}; echo more >> busy; git commit -qm More busy; }}"
    project.start(check=f"test -e {project.scratch}/calm || {commit}")
    task = project.task("touch work")
    reason = project.attention("busy_base")["reason"]
    assert "main moves faster than the check" in reason
    assert "base_branch" in reason
    project.open_gate("calm")
    project.wait(task)
    project.until(lambda: not project.status()["attention"])


def test_a_check_that_uses_too_much_memory_is_ended_with_that_reason(project):
    project.configure(check_memory_mb=50)
    greedy = f"{sys.executable} -c \"import time; held = b'x' * 80_000_000; time.sleep(600)\""
    failure = Worktrees(project).start("touch work").check(f"{greedy} & wait").failed.failure
    assert failure == 'used over 50 MB of memory, the limit in "check_memory_mb"'
