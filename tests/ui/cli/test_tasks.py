"""The task commands."""

import json
import os
import shutil
import subprocess

import pytest

from cmux_team.actions.tasks import create_task
from cmux_team.views.team import agent_caller
from tests.support.project import steps


@pytest.mark.slow(forked=True)
def test_32_racing_create_tasks_give_32_tasks(project):
    project.run("init")
    commands = (["cmux-team", "create-task", "--title", f"Task {number}"] for number in range(32))
    racers = [
        subprocess.Popen(each, cwd=project.root, stdout=subprocess.PIPE, text=True) for each in commands
    ]
    ids = {racer.communicate()[0].split()[0] for racer in racers}
    assert ids == {f"TASK_ID={number:03}" for number in range(1, 33)}
    assert len({task["title"] for task in project.json("tasks")}) == 32


def test_a_new_task_is_a_draft_with_a_hint_and_any_spelling_of_its_id_finds_it(project):
    done = project.run("create-task", "--title", "Fix: the \x1b[31m#1 bug", "--priority", "High")
    assert done.stdout == "TASK_ID=001 FILE=.team/tasks/001-fix-the-31m-1-bug.md\n"
    assert "update-task 001 --ready" in done.stderr
    for spelling in (["T001"], ["--task-id", "#1"]):
        assert project.json("show-task", *spelling)["priority"] == "high"
    assert "\x1b" not in project.run("tasks").stdout
    assert project.json("tasks")[0].keys() >= {
        "id",
        "title",
        "status",
        "priority",
        "type",
        "depends_on",
        "file",
    }


def test_update_task_takes_ranges_and_keeps_unknown_keys_and_the_body(project):
    project.write(
        {f".team/tasks/00{n}-t.md": "---\nOwner: me\ntitle: Old\n---\n\nThe body\n" for n in (1, 2, 3)}
    )
    project.run("update-task", "--task-id", "1-2", "--ready", "--title", "New", "--depends-on", "3")
    assert [task["status"] for task in project.json("tasks")] == ["ready", "ready", "draft"]
    assert (project.team.tasks / "002-t.md").read_text().endswith("owner: me\n---\n\nThe body\n")
    project.run("update-task", "2", "--depends-on", "", "--status", "draft")
    assert project.json("tasks", "--status", "draft")[0]["depends_on"] == []


def test_update_task_keeps_an_edit_that_no_command_has_seen_yet(project):
    task = project.task(ready=False)
    path = project.team.tasks / project.state(task)["file"]
    path.write_text(path.read_text() + "By hand\n")
    project.arrange("update-task", task, "--priority", "high")
    assert path.read_text().endswith("By hand\n")


