"""A task from `create-task` to its commit."""

import subprocess

import pytest

from tests.support.project import is_alive


def test_a_task_lands_as_one_commit_and_leaves_nothing_behind(project):
    project.start(check="test -f README.md")
    task = project.task("echo hello > hello.txt\necho 'I said hello' > $OUTPUT", title="Say hello")
    summary = project.wait(task)

    assert (project.root / "hello.txt").read_text() == "hello\n"
    assert project.landed() == [task]
    assert project.git("log", "-1", "--format=%s") == "Say hello"
    for fact in ("I said hello", "hello.txt", project.git("rev-parse", "HEAD"), "`test -f README.md` passed"):
        assert fact in summary
    assert project.branches() == []
    assert len(project.git("worktree", "list").splitlines()) == 1
    untracked = project.git("ls-files", "--others", "--exclude-standard").split()
    assert untracked == [
        ".team/.gitignore",
        ".team/format",
        ".team/tasks/001-say-hello.md",
        ".team/team.json",
    ]
    project.until(lambda: "001" not in project.tmux("list-windows", "-F", "#{window_name}"))


def test_the_prompt_begins_with_the_header_and_holds_task_protocol_and_role(project):
    project.start(language="ja")
    project.wait(project.task("true", "--role", "impl", title="Mend: the #1 thing", role=None))
    [prompt] = project.prompts("001-implementer")
    header = (
        "[CMUX-TEAM-AGENT]\nRole: implementer\n"
        "Task: Mend: the #1 thing\nOutput: .team/output/implementer.md\n"
    )
    assert prompt.startswith(header)
    for part in ("$ true", "# Working on a cmux-team", "# Implementer", "日本語"):
        assert part in prompt


def test_a_200_kb_task_of_awkward_text_arrives_and_shows_unchanged(project):
    title = '"q" $(touch x) #{pane_id} [bold] 日本語 🎉;'
    body = f"{title}\n`tick` 'single' \\n\t{{input_text}}\n---\n" * 3000
    project.start()
    project.run("create-task", "--title", title, "--body", "-", "--wait", stdin=body)
    assert len(body.encode()) > 200_000
    assert body in project.prompts("001-conductor")[0]
    shown = project.json("show-task", "1")
    assert (shown["title"], shown["body"]) == (title, body)


def test_an_agent_that_changed_nothing_is_closed_as_such(project):
    project.start()
    task = project.task("echo 'All was well already'")
    summary = project.wait(task)
    assert "changed nothing" in summary
    assert "All was well already" in summary
    assert project.state(task)["deliverable"] == {"kind": "none"}
    assert project.landed() == []


def test_a_read_only_task_lands_none_of_its_edits(project):
    project.start()
    project.write(
        {
            ".team/tasks/look.md": (
                "---\nread_only: true\nstatus: ready\n---\n$ touch a\n$ echo seen > $OUTPUT\n"
            )
        }
    )
    assert "seen" in project.wait("1")
    assert (project.landed(), project.branches()) == ([], [])


def test_a_dependant_gets_the_work_and_summary_whatever_the_delivery(project):
    project.start(delivery="branch")
    first = project.task("echo 1 > one\necho 'One is done' > $OUTPUT", title="One")
    second = project.task("cp one two", "--depends-on", first, title="Two")
    project.wait()
    assert "One is done" in project.prompts(f"{second}-implementer")[0]
    assert project.git("show", "team/002-two:two") == "1"
    assert project.landed() == []


