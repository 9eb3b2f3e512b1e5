"""Only `delete-task` deletes a task. A file that vanishes is written again, unless git will bring it back."""

import shutil

import pytest

from cmux_team.store.task_sync import read_tasks
from tests.support.worktrees import shell

BY_HAND = "---\nstatus: ready\nowner: me\n---\n# By hand\n\nWith  a body.\n"


def files(project):
    paths = [*project.team.tasks.glob("*.md"), project.team.settings_file, project.team.folder / ".gitignore"]
    return {path.name: path.read_text() for path in paths if path.exists()}


def statuses(project):
    return [task["status"] for task in project.json("tasks")]


@pytest.fixture
def before(project):
    """The files of a team that has a draft and a ready task. None is committed."""
    project.task(ready=False)
    project.write({".team/tasks/mine.md": BY_HAND})
    assert statuses(project) == ["draft", "ready"]
    return files(project)


@pytest.mark.parametrize("command", ["git clean -fdq", "git clean -fdxq", "rm .team/tasks/*", "rm -r .team"])
def test_a_stopped_team_gets_its_files_back_at_the_next_command(project, before, command):
    shell(command, project.root)
    assert statuses(project) == ["draft", "ready"]
    assert (files(project), project.status()["attention"]) == (before, [])
    assert project.states().keys() == {"001", "002"}


def test_init_after_git_clean_brings_the_settings_back_and_proposes_no_new_ones(project, before):
    project.git("clean", "-fdx")
    project.arrange("init")
    assert files(project) == before


@pytest.mark.parametrize("flags", ["-fd", "-fdx"])
def test_a_running_team_writes_them_again_by_itself(project, flags):
    landed = project.start().task("touch work; echo 'My report' > $OUTPUT")
    project.wait(landed)
    project.task(ready=False)
    before, output = files(project), project.team.output(landed)
    shell(f"git clean -q {flags} || true", project.root)  # it fails if the manager writes a file just then
    project.until(lambda: files(project) == before and (output / "summary.md").exists())
    assert "My report" in (output / "summary.md").read_text()
    assert statuses(project) == ["closed", "draft"]


def test_summaries_come_back_even_if_the_state_file_was_written_again_first(project):
    project.wait(task := project.start().task("touch work; echo 'My report' > $OUTPUT"))
    project.run("stop")
    shutil.rmtree(project.team.outputs)
    read_tasks(project.team)
    assert (project.team.output(task) / "implementer.md").read_text() == "My report\n"


def test_a_deleted_task_stays_deleted(project, before):
    project.arrange("delete-task", "1")
    project.git("clean", "-fdx")
    assert (statuses(project), "001-a-task.md" in files(project)) == (["ready"], False)


@pytest.mark.parametrize(
    ("away", "back"),
    [
        ("git branch old; git add .team; git commit -qm Team; git switch -q old", "git switch -q main"),
        ("git add .team; git commit -qm Team; git switch -q --detach HEAD^", "git switch -q main"),
        ("git add .team; git stash -q", "git stash pop"),
        ("git stash -qu", "git stash pop"),
        ("git stash -qu; echo more >> README.md; git stash -q", "git stash pop; git stash pop"),
    ],
)
def test_nothing_is_written_where_git_will_bring_a_file_back(project, before, away, back):
    shell(f"set -e; {away}", project.root)
    assert statuses(project) == ["draft", "ready"]
    assert "With  a body." in project.json("show-task", "2")["body"]
    shell(f"set -e; {back}", project.root)
    assert (statuses(project), files(project)) == (["draft", "ready"], before)


def test_nothing_is_written_between_a_switchs_checkout_and_its_move_of_head(project, before):
    shell("git branch old; git add .team; git commit -qm Team; git read-tree -um HEAD old", project.root)
    assert (statuses(project), files(project)) == (["draft", "ready"], {})


def test_a_dropped_stash_loses_no_task(project, before):
    shell("git stash -qu; git stash drop", project.root)
    assert (statuses(project), files(project)) == (["draft", "ready"], before)


def test_deleting_the_history_too_starts_over(project, before):
    shell('rm -rf .team "$(git rev-parse --git-dir)/cmux-team"', project.root)
    project.configure()
    assert project.task(ready=False) == "001"
