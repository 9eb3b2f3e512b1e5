"""Takes tasks through their git steps in this process, with real git and no manager."""

import os
import subprocess

import anyio

from cmux_team.adapters.environment import Environment
from cmux_team.adapters.executors.local import LocalExecutor
from cmux_team.adapters.workspace.repository import GitRepository
from cmux_team.adapters.workspace.workspace import GitWorkspace
from cmux_team.model.job import Job, Step
from cmux_team.model.run import Run
from cmux_team.model.task import Task
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import worktrees_folder
from cmux_team.store.services import ManagerRecord


def write_hook(project, name, script):
    path = project.root / ".git/hooks" / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def shell(script, cwd, env=None):
    done = subprocess.run(["sh", "-ec", script], cwd=cwd, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Worktrees:
    def __init__(self, project):
        self.project, self._count = project, 0

    def start(self, script="", title="A task"):
        """Make a task's worktree, set it up, and run `script` there as its lead."""
        self._count += 1
        task = TaskSteps(self.project, f"{self._count:03}", title)
        task.sh(script)
        return task


class TaskSteps:
    def __init__(self, project, task_id, title):
        async def open_team():
            return LiveTeam(project.team, ManagerRecord(os.getpid(), ""))

        self.live = anyio.run(open_team)
        self.path = worktrees_folder(project.team, self.live.settings) / task_id
        self.run = Run(
            task=Task(id=task_id, title=title),
            key=f"{task_id}-key",
            number=1,
            lead="implementer",
            base=self.live.settings.base_branch,
            branch=f"team/{task_id}",
            worktree=str(self.path),
            port=0,
        )
        self.workspace, self.repository = GitWorkspace(self.live, self.run), GitRepository(self.live)
        anyio.run(lambda: self.workspace.create(repair=False))
        self.setup = anyio.run(self.workspace.set_up)

    @property
    def environment(self):
        """Its lead's."""
        return Environment(self.live.team, self.live.settings, self.run, self.path, self.run.lead_id)

    def sh(self, script):
        return shell(script, self.path, self.environment.variables)

    def commit(self):
        anyio.run(self.workspace.commit)
        self.run.candidate = anyio.run(self.workspace.merge_base_branch)
        return self.run.candidate

    def check(self, command):
        job = Job(self.run, self.commit().head, (Step("check", command),))
        return anyio.run(LocalExecutor(self.live).run, job)

    def land(self, summary=""):
        """Returns the files that it changed."""
        candidate = self.commit()

        async def land():
            assert not await self.workspace.differs_from(candidate)
            message = await self.workspace.landing_message(summary)
            commit = await self.repository.create_commit(candidate, message, squash=False)
            assert await self.repository.move_base(self.run, candidate.base, commit)

        anyio.run(land)
        self.remove()
        return list(candidate.files)

    def remove(self):
        anyio.run(lambda: self.workspace.remove(keep_branch=False))
        anyio.run(self.workspace.free_disk_space)
