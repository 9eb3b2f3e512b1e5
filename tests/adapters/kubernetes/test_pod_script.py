"""What we run inside a pod, tried in a scratch folder. There is no cluster, and nothing is isolated."""

import shutil
import subprocess
import uuid
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

import anyio
import pytest
from anyio import to_thread

from cmux_team.adapters.executors.kubernetes import KubernetesExecutor
from cmux_team.adapters.kubernetes import pod as pod_module
from cmux_team.adapters.kubernetes.cluster import Cluster, OutOfMemory
from cmux_team.adapters.kubernetes.manifest import WAIT_SCRIPT
from cmux_team.adapters.kubernetes.pod import Pod
from cmux_team.adapters.kubernetes.workspace import PodWorkspace
from cmux_team.errors import ExecutorError, JobLost
from cmux_team.model.agent import Copy
from cmux_team.model.job import Job, Step
from tests.support.project import eventually, is_alive

MAX_QUERY = 7700  # The manual allows the URL of `exec` 8 KB, and its path needs the rest.


class ScratchPod(Pod):
    def __init__(self, folder):
        super().__init__(self._exec, "job-1")
        self.folder = folder
        folder.mkdir()

    async def _exec(self, *args, stdin, seconds):
        if not isinstance(stdin, bytes):
            stdin.seek(0)
            stdin = stdin.read()
        argv = args[args.index("--") + 1 :]
        query = urlencode([("command", word.replace(str(self.folder), "/work")) for word in argv])
        assert len(query) < MAX_QUERY
        done = await to_thread.run_sync(partial(subprocess.run, argv, input=stdin, capture_output=True))
        if done.returncode:
            raise ExecutorError(done.stderr.decode())
        return done.stdout

    def replace(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self.name = "job-2"

    def end(self):
        """Start its first process, and end that as a deletion does."""
        (self.folder / "alive").unlink(missing_ok=True)
        script = WAIT_SCRIPT.replace("/work", str(self.folder)).replace("sleep 10", "sleep 0.1")
        with subprocess.Popen(["sh", "-c", script]) as process:
            eventually((self.folder / "alive").exists)
            process.terminate()


@pytest.fixture
def pod(project, tmp_path, monkeypatch):
    pod = ScratchPod(tmp_path / "pod")
    script = pod_module._SCRIPT.replace("/work", str(pod.folder))
    # With a mark of its own, the script ends no process but those that this test has started.
    monkeypatch.setattr(pod_module, "_SCRIPT", script.replace("CMUX_TEAM_STEP", f"STEP_{uuid.uuid4().hex}"))
    monkeypatch.setattr(pod_module, "WORKSPACE", str(pod.folder / "repo"))
    monkeypatch.setenv("OUTSIDE", str(project.scratch))

    async def start(cluster, manifest):
        return pod

    async def delete(cluster, name):
        pod.end()

    monkeypatch.setattr(Cluster, "start", start)
    monkeypatch.setattr(Cluster, "delete", delete)
    project.configure(executor={"kind": "kubernetes", "image": "any", "agents": True})
    return pod


def job_for(task, command):
    return Job(task.run, task.commit().head, (Step("check", command),))


def agents_turn(task, pod, files):
    """Open the lead's pod, write these files there, and bring its work back."""
    workspace = PodWorkspace(task.live.team, task.live.settings, task.run, None)
    anyio.run(partial(workspace.open, task.live, is_first_launch=False))
    for name, text in files.items():
        (pod.folder / "repo" / name).write_text(text)
    anyio.run(workspace.fetch, pod)


@pytest.mark.slow(forked=True)
def test_teardown_runs_once_after_a_job_and_its_failure_changes_nothing(project, worktrees, pod):
    project.configure(setup="touch made", teardown='ls made >> "$OUTSIDE/torn"; exit 3', check_report="*.xml")
    task = worktrees.start("touch work")
    job = job_for(task, 'test "$CI" = true -a -e work && echo "<testsuite/>" > report.xml')
    result = anyio.run(KubernetesExecutor(task.live).run, job)
    assert (result.ok, result.reports) == (True, (b"<testsuite/>\n",))
    assert (project.scratch / "torn").read_text() == "made\n"
    assert "teardown_failed" in project.log()


@pytest.mark.slow
def test_a_cancelled_job_ends_its_check_and_then_runs_teardown(project, worktrees, pod):
    project.configure(teardown="""echo "it's $CI in $(basename "$PWD")" >> "$OUTSIDE/torn\"""")
    task, pid_file = worktrees.start(), project.scratch / "pid"
    job = job_for(task, 'echo $$ > "$OUTSIDE/pid"; exec sleep 60')

    async def cancel_once_it_runs():
        async with anyio.create_task_group() as group:
            group.start_soon(KubernetesExecutor(task.live).run, job)
            while not pid_file.exists():  # noqa: ASYNC110
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()

    anyio.run(cancel_once_it_runs)
    assert (project.scratch / "torn").read_text() == "it's true in repo\n"
    assert not is_alive(pid_file.read_text())


def test_a_command_that_fails_as_its_pod_ends_is_no_result(project, worktrees, pod):
    task, step = worktrees.start(), Step("check", "exit 137")
    anyio.run(pod.owe_teardown, "true")
    assert anyio.run(pod.run_command, task.live, task.run, step, "0").failure
    pod.end()
    with pytest.raises(ExecutorError, match="The pod is ending"):
        anyio.run(pod.run_command, task.live, task.run, step, "0")


@pytest.mark.slow(forked=True)
def test_setup_in_a_new_pod_keeps_the_work_that_the_lost_one_had_not_committed(project, worktrees, pod):
    project.commit({".team/specs/plan.md": "committed\n", "lock": "pinned\n"})
    project.write({".team/specs/plan.md": "edited since\n"})
    project.configure(setup="touch made; echo changed > lock", teardown='touch "$OUTSIDE/torn"')
    task = worktrees.start()
    agents_turn(task, pod, {"README.md": "Edited\n", "new": "New\n"})
    pod.replace()
    agents_turn(task, pod, {"newer": "Newer\n"})
    assert task.commit().files == ("README.md", "new", "newer")
    assert (project.team.specs / "plan.md").read_text() == "edited since\n"

    assert not (project.scratch / "torn").exists()
    pod.end()
    assert (project.scratch / "torn").exists()


def test_what_setup_made_stays_in_the_pod_and_an_agents_file_beside_it_comes_back(project, worktrees, pod):
    setup = """mkdir empty unused made many; touch made/one 日本語 '[id].js' 'a"b ' part
        for number in $(seq 101); do : > many/$number; : > part.$number; done"""
    project.configure(setup=setup)
    task = worktrees.start()
    agents_turn(task, pod, {"empty/mine": "", "made/mine": "", "i.js": ""})
    assert task.commit().files == ("empty/mine", "i.js", "made/mine")

    (pod.folder / "repo/of-a-lost-turn").touch()
    agents_turn(task, pod, {"unused/mine": ""})  # The manager's commit is sent first.
    assert task.commit().files == ("empty/mine", "i.js", "made/mine", "unused/mine")


@pytest.mark.slow(forked=True)
def test_setup_is_logged_once_for_all_the_turns_in_a_pod(project, worktrees, pod):
    project.configure(setup="echo Installed")
    task = worktrees.start()
    for name in ("first", "second"):
        agents_turn(task, pod, {name: ""})
    assert [log.read_text() for log in project.team.output("001").glob("setup*")] == ["Installed\n"]


@pytest.mark.slow(forked=True)
def test_a_copied_file_is_no_part_of_the_work_and_replaces_none_of_it(project, worktrees, pod):
    project.write({"keys[dev].env": "the user's\n", "same.env": "the user's\n"})
    project.configure(copy=["*.env"], executor=project.settings["executor"] | {"send_copy": True})
    task = worktrees.start("echo the work > same.env")
    agents_turn(task, pod, {})
    assert (task.commit().files, (task.path / "same.env").read_text()) == (("same.env",), "the work\n")

    pod.replace()
    job = job_for(task, 'grep user keys* && grep work same.env && test -z "$(git status --short)"')
    assert anyio.run(KubernetesExecutor(task.live).run, job).ok


@pytest.mark.slow
@pytest.mark.parametrize("cause", [JobLost("evicted"), OutOfMemory("used too much")])
def test_a_command_that_ends_with_its_pod_keeps_one_log_with_no_credential(
    project, worktrees, pod, monkeypatch, cause
):
    async def explain(cluster, failed, error):
        return cause

    monkeypatch.setattr(Cluster, "explain", explain)
    task, token = worktrees.start(), "ghp_" + "aB3dE6gH9" * 4
    log = project.team.output("001") / "check-1.log"
    job = job_for(task, f"echo Using {token}; until [ -s {log} ]; do sleep 0.1; done; touch ../is-ending")
    with suppress(JobLost):
        [command] = anyio.run(KubernetesExecutor(task.live).run, job).commands
        assert (command.log, command.failure) == (log, "used too much")
        assert command.output.startswith("Using ")
    assert list(log.parent.glob("*.log")) == [log]
    assert ("Using " in log.read_text(), token in log.read_text()) == (True, False)


def test_a_verifiers_pod_has_none_of_the_work_and_its_tests_and_output_come_back(project, worktrees, pod):
    task, repo = worktrees.start("touch work; echo Mine > .team/output/implementer.md"), pod.folder / "repo"
    candidate = task.commit()
    workspace = PodWorkspace(project.team, task.live.settings, task.run, Copy.VERIFY)

    async def turn():
        await task.workspace.prepare_copy(Copy.VERIFY, candidate.base)
        await workspace.open(task.live, is_first_launch=False)
        (repo / "test_work.py").write_text("assert work\n")
        (repo / ".team/output/verifier.md").write_text("One test\n")
        await workspace.fetch(pod)
        return await task.workspace.verifier_tests(candidate.base)

    tests = anyio.run(turn)
    assert candidate.head not in project.git("cat-file", "--batch-check", "--batch-all-objects", cwd=repo)
    assert [path.name for path in (repo / ".team/output").iterdir()] == ["verifier.md"]
    assert tests.files == ("test_work.py",)
    assert (project.team.output(task.run.verifier_id) / "verifier.md").read_text() == "One test\n"
    assert not (project.team.output(task.run.id) / "verifier.md").exists()
