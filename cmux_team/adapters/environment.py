"""The environment of a task's processes: their variables and caches, and what they may write and reach.

Agents, `setup`, `check` and git's hooks all get it from here. Our sandbox, an agent program's own or a pod
only enforces it.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import quote

from cmux_team.adapters import package_managers
from cmux_team.adapters.python_environment import python_variables
from cmux_team.model.agent import output_name
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.links import own_folders
from cmux_team.store.routes import HOST
from cmux_team.store.runs import AgentFiles, run_folder
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system.git import LOCATION_VARIABLES, Git, git_config_variables

CLI = (sys.executable, "-P", "-m", "cmux_team")
ENVIRONMENTS = ".environments"  # the folder beside the checkouts that holds their caches
BUILD_FOLDER = "cmux-team-build"
RUNTIME_VARIABLE = "XDG_RUNTIME_DIR"

# Whoever ran `start` may have been in tmux, a git hook or an agent. None of that describes the team.
_NOT_INHERITED = {
    *("TMUX", "TMUX_PANE", "OLDPWD", "COLUMNS", "LINES", *LOCATION_VARIABLES),
    *("GIT_TRACE2_EVENT", "GIT_TRACE2_PARENT_SID", "GIT_TRACE2_PARENT_NAME"),
    *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_SESSION_ID"),
    *("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_CHILD_SESSION"),
    *(f"CMUX_TEAM_{name}" for name in ("ROOT", "TASK_ID", "AGENT_ID", "ROLE", "PORT", "MARK", "BOX")),
}
# direnv would restore the user's values from its own, and pip would install outside the task's Python.
_NOT_FOR_TASKS = re.compile(r"DIRENV_(DIFF|DIR|FILE|WATCHES)|PIP_(USER|TARGET|PREFIX)|UV_SYSTEM_PYTHON")
# An agent program loads code from these outside its sandbox, so they must not lead to an agent's files.
_CODE_PATHS = re.compile(
    r"(|PYTHON|NODE_|(DY)?LD_\w+)PATH|LD_PRELOAD|NODE_OPTIONS|BASH_ENV|ENV|ZDOTDIR|SHELL"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYTHONHOME|GIT_CONFIG_GLOBAL"
)
_BUILD_OUTPUTS = re.compile(
    r"(BUILD|OUT|OUTPUT|DIST|TARGET)_?(DIR|PATH)|CARGO_(BUILD_)?(TARGET|BUILD)_DIR|UV_PROJECT_ENVIRONMENT"
    r"|MIX_(BUILD|DEPS)_(PATH|ROOT)|TOX_WORK_DIR|COVERAGE_FILE|COMPOSER_VENDOR_DIR|KBUILD_OUTPUT|GOBIN"
)
_CACHE_HOME = "XDG_CACHE_HOME"
# Some hooks do nothing under `CI`, and in a new cache pre-commit would first have to install its tools.
_NOT_FOR_HOOKS = ("CI", "GIT_TRACE2_EVENT", _CACHE_HOME)
_ABSOLUTE_PATH = re.compile(r"/[^/:;,=\s'\"?][^:;,=\s'\"?]*")


@dataclass(frozen=True)
class Environment:
    """The environment of an agent in one checkout or, with no `agent_id`, of the project's own commands.

    Its properties block, and make the folders that they name.
    """

    team: Team
    settings: Settings
    run: Run | None  # None for the Master
    checkout: Path
    agent_id: str = ""

    @property
    def is_confined(self) -> bool:
        """Whether a task's processes are to be kept from writing outside `writable`."""
        is_asked_for = self.settings.sandbox or self.settings.permissions == "sandboxed"
        # With agents in pods, only git's hooks are left on this machine, and only "sandbox" confines those.
        if self.settings.executor.runs_agents:
            is_asked_for = self.settings.sandbox and not self.agent_id
        return is_asked_for and self.run is not None

    @cached_property
    def variables(self) -> dict[str, str]:
        team, run, env = self.team, self.run, inherited(os.environ)
        if not run:
            return _with_our_command(team, env)
        env = self._away_from_users_checkout(env)
        env |= self._own_build_folders(env)
        if self.settings.sandbox:
            env["TMPDIR"] = "/tmp"
        if self.is_confined:
            env |= package_managers.cache_variables(env, shared=self._shared_cache, own=self._own_cache)
        if self.is_confined and (self.agent_id or self.settings.sandbox):  # pnpm keeps its locks in there.
            (runtime := self._shared_cache / "runtime").mkdir(mode=0o700, exist_ok=True)
            env[RUNTIME_VARIABLE] = str(runtime)
        if not self.settings.executor.runs_agents and self._uses_python():
            env |= python_variables(env, team.repository, self._moved, self.folder, self._own_cache)
        if (excludes := excludes_file(team, run.id)).exists():
            env |= git_config_variables(env, ("core.excludesFile", str(excludes)))
        env["GIT_TRACE2_EVENT"] = str(team.git_trace)  # It tells a task's changes to .git/ from the user's.
        env |= {"CMUX_TEAM_TASK_ID": run.id, "CMUX_TEAM_PORT": str(run.port), "PWD": str(self.checkout)}
        return _with_our_command(team, env if self.agent_id else env | {"CI": "true"})

    @property
    def hook_variables(self) -> dict[str, str]:
        """The variables of the manager's git, when it runs the project's hooks. They run as at a desk."""
        env = {name: value for name, value in self.variables.items() if name not in _NOT_FOR_HOOKS}
        users = {name: os.environ[name] for name in _NOT_FOR_HOOKS if name in inherited(os.environ)}
        return env | users | ({_CACHE_HOME: self.variables[_CACHE_HOME]} if self.settings.sandbox else {})

    @cached_property
    def writable(self) -> list[Path]:
        """What a process may write, besides temporary files."""
        paths = []
        if self.run:
            for cache in (caches := (self._own_cache, self._shared_cache)):
                cache.mkdir(parents=True, exist_ok=True)
            common = common_git_folder(self.team.repository)
            paths += [self.checkout, *caches, git_folder(self.checkout), common / "objects", common / "lfs"]
            paths += [Path.home() / os.path.expanduser(name) for name in self.settings.writable]
        if self.agent_id:
            paths += [*self.own_folders, *self.branch_folders]
            paths += [AgentFiles(self.team, self.agent_id).rpc_dir, inbox_folder(self.team)]
        return paths

    @cached_property
    def read_only(self) -> list[Path]:
        """What stays read-only within `writable`, because it tells git what to run or holds the history."""
        if not self.run:
            return []
        own, common = git_folder(self.checkout), common_git_folder(self.team.repository)
        if own.is_dir():
            (own / "config.worktree").touch()
        pointers = [own / name for name in ("commondir", "gitdir", "config.worktree", OWNER_FILE)]
        return [self.checkout / ".git", *pointers, common / "objects/pack", common / "objects/info"]

    @property
    def own_folders(self) -> list[Path]:
        """Where in `.team/` an agent may write."""
        return own_folders(self.team, output_name(self.agent_id) if self.run else "")

    @property
    def branch_folders(self) -> list[Path]:
        """Where git writes the task's branch.

        Whoever can write a reftable can move the base, so it is left out. Agents can then only stage their
        work, and the manager commits it.
        """
        if not self.run or has_reftable(self.team.repository):
            return []
        common = common_git_folder(self.team.repository)
        prefix = self.run.branch.partition("/")[0]  # git writes a lock file beside the branch.
        folders = [common / place / prefix for place in ("refs/heads", "logs/refs/heads")]
        for folder in folders if prefix != self.run.branch else ():
            folder.mkdir(parents=True, exist_ok=True)  # A sandbox cannot open what does not exist.
        return folders

    @cached_property
    def hosts(self) -> list[str]:
        """What an agent may reach, where its sandbox limits the network."""
        return package_managers.registry_hosts(self.team, self.variables)

    @property
    def folder(self) -> Path:
        return environment_folder(self.checkout)

    @property
    def _own_cache(self) -> Path:
        return self.folder / "cache"

    @property
    def _shared_cache(self) -> Path:
        """Checkouts in one folder share their downloads, so no agent can write those of the checks."""
        return self.folder.with_name("downloads")

    def _away_from_users_checkout(self, env: Mapping[str, str]) -> dict[str, str]:
        result = {}
        for name, value in env.items():
            if name == "HOME":  # A repository may be the user's home.
                result[name] = value
            elif _CODE_PATHS.fullmatch(name):
                if kept := [entry for entry in value.split(os.pathsep) if self._moved(entry) == entry]:
                    result[name] = os.pathsep.join(kept)
            elif not _NOT_FOR_TASKS.fullmatch(name):
                result[name] = self._moved(value)
        return result

    def _moved(self, text: str) -> str:
        """The text with each path in the user's checkout replaced by the same path in this one."""
        if "/" not in text:
            return text
        users, own = self.team.repository, self.checkout
        places = {quote(str(users)): quote(str(own))} | {str(users): str(own)}
        if users.is_relative_to(Path.home()):
            places[f"~/{users.relative_to(Path.home())}"] = str(own)
        for path in map(Path, {*_ABSOLUTE_PATH.findall(text), *filter(os.path.isabs, text.split(":"))}):
            for link in filter(os.path.islink, (path, *path.parents)):
                real = Path(os.path.realpath(path))
                if (target := Path(os.path.realpath(link))).is_relative_to(users):
                    places[str(link)] = str(own / target.relative_to(users))
                elif real.is_relative_to(users) and users.is_relative_to(target):
                    places[str(link / users.relative_to(target))] = str(own)
        spellings = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        starts, ends = r"(?:(?<![\w.])(?<!:/)|(?<=-[IL]))", r"(?=$|[/:;,\s'\"?#&)])"
        return re.sub(f"{starts}(?:{spellings}){ends}", lambda match: places[match[0]], text)

    def _own_build_folders(self, env: Mapping[str, str]) -> dict[str, str]:
        """A folder in this checkout for each variable that would send every checkout's build to one place."""
        names = [
            name
            for name, value in env.items()
            if _BUILD_OUTPUTS.fullmatch(name)
            and value.startswith(("/", "~", "../"))
            and not Path(value).is_relative_to(self.checkout)
        ]
        names += package_managers.cargo_build_variables(env)
        folder = self.checkout / BUILD_FOLDER
        if names and self.checkout.is_dir() and not os.path.lexists(folder):
            atomic_write(folder / ".gitignore", "*\n", durable=False)
            atomic_write(folder / "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n")
        return {name: str(folder / name.lower()) for name in names}

    def _uses_python(self) -> bool:
        repository = self.team.repository
        is_named = re.search(r"\bpip3?\b", f"{self.settings.setup} {self.settings.check}")
        return bool(is_named) or _tracks_python(repository, file_signature(git_folder(repository) / "index"))


