"""Works out a project's `setup` and `check` from its files. It proposes only what this machine can run."""

import json
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import read_text
from cmux_team.system import process
from cmux_team.system.git import Git

MAX_PACKAGES = 10  # more than this in one `check` would be too slow, and too long to read

# These folders never land, so neither does a report that an agent's own run of `check` leaves there.
_PYTEST_REPORT = "__pycache__/junit.xml"
_NODE_REPORT = "node_modules/.cache/junit.xml"

_MANIFESTS = {"pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pom.xml", "Gemfile"}
_NOT_PACKAGES = {"test", "tests", "doc", "docs", "example", "examples", "fixtures", "testdata", "vendor"}
_NODE_INSTALLERS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
    "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
    "bun.lockb": ("bun install --frozen-lockfile", "bun run test"),
    "package-lock.json": ("npm ci", "npm test"),
}
_NODE_TOOLS = {"typescript": "tsc", **{name: name for name in ("vitest", "jest", "eslint", "prettier")}}
_PYTHON_TOOLS = ("ruff", "mypy", "black", "isort", "pyright")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_PYTHON_PROJECT = {"pyproject.toml", "setup.py", "requirements.txt"}
_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]+|[^/]+_test)\.py$")
_REQUIREMENTS = re.compile(r"((dev|tests?)[-_])?requirements([-_/](dev|tests?|testing))?\.txt")


class Commands(NamedTuple):
    setup: str | None = None
    check: str | None = None
    check_report: str | None = None
    allow: tuple[str, ...] = ()  # the project's everyday commands
    missing: tuple[str, ...] = ()  # programs that the project uses, and that are not installed


class _Package(NamedTuple):
    """A folder that may hold a project. Commands for it run from the top of the repository."""

    repository: Path
    folder: PurePosixPath
    all_files: set[str]

    @property
    def files(self) -> set[str]:
        prefix = f"{self.folder}/" if self.folder.name else ""
        return {name.removeprefix(prefix) for name in self.all_files if name.startswith(prefix)}

    def read(self, name: str) -> str:
        return read_text(self.repository / self.folder / name)

    def path(self, name: str) -> str:
        return str(self.folder / name)

    def inside(self, command: str) -> str:
        return f"cd {shlex.quote(f'./{self.folder}')} && {command}" if self.folder.name else command

    def and_parents(self) -> list["_Package"]:
        """A workspace keeps one lock file for all its packages, in a folder above them."""
        return [self._replace(folder=folder) for folder in (self.folder, *self.folder.parents)]

    def has(self, name: str) -> bool:
        return self.path(name) in self.all_files


def detect_commands(repository: Path, start: Path | None = None) -> Commands:
    """For the package that holds `start`; or else for the whole repository."""
    # An ignored file, such as a library's lock file, will not be in a worktree.
    files = set(Git(repository).paths("ls-files", "--cached", "--others", "--exclude-standard"))
    root = _Package(repository, PurePosixPath(), files)
    here = start.relative_to(repository) if start and start.is_relative_to(repository) else ""
    for package in root._replace(folder=PurePosixPath(here)).and_parents():
        if package.folder.name not in _NOT_PACKAGES and (commands := _detect(package)):
            return commands
    # Python without a project file is tried last: projects in any language have a few Python tests.
    return _all_packages(root) or _try(_python, root) or Commands()


def _detect(package: _Package) -> Commands | None:
    guesses = (_python_project, _node, _rust, _go, _java, _ruby, _make)
    return next(filter(None, (_try(guess, package) for guess in guesses)), None)


def _try(guess: Callable[[_Package], Commands | None], package: _Package) -> Commands | None:
    # A file that is missing, unreadable or unexpected means that this guess does not apply.
    with suppress(OSError, ValueError, TypeError, AttributeError, TeamError):
        return guess(package)
    return None


def _all_packages(root: _Package) -> Commands | None:
    """For a repository with no project at its top, such as one with `backend/` and `frontend/`."""
    manifests = [path for path in map(PurePosixPath, root.all_files) if path.name in _MANIFESTS]
    folders = sorted({path.parent for path in manifests if _NOT_PACKAGES.isdisjoint(path.parent.parts)})
    found: dict[PurePosixPath, Commands] = {}
    for folder in folders:
        if found.keys().isdisjoint(folder.parents) and (commands := _detect(root._replace(folder=folder))):
            found[folder] = commands
        if len(found) > MAX_PACKAGES:
            return Commands()
    packages = found.values()
    if not packages:
        return None
    return Commands(
        _in_turn([package.setup for package in packages]),
        _in_turn([package.check for package in packages]),
        next(filter(None, (package.check_report for package in packages)), None),
        tuple(dict.fromkeys(command for package in packages for command in package.allow)),
        tuple(dict.fromkeys(program for package in packages for program in package.missing)),
    )


