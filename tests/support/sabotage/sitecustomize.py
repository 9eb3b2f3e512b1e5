"""On PYTHONPATH, this harms the manager as $SABOTAGE says, so that the product needs no hook for tests."""

import os
import signal
import sys
from contextlib import contextmanager
from inspect import iscoroutinefunction
from pathlib import Path


def die_once(point):
    marker = Path.home() / "deaths" / point
    if not marker.exists():
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def die_around(owner, name, describe=lambda *args: ""):
    original = getattr(owner, name)

    @contextmanager
    def dying(args):
        point = f"{name} {describe(*args)}".strip()
        die_once(f"before {point}")
        yield
        die_once(f"after {point}")

    def fatal(*args, **options):
        with dying(args):
            return original(*args, **options)

    async def fatal_coroutine(*args, **options):
        with dying(args):
            return await original(*args, **options)

    setattr(owner, name, fatal_coroutine if iscoroutinefunction(original) else fatal)


def record_thread(owner, name):
    original = getattr(owner, name)

    def recording(*args, **options):
        try:
            place = asyncio.get_running_loop() and f"the event loop: {traceback.format_stack(limit=4)}"
        except RuntimeError:
            place = "a worker"
        with open(Path.home() / "blocking", "a") as file:
            print(name, "in", place, file=file)
        return original(*args, **options)

    setattr(owner, name, recording)


if "cmux_team.daemon" in sys.orig_argv:
    import asyncio
    import shutil
    import traceback

    from cmux_team.adapters.agents import launch
    from cmux_team.adapters.executors.local import LocalExecutor
    from cmux_team.adapters.workspace import repository, workspace
    from cmux_team.engine import running_task, scheduler, teardown

    if os.environ["SABOTAGE"] == "boundaries":
        die_around(running_task.RunningTask, "_record", lambda task, phase, *events: phase)
        die_around(scheduler.Scheduler, "_assign")
        die_around(launch, "write_launch")
        die_around(repository, "move_base")
        die_around(workspace.GitWorkspace, "remove")
        die_around(teardown, "_record_result")
        die_around(teardown, "remove_run_folder")
    elif os.environ["SABOTAGE"] == "blocking":
        record_thread(os, "fsync")
        record_thread(shutil, "rmtree")
    else:  # a recovery that takes a task whose check was cut short for one that changed nothing
        recover = scheduler.Scheduler.recover

        async def trusting(self):
            runs = await recover(self)
            for run in runs:
                if run.candidate and run.phase == "checking":
                    run.result, run.phase = teardown.unchanged_result(run), type(run.phase).CLEANING
            return runs

        scheduler.Scheduler.recover = trusting
        die_around(LocalExecutor, "run")