def test_a_worktree_gets_copies_setup_and_ports_and_lands_none_of_them(project, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.swp\n")
    project.write(
        {".env": "SECRET=1\n", "local/a b.cfg": "x\n", "extra.key": "k\n", ".worktreeinclude": "*.key\n"}
    )
    project.start(copy=[".env", "local"], setup="mkdir deps && echo $CMUX_TEAM_PORT > deps/port")
    project.wait(
        project.task("""
            cat .env 'local/a b.cfg' extra.key
            test "$(cat deps/port)" = $CMUX_TEAM_PORT
            touch work notes.swp && git add -A && git commit -qm all
            git add -f .env .team/team.json && git commit -qm forced
        """)
    )
    assert project.git("ls-files").split() == ["README.md", "work"]
    assert project.git("rev-list", "--all", "--full-history", "--", ".env") == ""


@pytest.mark.slow(forked=True)
def test_a_failed_setup_aborts_with_its_output(project):
    project.start(setup="echo no such package; exit 3")
    project.wait(project.task(), code=1)
    assert "no such package" in project.attention("aborted")["reason"]


@pytest.mark.slow(forked=True)
def test_a_crashing_lead_is_retried_then_aborted_with_its_work_and_last_output(project):
    project.start(max_attempts=2)
    task = project.task("echo $LAUNCH >> tries\necho 'Invalid API key'\nexit 3")
    project.wait(task, code=1)
    assert "Invalid API key" in project.attention("aborted")["reason"]
    assert project.git("show", "team/001-a-task:tries").split() == ["1", "2"]


@pytest.mark.slow(forked=True)
def test_a_missing_agent_program_shows_in_status(project):
    project.start(
        agents=project.settings["agents"] | {"gone": {"kind": "command", "command": ["no-such-agent"]}}
    )
    project.wait(project.task("", "--agent", "gone"), code=1)
    assert "no-such-agent: command not found" in project.run("status").stdout


def test_a_server_that_ignores_hangups_ends_and_its_namesake_does_not(project):
    project.start(check="! ps -o stat= -p $(cat $HOME/pid) | grep -v Z")
    with subprocess.Popen(["sleep", "600"]) as namesake:
        server = "nohup sh -c 'trap \"\" HUP; echo $$ > $HOME/pid; exec sleep 600' >/dev/null 2>&1 &"
        project.wait(project.task(f"{server}\nuntil test -s $HOME/pid; do sleep 0.05; done\ntouch work"))
        assert namesake.poll() is None
        namesake.kill()
    assert project.landed() == ["001"]


def test_an_agent_that_says_nothing_for_long_shows_under_attention(project):
    project.start(quiet_timeout=1)
    task = project.task("gate go")
    assert project.attention("quiet")["task_id"] == task
    project.open_gate("go")
    project.wait(task)


@pytest.mark.parametrize("order", [["abort-task"], ["close-task", "--force"], ["delete-task"]])
@pytest.mark.parametrize("stopped", [False, True])
def test_ending_a_running_task_keeps_its_uncommitted_work_on_a_named_branch(project, order, stopped):
    project.start()
    task = project.task("echo new > untracked\necho more >> README.md\ngate never")
    project.reached("never")
    pid = project.agent("001-implementer", "working")["pid"]
    if stopped:
        project.run("stop")
    assert "team/001-a-task" in project.run(*order, task).stdout
    assert project.git("show", "team/001-a-task:untracked") == "new"
    assert project.branches() == ["team/001-a-task"]
    assert not is_alive(pid)
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_restart_carries_on_from_kept_work_unless_it_is_fresh(project):
    project.start()
    task = project.task("echo $LAUNCH >> runs\ncp runs $SCRATCH/runs\ngate $LAUNCH")
    project.reached("1")
    project.run("restart-task", task)
    project.reached("2")
    assert (project.scratch / "runs").read_text() == "1\n2\n"
    project.run("restart-task", task, "--fresh")
    project.open_gate("3")
    project.wait(task)
    assert (project.root / "runs").read_text() == "3\n"
    assert project.git("show", "team/001-a-task-earlier-1:runs") == "1\n2"


def test_a_running_task_keeps_its_text_and_its_vanished_file_is_written_again(project):
    project.start()
    task = project.task("gate go\nif first; then exit 1; fi\ntouch work")
    project.reached("go")
    (path := project.team.tasks / "001-a-task.md").unlink()
    project.until(path.exists)
    assert project.status()["attention"] == []
    project.open_gate("go")
    project.wait(task)
    assert project.landed() == [task]


@pytest.mark.parametrize("damage", ["rm .git", "rm -rf $PWD"])
def test_a_broken_worktree_affects_only_its_task_and_is_made_again(project, damage):
    project.start()
    broken = project.task(
        f"if first; then touch early; git add -A; git commit -qm early; {damage}; fi\n! first || gate never"
    )
    other = project.task("touch other")
    project.wait()
    assert sorted(project.landed()) == [broken, other]
    assert "deleted or broken" in project.prompts("001-implementer")[-1]
    assert (project.root / "early").exists()


@pytest.mark.parametrize(
    "mischief",
    [
        "git clean -xfdq; mkdir -p .team/output",
        "git switch -qc mine",
        "git checkout -q --detach",
        "git update-index --assume-unchanged README.md",
        "git update-index --skip-worktree README.md",
        "touch $(git rev-parse --git-path index.lock)",
    ],
)
def test_what_an_agent_does_to_its_worktree_loses_none_of_its_work(project, mischief):
    project.run("init")
    project.commit({".team/specs/design.md": "The design\n"})
    project.start(check="test -e .team/specs/design.md")
    summary = project.wait(project.task(f"{mischief}\necho changed > README.md\necho 'My report' > $OUTPUT"))
    assert (project.root / "README.md").read_text() == "changed\n"
    assert project.git("diff", "--name-only", "HEAD^", "HEAD") == "README.md"
    assert "My report" in summary
