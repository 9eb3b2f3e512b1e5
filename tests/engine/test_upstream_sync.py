"""`push: true`, against a bare repository that a colleague pushes to as well."""

import pytest


class Shared:
    def __init__(self, project):
        self.project = project
        self.remote, self.clone = project.scratch / "remote.git", project.scratch / "colleague"
        project.git("init", "-q", "--bare", str(self.remote))
        project.git("config", "receive.denyNonFastForwards", "true", cwd=self.remote)
        project.git("remote", "add", "origin", str(self.remote))
        project.git("push", "-q", "--set-upstream", "origin", "main")
        project.git("clone", "-q", str(self.remote), str(self.clone))

    def push_as_colleague(self, name, text=""):
        self.project.git("pull", "-q", cwd=self.clone)
        (self.clone / name).write_text(text)
        for command in (["add", name], ["commit", "-qm", f"Write {name}"], ["push", "-q"]):
            self.project.git(*command, cwd=self.clone)

    def wait_until_pushed(self, *names):
        def is_in_step():
            listed = self.project.git("ls-tree", "--name-only", "main", cwd=self.remote).split()
            tips = {
                self.project.git("rev-parse", "main", cwd=each) for each in (self.remote, self.project.root)
            }
            return set(names) <= set(listed) and len(tips) == 1

        self.project.until(is_in_step)


@pytest.fixture
def shared(project):
    return Shared(project)


def test_the_upstreams_commits_are_checked_with_the_work_and_what_lands_is_pushed(project, shared):
    project.start(push=True, check="test ! -e work || test -e theirs", max_attempts=1)
    task = project.task("touch work\ngate go")
    project.reached("go")
    shared.push_as_colleague("theirs")
    project.open_gate("go")
    project.wait(task)
    shared.wait_until_pushed("work", "theirs")
    assert list(project.states()) == [task]


def test_offline_work_goes_on_and_a_diverged_upstream_is_merged_through_the_check(project, shared, home):
    away = shared.remote.rename(shared.remote.with_name("away"))
    project.start(push=True, delivery="squash", check="echo $(ls) >> $HOME/checked", review=False)
    project.wait(project.task("touch work"))
    assert "Local work goes on" in project.attention("upstream")["reason"]
    project.run("stop")
    away.rename(shared.remote)
    shared.push_as_colleague("theirs")
    project.start().kill_manager()
    shared.wait_until_pushed("work", "theirs")
    assert "README.md theirs work" in (home / "checked").read_text()
    assert [task["title"] for task in project.json("tasks")] == ["A task", "Merge origin/main"]
    assert list(project.scratch.glob("002-*")) == []
    project.until(lambda: project.status()["attention"] == [])


def test_a_refused_push_shows_its_reason_and_is_tried_again(project, shared):
    hook = shared.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'main is protected' >&2; exit 1\n")
    hook.chmod(0o755)
    project.start(push=True).wait(project.task("touch work"))
    assert "main is protected" in project.attention("upstream")["reason"]
    hook.unlink()
    shared.wait_until_pushed("work")
