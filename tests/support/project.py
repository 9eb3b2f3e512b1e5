"""A scratch repository with a team, driven through its commands as a user would."""

import io
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import chdir, closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from msgspec import to_builtins

from cmux_team.lifecycle import start_stop
from cmux_team.model.permissions import PERSON
from cmux_team.store.overview import read_overview
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux
from cmux_team.ui.cli.main import cli
from cmux_team.views.status import status_json
from tests.support.fork_client import fork, needs_new_interpreter

AGENT = Path(__file__).with_name("agent.sh")
ACP_PROFILE = {"kind": "acp", "command": [sys.executable, str(AGENT.with_name("acp_agent.py"))]}
PATIENCE = 60
STUCK_SECONDS = 15  # longer than the manager takes to notice a change that no event told it of
NEEDS_A_PERSON = ("approval", "blocker", "dependency", "taken")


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

    def __init__(self, root, branch="main", fork_server=None):
        self.root, self.patience, self.fork_server = root.resolve(), PATIENCE, fork_server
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
        self.configure(agents={"scripted": profile}, trace={"enabled": False}, min_proof="none")

    def configure(self, **settings):
        self.settings |= settings
        self.team.folder.mkdir(exist_ok=True)
        (draft := self.scratch / "team.json").write_text(json.dumps(self.settings))
        draft.replace(self.team.settings_file)

    def run(self, *args, code=0, stdin="", env=None, cwd=None, meanwhile=lambda: None):
        args, env, cwd = list(map(str, args)), os.environ | (env or {}), cwd or self.root
        if self.fork_server and not needs_new_interpreter(env):
            done = self._run_in_fork(args, stdin, env, cwd, meanwhile)
        else:
            command = ["cmux-team", *args]
            done = subprocess.run(command, cwd=cwd, env=env, input=stdin, text=True, capture_output=True)
        assert code in (None, done.returncode), f"{args}\n{done.stdout}{done.stderr}{self.log()}"
        return done

    def _run_in_fork(self, args, stdin, env, cwd, meanwhile):
        with TemporaryFile("w+") as source, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
            source.write(stdin)
            source.seek(0)
            streams = [each.fileno() for each in (source, out, err)]
            with closing(fork(self.fork_server, ["cmux_team", *args], env, cwd, streams)) as connection:
                while not select.select([connection], [], [], 1)[0]:
                    meanwhile()
                code = int(connection.recv(16))
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(args, code, out.read(), err.read())

    def json(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    def arrange(self, *args):
        """Run a command that only prepares a test. It runs in this process, which is much quicker."""
        with chdir(self.root), redirect_stdout(io.StringIO()) as said, redirect_stderr(io.StringIO()):
            cli.main(list(map(str, args)), standalone_mode=False)
        return said.getvalue()

    def start(self, **settings):
        self.configure(**settings)
        (self.run if self.fork_server else self.arrange)("start", "--detach", "--no-dashboard")
        return self

    def close(self):
        if self.tmux.socket.exists():
            start_stop.stop(self.team, PERSON)

    def task(self, script="", *flags, title="A task", role="implementer", ready=True):
        """File a task whose lead runs `script`, and return its id."""
        flags = [*flags, *(["--role", role] if role else []), *(["--ready"] if ready else [])]
        said = self.arrange("create-task", "--title", title, "--body", steps(script), *flags)
        return said.split()[0].removeprefix("TASK_ID=")

    def script(self, role_id, script):
        """What every agent with this role id does, whatever its prompt says."""
        (self.scratch / f"{role_id}.sh").write_text(script)

    def wait(self, *ids, code=0):
        args = ("await-task", *(ids or ["--all"]), "--timeout", self.patience * 2)
        return self.run(*args, code=code, meanwhile=self._fail_when_stuck()).stdout

    def until(self, condition, timeout=None):
        check = (lambda: None) if timeout else self._fail_when_stuck()
        return eventually(lambda: condition() or check(), timeout or self.patience, self._describe)

    def _describe(self):
        return self.run("status", "--log", 40, code=None).stdout

    def _fail_when_stuck(self):
        """A function to call while waiting. It fails once the team has had nothing to do for a while."""
        log, since = None, 0

        def check():
            nonlocal log, since
            if (latest := self.log()) != log:
                log, since = latest, time.monotonic()
            elif log and self.fork_server and time.monotonic() - since > STUCK_SECONDS:
                assert not self._is_stuck(), f"the team is stuck\n{self._describe()}"

        return check

    def _is_stuck(self):
        status = self.status()
        waiting = {each["task_id"] for each in status["attention"] if each["kind"] in NEEDS_A_PERSON}
        states = self.states() if self.team.state_file.exists() else {}
        active = {task for task, state in states.items() if state["status"] in ("ready", "assigned")}
        return not status["manager"]["pid"] or (states and active <= waiting)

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
