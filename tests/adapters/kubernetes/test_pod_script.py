"""What we run inside a pod, tried in a scratch folder. There is no cluster, and nothing is isolated."""

import shutil
import subprocess
import uuid
from functools import partial

import anyio
import pytest
from anyio import to_thread

from cmux_team.adapters.executors.kubernetes import KubernetesExecutor
from cmux_team.adapters.kubernetes import pod as pod_module
from cmux_team.adapters.kubernetes.cluster import Cluster
from cmux_team.adapters.kubernetes.manifest import WAIT_SCRIPT
from cmux_team.adapters.kubernetes.pod import Pod
from cmux_team.adapters.kubernetes.workspace import PodWorkspace
from cmux_team.errors import ExecutorError
from cmux_team.model.agent import Copy
from cmux_team.model.job import Job, Step
from tests.support.project import eventually, is_alive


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
    workspace, repo = (
        PodWorkspace(project.team, task.live.settings, task.run, None),
        pod.folder / "repo",
    )

    async def turn(files):
        await workspace.open(task.live, is_first_launch=False)
        for name, text in files.items():
            (repo / name).write_text(text)
        await workspace.fetch(pod)

    anyio.run(turn, {"README.md": "Edited\n", "new": "New\n"})
    pod.replace()
    anyio.run(turn, {"newer": "Newer\n"})
    assert task.commit().files == ("README.md", "new", "newer")
    assert (project.team.specs / "plan.md").read_text() == "edited since\n"

    assert not (project.scratch / "torn").exists()
    pod.end()
    assert (project.scratch / "torn").exists()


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
