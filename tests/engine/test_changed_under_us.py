"""The user cleans, copies, moves, renames or restores things while tasks run."""

import pytest

from cmux_team.model.events import TeamStarted
from cmux_team.store.history import History
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux
from tests.support.worktrees import shell, write_hook


def point_at(project, root):
    project.root, project.team = root, Team(root)
    project.tmux = Tmux(project.team.key)
    return project


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.slow(forked=True)
def test_after_git_clean_there_is_one_manager_and_every_task_goes_on(project, is_tracked):
    project.arrange("init")
    project.start(check="test -e README.md", trace={}, max_attempts=1)
    running = project.task("touch work\ngate go\necho Done > $OUTPUT")
    waiting = project.task("touch more", "--depends-on", running)
    project.agent("001-implementer", "working")
    if is_tracked:
        project.git("add", ".team")
        project.git("commit", "-qm", "Track the team")
    before = project.status()
    shell("git clean -fdxq || true", project.root)  # it fails if the manager writes a file just then
    project.run("start", "--detach", "--no-dashboard")
    after = project.json("status")
    assert [after[each]["pid"] for each in ("manager", "proxy")] == [
        before[each]["pid"] for each in ("manager", "proxy")
    ]
    project.open_gate("go")
    assert "passed" in project.wait(running, waiting)
    assert project.landed() == [running, waiting]
    assert len(History(project.team).events(kinds=[TeamStarted])) == 1


@pytest.mark.slow(forked=True)
def test_a_copy_of_the_project_is_a_team_of_its_own(make_project):
    project, copy = make_project().start(max_attempts=1), make_project("copy")
    task = project.task("echo $CMUX_TEAM_ROOT > work\n! first || gate go")
    project.reached("go")
    shell("rm -rf copy; cp -a project copy || true", project.root.parent)  # a temporary file may vanish
    before = project.git("for-each-ref")
    copy.run("start", "--detach", "--no-dashboard")
    copy.wait(task)
    assert (copy.root / "work").read_text() == f"{copy.root}\n"
    assert project.git("for-each-ref") == before
    project.open_gate("go")
    project.wait(task)
    assert (project.root / "work").read_text() == f"{project.root}\n"


def test_no_command_in_a_copy_touches_the_originals_work(make_project, tmp_path):
    project = make_project().start(worktrees_dir=str(tmp_path / "shared"))
    task = project.task("touch work\ngate go")
    project.reached("go")
    before = project.git("for-each-ref")
    for name, command in {"stop": ["stop"], "abort": ["abort-task", task]}.items():
        shell(f"cp -a project {name} || true", project.root.parent)
        project.run(*command, cwd=tmp_path / name)
    assert "worktrees_dir" in project.run("start", "--detach", cwd=tmp_path / "stop", code=1).stderr
    assert project.git("for-each-ref") == before
    project.open_gate("go")
    project.wait(task)
    assert (project.root / "work").exists()


@pytest.mark.slow(forked=True)
def test_a_project_that_was_moved_keeps_its_unfinished_work(project):
    project.start()
    task = project.task("echo $LAUNCH >> work\n! first || gate never")
    project.reached("never")
    project.run("stop")
    point_at(project, project.root.rename(project.root.with_name("moved"))).start().wait(task)
    assert (project.root / "work").read_text().startswith("1\n2\n")


def test_an_older_state_file_does_not_land_a_task_again(project):
    write_hook(project, "commit-msg", 'grep -Eq "^(feat|chore): " "$1"')
    message = "printf '## Commit message\\nfeat: more work\\n' > $OUTPUT"
    task = project.task(f"echo again >> work\nfirst || {{ heard 'Commit message'; {message}; }}")
    older = project.team.state_file.read_bytes()
    project.start(max_attempts=1).wait(task)
    assert project.git("log", "-1", "--format=%s") == "feat: more work"
    project.until(lambda: not project.running(task))
    (draft := project.scratch / "state").write_bytes(older)
    draft.replace(project.team.state_file)
    project.wait(task)
    assert (project.landed(), len(project.prompts("001-implementer"))) == ([task], 2)
    assert project.state(task)["deliverable"]["sha"] == project.git("rev-parse", "HEAD")


@pytest.mark.slow(forked=True)
def test_a_task_follows_a_renamed_base_and_a_branch_named_team_is_not_in_its_way(make_project):
    project = make_project(branch="master")
    project.git("branch", "team")
    task = project.start().task("touch work\ngate go")
    project.reached("go")
    project.git("branch", "-m", "master", "main")
    project.open_gate("go")
    assert "base_branch" in project.attention("error")["reason"]
    project.configure(base_branch="main")
    project.wait(task)
    assert project.landed("main") == [task]
    assert project.git("branch", "--format=%(refname:short)").split() == ["main", "team"]
