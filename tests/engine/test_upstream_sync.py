"""`push: true`, against a bare repository that a colleague pushes to as well."""

import pytest

from tests.engine.gates.shop import KEY, TEST_TOTAL, held
from tests.support.worktrees import shell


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

    def purge_last_commit(self):
        self.project.git("config", "receive.denyNonFastForwards", "false", cwd=self.remote)
        shell("git reset -q --hard HEAD^; git push -qf", self.clone)

    def files(self):
        return self.project.git("ls-tree", "--name-only", "main", cwd=self.remote).split()

    def wait_until_pushed(self, *names):
        def is_in_step():
            tips = {
                self.project.git("rev-parse", "main", cwd=each) for each in (self.remote, self.project.root)
            }
            return set(names) <= set(self.files()) and len(tips) == 1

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


@pytest.mark.slow(forked=True)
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


@pytest.mark.slow(forked=True)
def test_a_refused_push_shows_its_reason_and_is_tried_again(project, shared):
    hook = shared.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'main is protected' >&2; exit 1\n")
    hook.chmod(0o755)
    project.start(push=True).wait(project.task("touch work"))
    assert "main is protected" in project.attention("upstream")["reason"]
    hook.unlink()
    shared.wait_until_pushed("work")


@pytest.mark.parametrize(
    "resolution", ["git checkout --theirs notes", "git merge --abort; git reset -q --hard main"]
)
def test_the_lead_of_a_merge_cannot_drop_a_colleagues_lines(project, shared, resolution):
    shared.push_as_colleague("notes", "refunds are negative\n")
    project.commit({"notes": "say hello\n"})
    project.script("conductor", f"if first; then {resolution}; fi")
    project.start(push=True, check="true")
    project.task("touch work")

    assert "On the upstream:\nnotes:1: refunds are negative" in held(project, "002")
    assert project.git("show", "main:notes", cwd=shared.remote) == "refunds are negative"


@pytest.mark.slow(forked=True)
def test_the_lead_of_a_merge_is_judged_on_its_own_lines_and_rewrites_nothing_published(project, shared):
    project.commit({"test_total.py": TEST_TOTAL, ".gitignore": ".env\n"})
    shell("git push -q", project.root)
    shell("git pull -q; git rm -q test_total.py; git commit -qm Remove", shared.clone)
    shared.push_as_colleague("fixture", f"{KEY}\n")
    shared.push_as_colleague("notes", "refunds are negative\n")
    published = project.git("rev-parse", "HEAD", cwd=shared.clone)
    project.commit({"notes": "say hello\n"})
    project.write({".env": "private\n"})
    own_key = KEY[:-8] + "Zq8Lm2Xw"
    resolve = f"sed -i.old '/^[<=>]/d' notes; rm notes.old; echo {own_key} > key"
    project.script(
        "conductor", f"if first; then {resolve}; else rm key; git add -f .env; git commit -qam Mend; fi"
    )
    project.start(push=True, check="true", copy=[".env"], protected=["fixture"])
    project.task("touch work")
    shared.wait_until_pushed("work", "fixture")

    complaint = project.prompts("002-conductor")[1].rpartition("[cmux-team message")[2]
    assert "key:1: Anthropic key" in complaint
    assert "fixture" not in complaint
    history = project.git("log", "-m", "--patch", "main", cwd=shared.remote)
    assert [text for text in (own_key, "private") if text in history] == []
    assert published in history
    assert (project.root / "notes").read_text() == "refunds are negative\nsay hello\n"
    assert "flags" not in project.state("002")


@pytest.mark.parametrize("who_sees_it", ["the team", "the user"])
@pytest.mark.slow(forked=True)
def test_a_commit_that_a_colleague_purged_is_not_pushed_back(project, shared, who_sees_it):
    shared.push_as_colleague("leak")
    if who_sees_it == "the user":
        project.git("pull", "-q")
        shared.purge_last_commit()
        shared.push_as_colleague("later")
        project.git("fetch", "-q")
    project.start(push=True, check="true")
    task = project.task("touch work\ngate go")
    project.reached("go")
    if who_sees_it == "the team":
        project.git("config", "core.logAllRefUpdates", "false")
        shared.purge_last_commit()
        shell("git fetch -q; rm -r .git/logs/refs/remotes", project.root)
    project.open_gate("go")
    project.wait(task)

    reason = project.attention("upstream")["reason"]
    assert "A force-push took commits off origin/main" in reason
    assert "leak" not in shared.files()
    shell(reason.split("`")[1], project.root)
    shared.wait_until_pushed("work")
    assert "leak" not in project.git("log", "--name-only", "main", cwd=shared.remote)
    project.until(lambda: project.status()["attention"] == [])


def test_a_merge_whose_commit_is_purged_meanwhile_is_withdrawn(project, shared):
    shared.push_as_colleague("notes", "a leak\n")
    project.commit({"notes": "say hello\n"})
    project.script("conductor", "gate go; printf 'a leak\\nsay hello\\n' > notes")
    project.start(push=True, check="true")
    project.wait(project.task("touch work"))
    project.reached("go")
    shared.purge_last_commit()
    project.open_gate("go")

    shared.wait_until_pushed("work")
    assert "force-push" in project.state("002")["journal"]
    assert "a leak" not in project.git("log", "-m", "--patch", "main", cwd=shared.remote)


@pytest.mark.slow(forked=True)
def test_a_busy_upstream_shows_under_attention_and_its_merges_are_no_landings(project, shared):
    colleague = f"cd {shared.clone}; echo x >> n; git add n; git commit -qm n; git push -q"
    project.commit({"mine": ""})
    shell(colleague, project.root)
    project.start(push=True, check=f"({colleague}) || true")
    project.task("touch work")

    project.until(lambda: any("moves faster" in item["reason"] for item in project.status()["attention"]))
    project.wait()
    assert [task["title"] for task in project.json("tasks")] == ["A task", *["Merge origin/main"] * 3]
    assert "1 landed" in project.run("status", "--since", "1h").stdout
    shell("git pull -q --no-rebase --no-edit; git push -q", project.root)
    project.until(lambda: project.status()["attention"] == [])
