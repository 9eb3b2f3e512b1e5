"""A scratch repository with a team, driven through the installed command as a user would."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import psutil
from msgspec import to_builtins

from cmux_team.api import lifecycle
from cmux_team.api.reports import status_json
from cmux_team.model.permissions import PERSON
from cmux_team.store.overview import read_overview
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux
from cmux_team.ui.cli.main import cli

AGENT = Path(__file__).with_name("agent.sh")
ACP_PROFILE = {"kind": "acp", "command": [sys.executable, str(AGENT.with_name("acp_agent.py"))]}
PATIENCE = 60


def eventually(condition, timeout=PATIENCE, explain=lambda: ""):
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.08)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def steps(script):
    """A script, as a scripted agent reads it from its prompt."""
    return "".join(f"$ {line.strip()}\n" for line in script.splitlines() if line.strip())


class Project:
    """Its agents are scripted: each runs the lines of its prompt that begin with `$ `. See agent.sh."""

    def __init__(self, root, branch="main"):
        self.root, self.patience = root.resolve(), PATIENCE
        self.team = Team(self.root)
        self.tmux = Tmux(self.team.key)
        self.scratch = self.root.with_name(f"{root.name}.scratch")  # the agents' $SCRATCH
        self.scratch.mkdir(parents=True)
        self.root.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", branch)
        self.commit({"README.md": "A project\n"})
        profile = {"kind": "command", "command": ["sh", str(AGENT), "{prompt_file}"]}
        profile["env"] = {"SCRATCH": str(self.scratch)}
        self.settings = {"base_branch": branch, "check": "true", "master": False, "agent": "scripted"}
        self.configure(agents={"scripted": profile}, trace={"enabled": False})

    def configure(self, **settings):
        self.settings |= settings
        self.team.folder.mkdir(exist_ok=True)
        (draft := self.scratch / "team.json").write_text(json.dumps(self.settings))
        draft.replace(self.team.settings_file)

    def run(self, *args, code=0, stdin="", env=None, cwd=None):
        command = ["cmux-team", *map(str, args)]
        env = os.environ | (env or {})
        done = subprocess.run(
            command, cwd=cwd or self.root, env=env, input=stdin, text=True, capture_output=True
        )
        assert code in (None, done.returncode), f"{command}\n{done.stdout}{done.stderr}{self.log()}"
        return done

    def json(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    def arrange(self, *args):
        """Run a command that only prepares a test. It runs in this process, which is much quicker."""
        with chdir(self.root), redirect_stdout(io.StringIO()) as said, redirect_stderr(io.StringIO()):
            cli.main(list(map(str, args)), standalone_mode=False)
        return said.getvalue()

    def start(self, **settings):
        self.configure(**settings)
        self.arrange("start", "--detach", "--no-dashboard")
        return self

    def close(self):
        if self.tmux.socket.exists():
            lifecycle.stop(self.team, PERSON)

    def task(self, script="", *flags, title="A task", role="implementer", ready=True):
        """File a task whose lead runs `script`, and return its id."""
        flags = [*flags, *(["--role", role] if role else []), *(["--ready"] if ready else [])]
        said = self.arrange("create-task", "--title", title, "--body", steps(script), *flags)
        return said.split()[0].removeprefix("TASK_ID=")

    def script(self, role_id, script):
        """What every agent with this role id does, whatever its prompt says."""
        (self.scratch / f"{role_id}.sh").write_text(script)

    def wait(self, *ids, code=0):
        return self.run("await-task", *(ids or ["--all"]), "--timeout", self.patience * 2, code=code).stdout

    def until(self, condition, timeout=None):
        return eventually(
            condition, timeout or self.patience, lambda: self.run("status", "--log", 40, code=None).stdout
        )

    def status(self):
        """What `status --json` prints, without a process for each of a test's many looks."""
        return to_builtins(status_json(read_overview(self.team)))

    def attention(self, kind):
        """Wait for an item of this kind."""
        return self.until(
            lambda: next((each for each in self.status()["attention"] if each["kind"] == kind), None)
        )

    def running(self, task_id):
        return next((each for each in self.status()["conductors"] if each["task_id"] == task_id), {})

    def agent(self, agent_id, state=None):
        """Wait for an agent to exist, and to be in `state` if one is given."""

        def look():
            status = self.status()
            agents = [status["master"], *(agent for each in status["conductors"] for agent in each["agents"])]
            return next(
                (a for a in agents if a and a["id"] == agent_id and state in (None, a["state"])), None
            )

        return self.until(look)

    def states(self):
        return json.loads(self.team.state_file.read_text())

    def state(self, task_id):
        return self.states()[task_id]

    def log(self):
        path = self.team.logs / "manager.log"
        return path.read_text() if path.exists() else ""

    def open_gate(self, name):
        """Let go of the agents that run `gate NAME`."""
        (self.scratch / name).touch()

    def reached(self, name):
        """Wait for an agent to run `gate NAME` or `reach NAME`."""
        self.until((self.scratch / f"{name}.reached").exists)

    def prompts(self, agent_id):
        """Every prompt that a scripted agent has been launched with, in order."""
        paths = sorted(self.scratch.glob(f"{agent_id}.prompt.*"), key=lambda path: int(path.suffix[1:]))
        return [path.read_text() for path in paths]

    def kill_manager(self):
        pid = self.until(lambda: self.status()["manager"]["pid"])
        os.kill(pid, signal.SIGKILL)
        return pid

    def git(self, *args, cwd=None):
        done = subprocess.run(["git", *args], cwd=cwd or self.root, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files, message="A person's commit"):
        self.write(files)
        self.git("add", "--force", "--", *files)
        self.git("commit", "-q", "-m", message)

    def landed(self, branch="HEAD"):
        """The ids of the tasks on the first-parent line, oldest first."""
        trailers = "--format=%(trailers:key=Cmux-Task,valueonly)"
        return self.git("log", "--first-parent", "--reverse", trailers, branch).split()

    def branches(self):
        return self.git("branch", "--format=%(refname:short)", "--list", "team/*").split()
