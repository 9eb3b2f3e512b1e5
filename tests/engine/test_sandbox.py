"""`sandbox: true`, with the real bubblewrap."""

import shutil
import sys

import pytest

from tests.support.messages_api import bash, write
from tests.support.protocol import PROTOCOL_STEPS, SPAWN, report

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")

# It fails if any write that should be refused goes through.
TRY_TO_WRITE = """
    root=$CMUX_TEAM_ROOT
    for path in $HOME/x $root/x $root/README.md $root/.team/team.json $root/.team/task-state.json \
        $root/.team/tasks/x.md $root/.git/cmux-team/team/history.db $root/.git/config $root/.git/hooks/x \
        $root/.git/refs/heads/main $PWD/.git /usr/x; do \
        if (: >> $path) 2>/dev/null; then echo "wrote $path"; exit 1; fi; done
    test ! -e SOCKET
    touch /tmp/private
"""


@pytest.mark.end_to_end
def test_a_confined_task_lands_but_cannot_write_to_the_checkout_or_home(project):
    probe = TRY_TO_WRITE.replace("SOCKET", str(project.tmux.socket))
    hook = project.root / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\nCMUX_TEAM_ROOT={project.root}\n{probe}")
    hook.chmod(0o755)
    profile = {
        "kind": "command",
        "command": ["sh", "-c", 'eval "$(sed -n "s/^\\$ //p" "$0")"', "{prompt_file}"],
    }
    project.start(sandbox=True, agents={"scripted": profile}, setup=probe, check=probe, max_attempts=1)
    lead = """
        set -e
        touch committed && git add -A && git commit -qm mine && touch left
        cmux-team spawn-agent --role tester --prompt '$ echo ok > .team/output/tester.md' --wait | grep ^ok
        cmux-team create-task --title Raised --priority low --depends-on 1 --ready
        if CMUX_TEAM_AGENT_ID=master cmux-team update-task 2 --ready; then exit 1; fi
        if CMUX_TEAM_AGENT_ID= cmux-team update-task 2 --ready; then exit 1; fi
        echo note | cmux-team artifacts add --type session --title Note
        cmux-team status && cmux-team diff 1 | grep left
    """
    project.wait(project.task(lead + probe, role=None))
    assert project.git("ls-files").split() == ["README.md", "committed", "left"]
    assert [(each["status"], each["priority"]) for each in project.json("tasks")][1] == ("draft", "low")


def test_the_whole_protocol_works_inside_with_the_real_claude_code(project, claude, home):
    before = (home / ".claude.json").read_text()
    waiting = bash("cmux-team await-agent 001-implementer", background=True)
    claude.scripts["conductor"] = [bash(SPAWN), waiting, report("conductor"), "Done."]
    escape = bash(f"sh -c 'touch {project.root}/escaped ~/escaped'")
    claude.scripts["implementer"] = [*PROTOCOL_STEPS, escape, write("more", "1"), report(), "Done."]
    project.start(sandbox=True, check="python3 -c 'print(1)'", allow=["sh -c"], prompt_timeout=1)
    project.wait(project.task(role=None))

    *steps, refused = (turn.news for turn in claude.heard("implementer")[1 : len(PROTOCOL_STEPS) + 2])
    assert [news for news in steps if "Exit code" in news or "Nobody answered" in news] == []
    assert refused.count("Read-only file system") == 2
    assert project.git("ls-files").split() == ["README.md", "more", "work"]
    assert (home / ".claude.json").read_text() == before


def test_start_refuses_where_the_sandbox_cannot_work(project, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("git", "tmux", "sh", "cmux-team"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    project.configure(sandbox=True)
    assert (
        "apt install bubblewrap" in project.run("start", env={"PATH": str(tmp_path / "bin")}, code=1).stderr
    )
    assert not project.tmux.socket.exists()


def test_start_refuses_where_a_tasks_branch_cannot_be_opened_alone(project):
    (project.root / ".git/reftable").mkdir(exist_ok=True)
    project.configure(sandbox=True)
    assert "git refs migrate" in project.run("start", code=1).stderr
    assert not project.tmux.socket.exists()
