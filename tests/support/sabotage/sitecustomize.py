"""On PYTHONPATH, this harms the manager as $SABOTAGE says, so that the product needs no hook for tests."""

import os
import signal
import sys
from pathlib import Path


def die_once(point):
    marker = Path.home() / "deaths" / point
    if not marker.exists():
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def die_around(owner, name, describe=lambda *args: ""):
    original = getattr(owner, name)

    def fatal(*args):
        point = f"{name} {describe(*args)}".strip()
        die_once(f"before {point}")
        result = original(*args)
        die_once(f"after {point}")
        return result

    setattr(owner, name, fatal)


if "cmux_team.engine" in sys.orig_argv:
    from cmux_team.adapters.agents import launch
    from cmux_team.engine import dispatch, job
    from cmux_team.engine.phases import cleaning, landing

    if os.environ["SABOTAGE"] == "boundaries":
        die_around(job.Job, "enter", lambda job, phase: phase)
        for owner, name in [(dispatch, "assign"), (launch, "write_launch"), (landing, "move_base")]:
            die_around(owner, name)
        for name in ("clear_away", "record_ending", "remove_run"):
            die_around(cleaning, name)
    else:  # a recovery that takes a task whose check was cut short for one that changed nothing
        recover = dispatch.recover

        def trusting(store):
            runs = recover(store)
            for run in runs:
                if run.snapshot and run.phase == "checking":
                    run.ending, run.phase = landing.UNCHANGED, type(run.phase).CLEANING
            return runs

        dispatch.recover = trusting
        die_around(job.Job, "taint")