def environment_folder(checkout: Path) -> Path:
    """Where a checkout's own caches and its Python are. Delete it when the checkout is removed or emptied."""
    return checkout.parent / ENVIRONMENTS / checkout.name


def team_environment(team: Team) -> dict[str, str]:
    """The variables of a command that belongs to no task."""
    return _with_our_command(team, inherited(os.environ))


def inherited(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _NOT_INHERITED}


def process_tag(team: Team, *names: str) -> str:
    """Tags nest, so one prefix finds an agent's processes, a task's or the team's."""
    return "".join(f"{name}/" for name in (team.key, *names))


def bypass_http_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Agents must reach our proxy directly. They would send even loopback requests to the user's proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
        return {}
    listed = env.get("NO_PROXY") or env.get("no_proxy") or ""
    hosts = listed if listed == "*" or HOST in listed.split(",") else f"{listed},{HOST}".lstrip(",")
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def excludes_file(team: Team, task_id: str) -> Path:
    return run_folder(team, task_id) / "git.excludes"


def has_reftable(checkout: Path) -> bool:
    """Whether the repository keeps all its refs in one table, and not in a file each."""
    return (common_git_folder(checkout) / "reftable").is_dir()


def install_command(team: Team) -> None:
    """Give agents this `cmux-team`, without the rest of our virtual environment in front of their own."""
    script = f'#!/bin/sh\nexec {shlex.join(CLI)} "$@"\n'
    atomic_write(team.run / "bin" / "cmux-team", script, mode=0o777)


@lru_cache(maxsize=8)
def _tracks_python(repository: Path, _index_signature: str) -> bool:
    return bool(Git(repository).run("ls-files", "--", "*.py", "*pyproject.toml", "*requirements*.txt").out)


def _with_our_command(team: Team, env: dict[str, str]) -> dict[str, str]:
    path = os.pathsep.join([str(team.run / "bin"), env.get("PATH", os.defpath)])
    return env | {"PATH": path, "CMUX_TEAM_ROOT": str(team.root)}
