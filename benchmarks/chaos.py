"""Drains a task graph through random kills, then judges the result from git and the process table alone.

python -m benchmarks.chaos --seed 1 --tasks 200 --kills 1000
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.scratch import scratch_project
from cmux_team.store.files import is_locked
from cmux_team.store.services import back_off_path, watchdog_lock
from tests.support.project import steps

CHECK = "! grep -rqE '^(bad|<<<<<<<|>>>>>>>)' --include='*.txt' ."
STUCK_AFTER = 180
LOST_TO_A_KILL = re.compile("its lead crashed|the check was killed")
# Each script is safe to run again from any point, as a resumed agent is.
SCRIPTS = {
    "plain": "echo good > $ID.txt",
    "conflict": "(cat shared.txt; echo $ID) | grep -v '^[<=>]' | sort -uo ~/$ID; mv ~/$ID shared.txt",
    "mended": "if heard 'check exited'; then echo good > $ID.txt; else echo bad > $ID.txt; fi",
    "directed": "cmux-team spawn-agent --role tester --prompt '$ echo good > $CMUX_TEAM_TASK_ID.txt' --wait",
    "hopeless": "echo bad > $ID.txt",
    "idle": "true",
}
KINDS = {"plain": 55, "conflict": 15, "mended": 15, "directed": 7, "hopeless": 3, "idle": 5}
VICTIMS = {"manager": 30, "agent": 35, "wrapper": 15, "check": 10, "proxy": 5, "tmux": 3, "everything": 2}


class Report(NamedTuple):
    faults: list[str]
    kills: Counter
    landed: int
    aborted: int
    seconds: float


def drain(project, seed, tasks, kills):
    chance, began = random.Random(seed), time.monotonic()
    project.commit({"shared.txt": "start\n"})
    project.start(check=f"sleep 0.05; {CHECK}", max_conductors=6, max_attempts=8, trace={})
    kinds = file_backlog(project, chance, tasks)
    done, progress = Counter(), (0, time.monotonic())
    while (ended := keep_going(project, kinds)) < tasks and time.monotonic() - progress[1] < STUCK_AFTER:
        progress = progress if ended == progress[0] else (ended, time.monotonic())
        lead = done.total() - kills * (ended + 6) / tasks
        if done.total() >= kills and done["agent"]:
            project.open_gate("last")
        elif done.total() >= kills:  # In a short run, no agent may have been at work when one was drawn.
            done["agent"] += kill(project, "agent", chance)
        elif lead < 0 and kill(
            project, victim := chance.choices(list(VICTIMS), list(VICTIMS.values()))[0], chance
        ):
            done[victim] += 1
        time.sleep(chance.uniform(0, 0.05 if lead < -10 else 0.3))
    faults = [] if ended == tasks else [f"stuck:\n{project.run('status', '--log', 30).stdout}"]
    faults += judge(project, kinds)
    aborted = sum(kind == "hopeless" for kind in kinds.values())
    return Report(faults, done, len(project.landed()), aborted, time.monotonic() - began)


def file_backlog(project, chance, count):
    kinds = {}
    for number in range(1, count + 1):
        is_last = number == count  # it stays at work until every kill has been dealt
        kind = "plain" if is_last else chance.choices(list(KINDS), list(KINDS.values()))[0]
        earlier = [task for task, other in list(kinds.items())[-30:] if other != "hopeless"]
        needs = chance.sample(earlier, min(len(earlier), chance.choice([0, 0, 1, 2])))
        script = (
            f"ID=$CMUX_TEAM_TASK_ID\nsleep 0.2\n{SCRIPTS[kind]}\n{'gate last' if is_last else 'sleep 0.1'}"
        )
        header = f"---\ntitle: {kind}\nstatus: ready\ndepends_on: [{', '.join(needs)}]\n---\n"
        kinds[f"{number:03}"] = kind
        project.write({f".team/tasks/{number:03}-{kind}.md": header + steps(script)})
    return kinds


def keep_going(project, kinds):
    """Do what a person would: start a team that is down, and restart a task that kills alone wore out."""
    if any(is_down(project.team, service) for service in ("manager", "proxy")):
        project.run("start", "--no-dashboard", code=None)
    states = project.states()
    for task, state in states.items():
        is_worn_out = state["status"] == "aborted" and LOST_TO_A_KILL.search(state["journal"])
        if is_worn_out and kinds[task] != "hopeless":
            project.run("restart-task", task)
            state["status"] = "ready"
    return sum(state["status"] in ("closed", "aborted") for state in states.values())


def is_down(team, service):
    return not is_locked(watchdog_lock(team, service)) or back_off_path(team, service).exists()


def processes(project):
    """Everything of this team's, by what it is."""
    found = {victim: [] for victim in VICTIMS}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("CHAOS") == project.team.key:
                words = process.cmdline()
                signs = {
                    "manager": words[2:4] == ["-m", "cmux_team.daemon"],
                    "proxy": words[2:4] == ["-m", "cmux_team.trace.proxy"],
                    "agent": "".join(words[1:2]).endswith("agent.sh") and not is_fork(process, words),
                    "wrapper": words[4:5] == ["agent"],
                    "check": words[:2] == ["sh", "-c"],
                    "tmux": "start-server" in words,
                    "everything": True,
                }
                for victim in filter(signs.get, signs):
                    found[victim].append(process)
    return found