def _in_turn(commands: list[str | None]) -> str | None:
    unique = list(dict.fromkeys(filter(None, commands)))
    return " && ".join(f"({command})" if len(unique) > 1 else command for command in unique) or None


def _needing(program: str, commands: Commands) -> Commands:
    return commands if shutil.which(program) else Commands(missing=(program,))


def _subcommands(program: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{program} {name}" for name in names)


# Python.


def _python_project(package: _Package) -> Commands | None:
    return _python(package) if any(map(package.has, _PYTHON_PROJECT)) else None


def _python(package: _Package) -> Commands | None:
    if not any(map(_PYTHON_TEST.search, package.files)):
        return None
    config = tomllib.loads(package.read("pyproject.toml")) if package.has("pyproject.toml") else {}
    extra = _for_tests(config.get("project", {}).get("optional-dependencies", {}))
    group = _for_tests(config.get("dependency-groups", {}))
    tools = ("pytest", *(name for name in _PYTHON_TOOLS if name in config.get("tool", {})))
    uses_uv = any(each.has("uv.lock") for each in package.and_parents())
    manager = "uv" if uses_uv else "poetry" if package.has("poetry.lock") else ""
    missing = (manager,) if manager and not shutil.which(manager) else ()
    setup: str | None
    if manager == "uv" and not missing:
        wanted = (f" --group {group}" if group else "") + (f" --extra {extra}" if extra else "")
        setup, pytest = f"uv sync --frozen{wanted}", f"uv run --frozen{wanted} pytest"
        allow = _subcommands("uv", "run", "sync", "add", "lock")
    elif manager == "poetry" and not missing:
        setup, pytest = "poetry install", "poetry run pytest"
        allow = _subcommands("poetry", "run", "install", "add", "lock")
    else:
        setup = _virtual_environment(package, config, extra, group)
        pytest = ".venv/bin/python -m pytest"
        allow = tuple(f".venv/bin/{name}" for name in ("python", "pip", *tools))
    if not setup:
        return Commands(missing=missing or ("python3 with its venv module",))
    check = package.inside(f"{pytest} --junitxml={_PYTEST_REPORT}")
    return Commands(package.inside(setup), check, package.path(_PYTEST_REPORT), allow, missing)


def _virtual_environment(package: _Package, config: dict[str, Any], extra: str, group: str) -> str | None:
    """One in each worktree, so that the check tests that task's code."""
    is_installable = config.keys() & {"project", "build-system"} or package.has("setup.py")
    wants = [
        *([f"-e '.[{extra}]'" if extra else "-e ."] if is_installable else []),
        *([f"--group {group}"] if group else []),
        *(f"-r {name}" for name in sorted(filter(_REQUIREMENTS.fullmatch, package.files))),
        "pytest",
    ]
    # Debian's python3 comes without what `-m venv` needs.
    if shutil.which("python3") and process.run(["python3", "-I", "-c", "import ensurepip"], timeout=20).ok:
        upgrade = " && .venv/bin/pip install -q --upgrade pip" if group else ""  # --group needs pip 25.1
        return f"python3 -m venv .venv{upgrade} && .venv/bin/pip install -q {' '.join(wants)}"
    if shutil.which("uv"):
        return f"uv venv -q --allow-existing && uv pip install -q -p .venv {' '.join(wants)}"
    return None


def _for_tests(groups: dict[str, object]) -> str:
    return next((name for name in _TEST_GROUPS if name in groups), "")


# JavaScript and TypeScript.


def _node(package: _Package) -> Commands | None:
    manifest = json.loads(package.read("package.json"))
    script = manifest.get("scripts", {}).get("test")
    if not script or "no test specified" in script:
        return None
    locked = ((each, lock) for each in package.and_parents() for lock in _NODE_INSTALLERS if each.has(lock))
    workspace, lock = next(locked, (package, ""))
    if workspace.folder != package.folder and not _is_node_workspace(workspace):
        workspace, lock = package, ""
    install, test = _NODE_INSTALLERS.get(lock, ("npm install --no-package-lock", "npm test"))
    program = install.split()[0]
    dependencies = {*manifest.get("dependencies", ()), *manifest.get("devDependencies", ())}
    reporting = _with_node_report(test, script, dependencies)
    tools = [tool for name, tool in _NODE_TOOLS.items() if name in dependencies]
    commands = Commands(
        workspace.inside(install),
        package.inside(_without_watching(reporting or test, script)),
        package.path(_NODE_REPORT) if reporting else None,
        (*_subcommands(program, "test", "run", "install", "add"), *_subcommands("npx", *tools)),
    )
    return _needing(program, commands)


def _without_watching(test: str, script: str) -> str:
    """Jest and Vitest obey a flag to watch files even under `CI`, and would never end."""
    last_command = re.split(r"[;&|]", script)[-1]
    flags = (
        re.findall(r"--watch(?:All)?(?![\w=])", last_command) if re.search(r"jest|test", last_command) else []
    )
    run = {"npm test": "npm test --", "pnpm test": "pnpm run test"}.get(test, test)
    return " ".join([run, *(f"{flag}=false" for flag in flags)]) if flags else test


def _is_node_workspace(package: _Package) -> bool:
    return package.has("pnpm-workspace.yaml") or "workspaces" in json.loads(package.read("package.json"))


def _with_node_report(test: str, script: str, dependencies: set[str]) -> str | None:
    """The test command with JUnit XML turned on, if the script is one call of a runner that can write it."""
    if re.search(r"[;&|<>]|--reporter|--outputFile", script):
        return None
    run = {"npm test": "npm test --", "pnpm test": "pnpm run test"}.get(test, test)
    runner = script.split()[0]
    if runner == "vitest":
        return f"{run} --reporter=default --reporter=junit --outputFile.junit={_NODE_REPORT}"
    if runner == "jest" and "jest-junit" in dependencies:
        return f"JEST_JUNIT_OUTPUT_FILE={_NODE_REPORT} {run} --reporters=default --reporters=jest-junit"
    return None


# Other languages.


def _rust(package: _Package) -> Commands:
    # Where the root is a package too, a plain `cargo test` leaves the other members out.
    has_members = tomllib.loads(package.read("Cargo.toml")).keys() >= {"package", "workspace"}
    check = "cargo test --workspace" if has_members else "cargo test"
    allow = _subcommands("cargo", "build", "check", "test", "run", "clippy", "fmt", "add")
    return _needing("cargo", Commands(package.inside("cargo fetch"), package.inside(check), allow=allow))


def _go(package: _Package) -> Commands | None:
    allow = (*_subcommands("go", "build", "test", "run", "vet", "fmt", "get", "mod"), "gofmt")
    commands = Commands(package.inside("go mod download"), package.inside("go test ./..."), allow=allow)
    return _needing("go", commands) if package.has("go.mod") else None


def _java(package: _Package) -> Commands | None:
    if package.has("gradlew"):
        report = package.path("**/build/test-results/test/*.xml")
        allow = _subcommands("./gradlew", "build", "test", "check")
        return _needing("java", Commands(None, package.inside("./gradlew test"), report, allow))
    if package.has("pom.xml"):
        maven, program = ("./mvnw", "java") if package.has("mvnw") else ("mvn", "mvn")
        report = package.path("**/target/surefire-reports/TEST-*.xml")
        allow = _subcommands(maven, "compile", "test", "verify")
        return _needing(program, Commands(None, package.inside(f"{maven} -B test"), report, allow))
    return None


def _ruby(package: _Package) -> Commands | None:
    runner = "rake" if package.has("Rakefile") else "rspec" if package.has(".rspec") else ""
    if not (runner and package.has("Gemfile")):
        return None
    setup, check = package.inside("bundle install"), package.inside(f"bundle exec {runner}")
    return _needing("bundle", Commands(setup, check, allow=_subcommands("bundle", "exec", "install", "add")))


def _make(package: _Package) -> Commands | None:
    targets = re.findall(r"^([\w-]+)\s*:(?!:?=)", package.read("Makefile"), re.MULTILINE)
    if not (target := next((name for name in targets if name in ("test", "check")), None)):
        return None
    everyday = [name for name in ("build", "test", "check", "lint", "format", "fmt") if name in targets]
    commands = Commands(None, package.inside(f"make {target}"), allow=_subcommands("make", *everyday))
    return _needing("make", commands)