def test_ids_are_never_reused_even_in_a_fresh_clone(project):
    project.task(ready=False)
    project.run("delete-task", "1")
    assert project.json("tasks") == []
    shutil.rmtree(project.team.run)
    assert project.task(ready=False) == "002"


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("show-task 9", 1, "no task 009"),
        ("abort-task x", 1, "not a task id"),
        ("create-task --title x --depends-on 9", 1, "no task 009"),
        ("create-task --title x --role implementor", 1, "Did you mean 'implementer'"),
        ("create-task --title x --agent nobody", 1, "no agent profile"),
        ("create-task --title x --base-branch nowhere", 1, "no branch"),
        ("create-task --title x --body-file missing.md", 1, "missing.md"),
        ("update-task 1 --depends-on 2", 1, "001 -> 002 -> 001"),
        ("approve-task 1", 1, "not waiting for approval"),
        ("spawn-agent 1 --role tester --prompt x", 1, "not running"),
        ("status --since yesterday", 1, "not a duration"),
        ("create-task", 64, "--title"),
        ("stauts", 64, "Did you mean 'status'"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(project, command, code, words):
    project.write({".team/tasks/001-a.md": "# A\n", ".team/tasks/002-b.md": "---\ndepends_on: 1\n---\n"})
    project.run("init")
    before = {path: path.read_bytes() for path in (project.team.state_file, *project.team.tasks.iterdir())}
    done = project.run(*command.split(), code=code)
    assert (done.stdout, "Traceback" in done.stderr) == ("", False)
    assert words in done.stderr
    assert {
        path: path.read_bytes() for path in (project.team.state_file, *project.team.tasks.iterdir())
    } == before


def test_await_task_says_why_nothing_moves_and_why_nothing_will(project):
    first = project.task(ready=False)
    second = project.task("", "--depends-on", first)
    assert "is a draft" in project.run("await-task", second, "--timeout", "0", code=2).stderr
    project.run("abort-task", first, "--journal", "Not needed")
    assert (
        "depends on task 001, which was aborted. Not needed"
        in project.run("await-task", second, code=1).stderr
    )
    assert "does not exist" in project.run("await-task", "9", code=1).stderr


def test_a_wait_returns_when_its_task_is_deleted(project):
    task = project.task()
    with subprocess.Popen(
        ["cmux-team", "await-task", task], cwd=project.root, stderr=subprocess.PIPE
    ) as waiter:
        assert b"cmux-team start" in waiter.stderr.readline()
        project.run("delete-task", task)
    assert waiter.returncode == 1


def test_the_morning_report_has_what_landed_failed_and_was_raised(project):
    project.start(max_attempts=1)
    project.task("touch work\ncmux-team create-task --type finding --title Found")
    project.wait("1")
    project.wait(project.task("exit 1"), code=1)
    project.run("abort-task", project.task(ready=False))
    since = project.json("status", "--since", "8h")["since"]
    assert {what: [task["id"] for task in tasks] for what, tasks in since.items() if tasks} == {
        "landed": ["001"],
        "raised": ["002"],
        "failed": ["003"],
        "aborted": ["004"],
    }
    assert "lands unchecked" in project.run("status", "--since", "1d").stdout


def test_a_damaged_history_is_an_error_and_is_left_as_it_is(project):
    project.task()
    project.team.history_file.write_text("no database" * 100)
    for command in (["tasks"], ["create-task", "--title", "x"], ["start"]):
        assert "history.db is damaged" in project.run(*command, code=1).stderr
    assert project.team.history_file.read_text() == "no database" * 100


def test_the_team_is_found_from_below_and_from_a_worktree_without_links(project, tmp_path):
    project.start()
    task = project.task("rm -rf .team; gate go")
    project.reached("go")
    (below := project.root / "src").mkdir()
    for place in (below, project.running(task)["worktree"]):
        assert json.loads(project.run("tasks", "--json", cwd=place).stdout)[0]["id"] == task
    assert task in project.run("tasks", cwd=tmp_path, env={"CMUX_TEAM_ROOT": str(project.root)}).stdout
    assert "cmux-team init" in project.run("tasks", cwd=tmp_path, code=1).stderr


def test_artifacts_are_numbered_searched_and_validated(project):
    project.write(
        {".team/artifacts/A007-old.md": "---\nid: A007\ntitle: Old: one\ncreated: 01/02/2026\n---\n"}
    )
    added = project.run(
        "artifacts", "add", "--type", "decision", "--title", '認証 "why"', "--tags", "a, b", stdin="Text"
    )
    assert added.stdout.startswith("ARTIFACT_ID=A008 ")
    assert [(each["title"], each["tags"]) for each in project.json("artifacts", "search", "認証")] == [
        ('認証 "why"', ["a", "b"])
    ]
    assert project.run("artifacts", "show", "a8").stdout.endswith("Text\n")
    faults = project.run("artifacts", "validate", code=1).stdout
    assert "`author` is missing" in faults
    assert "not one clear date" in faults
    assert "A008" not in faults


def test_all_means_every_draft_that_is_work_and_the_graph_shows_the_open_tasks(project):
    project.task(title="Schema", ready=False)
    project.task("", "--depends-on", "schema", title="API", ready=False)
    project.task("", "--type", "blocker", title="Which port?", ready=False)
    project.arrange("close-task", project.task(title="Done", ready=False))
    assert [row["id"] for row in project.json("update-task", "--all", "--status", "ready")] == ["001", "002"]
    assert project.run("tasks", "--graph").stdout.splitlines() == [
        "○ 001 Schema  [ready]",
        "● 002 API  (after 001)  [ready]",
        "○ 003 Which port?  [draft]",
    ]
    assert [task["id"] for task in project.json("tasks", "--type", "Blocker")] == ["003"]
    assert "no drafts" in project.run("update-task", "--all", "--wait").stderr
    project.run("update-task", "1", "--all", "--ready", code=64)


@pytest.mark.slow(forked=True)
def test_an_agent_that_is_launched_again_gets_the_tasks_that_it_has_filed(project):
    project.start(agents_start_tasks=True, check="test -e fixed || test ! -e broken")
    parent = project.task("""
        cmux-team create-task --type finding --title "Slow  start" >> $SCRATCH/ids
        cmux-team create-task --title "A child" >> $SCRATCH/ids
        cmux-team create-task --title "a CHILD" >> $SCRATCH/ids
        if first; then touch broken; else touch fixed; fi
    """)
    project.wait(parent)
    ids = [line.split()[0][-3:] for line in (project.scratch / "ids").read_text().splitlines()]
    assert ids == ["002", "003", "003"] * 2


def test_only_an_open_task_of_the_same_parent_counts_as_filed_already(project):
    def file(agent_id, **fields):
        caller = agent_caller(project.team, agent_id)
        return create_task(project.team, caller, title="Same", **fields).entry.id

    assert [file("008-tester"), file("008-implementer"), file("009-tester")] == ["001", "001", "002"]
    assert file("008-tester", type="blocker") == "003"
    project.arrange("close-task", "1")
    assert file("008-tester") == "004"


def test_a_follow_up_gets_the_task_its_diff_and_the_comments_and_outlives_the_manager(project):
    project.start()
    first = project.task("printf 'one\\ntwo\\n' > list.txt; gate land", title="Make a list")
    project.reached("land")
    assert "--reject" in project.run("create-task", "--follows", first, "--title", "x", code=1).stderr
    project.open_gate("land")
    project.wait(first)
    assert (
        "no line 9"
        in project.run("create-task", "--follows", first, "--comment", "list.txt:9:x", code=1).stderr
    )
    body = steps("gate go; echo three >> list.txt")
    flags = ("--comment", "list.txt:2:Go on to three", "--body", body, "--role", "implementer", "--ready")
    second = project.json("create-task", "--follows", first, *flags)["id"]
    project.reached("go")
    project.kill_manager()
    project.open_gate("go")
    project.wait(second)
    [prompt] = project.prompts("002-implementer")
    for words in ("Follow up on 001: Make a list", "> 2 | two", "Go on to three", "> $ printf", "\n+one\n"):
        assert words in prompt
    assert project.git("show", "HEAD:list.txt") == "one\ntwo\nthree"


def test_an_edit_to_a_running_tasks_file_is_named_with_the_command_that_delivers_it(project):
    project.start()
    task = project.task("heard 'In red' || gate go; touch work")
    project.reached("go")
    path = project.team.tasks / project.state(task)["file"]
    path.write_text(path.read_text() + "\n\n")
    assert project.status()["attention"] == []
    path.write_text(path.read_text() + "In red, please.\n")
    assert "`cmux-team restart-task 001`" in project.attention("file")["reason"]
    project.run("restart-task", task)
    project.wait(task)
    assert project.status()["attention"] == []


def test_strange_files_and_titles_stop_no_manager_and_reach_no_commit(project):
    project.start()
    os.mkfifo(project.team.tasks / "pipe.md")
    (project.team.tasks / "loop.md").symlink_to("loop.md")
    (project.team.tasks / os.fsdecode(b"caf\xe9.md")).write_text("# A\n")
    body = "# \x1b[31mRed\x1b[0m plan\n$ touch work\n"
    project.write({".team/tasks/2027 roadmap.md": f"---\nstatus: ready\nrole: implementer\n---\n{body}"})
    project.wait("1")
    assert project.git("log", "-1", "--format=%s").startswith("Red plan")
    assert [item["kind"] for item in project.json("status")["attention"]] == ["file"] * 3
    assert project.task(ready=False) == "002"


def test_a_credential_in_what_an_agent_raises_is_not_kept(project):
    token = "ghp_" + "aB3dE6gH9" * 4
    agent = agent_caller(project.team, "009-tester")
    entry = create_task(project.team, agent, title=f"Is {token} right?", body=f"I saw {token}").entry
    assert entry.task.title == "Is [redacted] right?"
    assert token not in (project.root / entry.path).read_text() + project.log()