def is_fork(process, words):
    """A shell's forks have its command line too. If one in a pipeline is killed, the agent reports success
    without having done its work, which no manager can tell from a task that needed no change.
    """
    parent = process.parent()
    return parent is not None and parent.cmdline() == words


def kill(project, victim, chance):
    found = processes(project)[victim]
    if victim == "everything":  # as in a power cut, none sees another die
        frozen = set()
        while fresh := set(processes(project)[victim]) - frozen:
            frozen |= fresh
            send(fresh, signal.SIGSTOP)
        send(frozen, signal.SIGKILL)
    elif found:
        send([chance.choice(found)], signal.SIGKILL)
    return bool(found)


def send(targets, number):
    for process in targets:
        with suppress(psutil.Error):
            process.send_signal(number)


def judge(project, kinds):
    landed, faults = Counter(project.landed("main")), []
    shared = project.git("show", "main:shared.txt").split()
    files = project.git("ls-tree", "--name-only", "main").split()
    for task, kind in kinds.items():
        is_work = kind not in ("hopeless", "idle")
        if landed[task] != is_work:
            faults.append(f"{task} ({kind}) has {landed[task]} commits")
        if is_work and not (task in shared or f"{task}.txt" in files):
            faults.append(f"the work of {task} ({kind}) is not on main")
    kept = [f"team/{task}-hopeless" for task, kind in kinds.items() if kind == "hopeless"]
    if project.branches() != kept:
        faults.append(f"the branches are {project.branches()}, not {kept}")
    faults += [
        f"{b} lacks its work" for b in project.branches() if f"{b[5:8]}.txt" not in project.git("ls-tree", b)
    ]
    return faults + red_commits(project) + leftovers(project)


def red_commits(project):
    clone, faults = project.scratch / "clone", []
    project.git("clone", "-q", ".", str(clone))
    for commit in project.git("rev-list", "--first-parent", "main").split():
        project.git("checkout", "-q", commit, cwd=clone)
        if subprocess.run(CHECK, shell=True, cwd=clone).returncode:
            faults.append(f"{commit} fails the check")
    return faults


def leftovers(project):
    project.run("start", "--no-dashboard")
    faults = [f"worktree: {line}" for line in project.git("worktree", "list").splitlines()[1:]]
    faults += [f"dirty: {line}" for line in project.git("status", "--porcelain", ":!.team").splitlines()]
    windows = project.tmux("list-panes", "-a", "-F", "#{window_name}").split()
    faults += [f"a pane in {window}" for window in windows if window != "services"]
    ours = processes(project)
    faults += [f"process {process}" for victim in ("agent", "wrapper", "check") for process in ours[victim]]
    project.run("stop")
    alive = psutil.wait_procs(processes(project)["everything"], timeout=5)[1]
    return faults + [f"process {process} outlived stop" for process in alive if process.status() != "zombie"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("seed", 1), ("tasks", 200), ("kills", 1000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with scratch_project() as project:
        os.environ["CHAOS"] = project.team.key  # a path would be changed for a task's processes
        report = drain(project, options.seed, options.tasks, options.kills)
        if report.faults:
            print(project.log(), file=sys.stderr)
    kills = ", ".join(f"{count} {victim}" for victim, count in report.kills.most_common())
    print(f"seed {options.seed}: {report.landed} landed, {report.aborted} aborted, in {report.seconds:.0f} s")
    print(f"{report.kills.total()} kills: {kills}")
    print("\n".join(report.faults) or "Nothing was lost, doubled or left behind.")
    return bool(report.faults)


if __name__ == "__main__":
    sys.exit(main())
