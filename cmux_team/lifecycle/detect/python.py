"""Proposes the commands of a Python project: what its tests need installed, and how they are run."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from cmux_team.lifecycle.detect.automation import Command, Script, after, sources, values
from cmux_team.lifecycle.detect.package import UNREADABLE, Commands, Package, may_be_package, subcommands
from cmux_team.system import process

MANIFESTS = ("pyproject.toml", "setup.py")
MAX_TEST_FILES_READ = 2000

# This folder never lands, so neither does a report that an agent's own run of `check` leaves there.
_REPORT = "__pycache__/junit{}.xml"
_TOOLS = ("ruff", "mypy", "black", "isort", "pyright")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_FILE = re.compile(r"(^|/)(test_[^/]+|[^/]+_test)\.py$")
_REQUIREMENTS = re.compile(r"((dev|tests?)[-_])?requirements([-_/](dev|tests?|testing))?\.txt")
_REQUIREMENT = re.compile(r"[A-Za-z][\w.-]*(\[[\w,.-]+\])? *([<>=!~]=?[\w.*,<>=!~ ]+)?(;[^$]*)?")
_IMPORT = re.compile(r"""(?m)(?:^[ \t]*(?:import|from) |(?:importorskip|find_spec)\(\s*["'])(\w+)""")
_NOT_FOR_TESTS = re.compile(
    r"pip|setuptools|wheel|virtualenv|uv|poetry|pdm|hatch|flit|build|twine|[tn]ox(-.*)?|codecov|coveralls"
    r"|pre-commit|flake8(-.*)?|pylint|ruff|black|isort"
)
_VARIABLES = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
# These options say which tests run, and how strictly. Those for coverage, workers and output are dropped.
_PYTEST_FLAGS = re.compile(r"--doctest-(modules|plus|rst)|--strict-(markers|config)|-W.+")
_PYTEST_OPTIONS = {
    *("-m", "-k", "-W", "-p", "-o", "--ignore", "--ignore-glob", "--deselect"),
    *("--doctest-glob", "--import-mode", "--asyncio-mode", "--ds"),
}
_TAKES_NO_VALUE = re.compile(r"-[vqxsl]+|-[rn]\w+|--(verbose|quiet|pyargs|cov-branch|cov-append|ff)|.*=.*")


class _Run(NamedTuple):
    """One call of a test runner."""

    runner: str  # `pytest`, `unittest` or `manage.py`
    options: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # empty for all tests


@dataclass
class _Needs:
    """What is installed for the tests, besides the project itself."""

    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)  # requirements files
    packages: dict[str, str] = field(default_factory=dict)  # each requirement by its name


class _Environment(NamedTuple):
    setup: str
    python: str
    pytest: str
    allow: tuple[str, ...]


def python_project(package: Package) -> Commands | None:
    return python_tests(package) if any(map(package.has, (*MANIFESTS, "requirements.txt"))) else None


def python_tests(package: Package) -> Commands | None:
    if not (tests := _test_files(package)):
        return None
    workspace = _uv_workspace(package)
    manager = "uv" if workspace or package.has("uv.lock") else "poetry" if package.has("poetry.lock") else ""
    missing = (manager,) if manager and not shutil.which(manager) else ()
    manager = "" if missing else manager
    runs = _own_runs(package, workspace) or _usual_runs(package, tests, workspace or package, manager)
    if not runs:
        return None
    uses_pytest = runs[0].runner == "pytest"
    if manager == "uv":
        environment = _uv(package, workspace, uses_pytest)
    elif manager == "poetry":
        environment = _poetry(package, uses_pytest)
    elif workspace and missing:  # pip would fetch the other members from the index.
        return Commands(missing=missing)
    elif made := _virtual_environment(package, uses_pytest):
        environment = made
    else:
        return Commands(missing=missing or ("python3 with its venv module",))
    check = " && ".join(_calls(package, runs, environment))
    report = package.path(_REPORT.format("*" if len(runs) > 1 else "")) if uses_pytest else None
    return Commands(environment.setup, package.inside(check), report, environment.allow, missing)


def _inner_projects(package: Package) -> list[str]:
    """The folders in it that are projects of their own, and are tested as such."""
    return [str(inner.folder.relative_to(package.folder)) for inner in package.below(MANIFESTS)]


def _test_files(package: Package) -> list[str]:
    inner = tuple(f"{folder}/" for folder in _inner_projects(package))
    tests = (name for name in package.files if _TEST_FILE.search(name) or f"/{name}".endswith("/tests.py"))
    return sorted(name for name in tests if not name.startswith(inner))


def _text_of_tests(package: Package) -> str:
    fixtures = [name for name in package.files if name.endswith("conftest.py")]
    texts = []
    for name in [*fixtures, *_test_files(package)][:MAX_TEST_FILES_READ]:
        with suppress(*UNREADABLE):
            texts.append(package.read(name))
    return "\n".join(texts)


# How the tests are run.


@lru_cache
def _test_scripts(package: Package) -> list[list[Script]]:
    """The scripts that run the tests, for each of tox, CI and task runners that has one."""
    found = ([script for script in source if _runs(package, script)] for source in sources(package))
    return list(filter(None, found))


def _own_runs(package: Package, workspace: Package | None) -> list[_Run]:
    """The runs of the first script that has any. Other jobs add their paths, as CI may split the tests."""
    if not (found := _test_scripts(package)):
        above = _own_runs(workspace, None) if workspace and workspace != package else []
        return [run._replace(paths=()) for run in above[:1] if run.runner == "pytest"]
    first = _runs(package, found[0][0])
    every = [run for script in found[0] for run in _runs(package, script)]
    merged = []
    for runner, options in dict.fromkeys(run[:2] for run in first if run.runner == first[0].runner):
        paths = [run.paths for run in every if run[:2] == (runner, options)]
        union = dict.fromkeys(path for each in paths for path in each) if all(paths) else ()
        merged.append(_Run(runner, options, tuple(union)))
    return merged


def _runs(package: Package, script: Script) -> list[_Run]:
    runs = []
    for command in script:
        # In `--with pytest` and `--group pytest`, the word is the value of an option.
        words = [
            "" if before in ("--with", "--group", "--extra", "-e") else posixpath.basename(word)
            for before, word in zip(["", *command], command, strict=False)
        ]
        if {"install", "add", "uninstall", "--version", "--help", "--collect-only", "--co"} & set(words):
            continue
        if runner := next((word for word in words if word in ("pytest", "py.test")), None):
            runs.append(_pytest_run(package, command[words.index(runner) + 1 :]))
        elif (arguments := after(command, "-m", "unittest")) is not None:
            runs += _unittest_runs(package, arguments)
        elif after(words, "manage.py", "test") is not None and package.has("manage.py"):
            runs.append(
                _Run("manage.py", ("test", *(f"--settings={v}" for v in values(command, "--settings"))))
            )
    return runs


def _pytest_run(package: Package, arguments: Command) -> _Run:
    options, paths = [], []
    for before, word in zip(["", *arguments], arguments, strict=False):
        if "$" in word:
            continue
        if before in _PYTEST_OPTIONS:
            options += [f"{before}={word}"] if before.startswith("--") else [before, word]
        elif _PYTEST_FLAGS.fullmatch(word) or ("=" in word and word.partition("=")[0] in _PYTEST_OPTIONS):
            options.append(word)
        elif before.startswith("-") and not (_TAKES_NO_VALUE.fullmatch(before) or before in options):
            continue  # It is the value of an option that is dropped, as in `--cov shop`.
        elif not word.startswith("-"):
            path = posixpath.normpath(word)
            paths += [name for name in (path, f"src/{path}") if name == "." or package.holds(name)][:1]
    return _Run("pytest", tuple(options), tuple(paths))


def _unittest_runs(package: Package, arguments: Command) -> list[_Run]:
    """The project's own `discover`, if it names where to start."""
    named = after(arguments, "discover") or []
    starts = values(named, "-s", "--start-directory") or named[:1]
    if not (starts and package.holds(posixpath.normpath(starts[0]))):
        return _discoveries(package)
    options = ["discover", "-s", starts[0]]
    for short, long in (("-t", "--top-level-directory"), ("-p", "--pattern")):
        options += [word for value in values(named, short, long) for word in (short, value)]
    return [_Run("unittest", tuple(options))]


def _discoveries(package: Package) -> list[_Run]:
    """unittest looks only into folders with an `__init__.py`, so each other folder needs a run."""
    found = set()
    for test in map(PurePosixPath, _test_files(package)):
        if all(may_be_package(part) or part.startswith("test") for part in test.parent.parts):
            start = next((up for up in test.parents if not package.has(f"{up}/__init__.py")), ".")
            pattern = () if test.name.startswith("test") else ("-p", "*_test.py")
            found.add(("discover", "-s", str(start), *pattern))
    return [_Run("unittest", options) for options in sorted(found)]


def _usual_runs(package: Package, tests: list[str], locked: Package, manager: str) -> list[_Run]:
    """For a project that does not say. pytest runs unittest's tests too, and writes a report."""
    text = _text_of_tests(package)
    declared = (
        package.read(name) for name in ("pyproject.toml", *filter(_REQUIREMENTS.fullmatch, package.files))
    )
    wants_pytest = (
        re.search(r"(?m)^(import|from) pytest|^(async )?def test|^class Test\w*:", text)
        or _is_locked(locked, "pytest")
        or any("pytest" in each for each in declared)
    )
    pytest_finds_tests = any(map(_TEST_FILE.search, tests))
    if package.has("manage.py") and not wants_pytest:
        return [_Run("manage.py", ("test",))]
    if (
        "TestCase" in text
        and not wants_pytest
        and (manager or "def load_tests" in text or not pytest_finds_tests)
    ):
        return _discoveries(package)
    return [_Run("pytest")] if pytest_finds_tests else []


def _calls(package: Package, runs: list[_Run], environment: _Environment) -> Iterator[str]:
    words = [word for source in _test_scripts(package)[:1] for command in source[0] for word in command]
    prefix = "".join(
        f"{name}={shlex.quote(value)} " for name in _VARIABLES for value in values(words, name)[:1]
    )
    ignored = [f"--ignore={folder}" for folder in _inner_projects(package)]
    for number, run in enumerate(runs, 1):
        if run.runner == "pytest":
            report = f"--junitxml={_REPORT.format(number if len(runs) > 1 else '')}"
            yield f"{prefix}{environment.pytest} {shlex.join([*run.options, *ignored, *run.paths, report])}"
        else:
            runner = "-m unittest" if run.runner == "unittest" else run.runner
            yield f"{prefix}{environment.python} {runner} {shlex.join(run.options)}"


# What the tests need.


@lru_cache
def _needs(*packages: Package) -> _Needs:
    """What the usual names, the project's own scripts and the tests' imports ask for."""
    needs = _Needs()
    for package in packages:
        extras, groups = _extras(package), _groups(package)
        needs.extras.update([name for name in _TEST_GROUPS if name in extras][:1])
        needs.groups.update([name for name in _TEST_GROUPS if name in groups][:1])
        needs.files.update(filter(_REQUIREMENTS.fullmatch, package.files))
        for source in _test_scripts(package):
            for command in source[0]:
                _add_installed(needs, package, command)
        _add_imported(needs, package)
    return needs


def _add_installed(needs: _Needs, package: Package, command: Command) -> None:
    if not {"pip", "pip3", "uv", "poetry", "pdm"} & set(map(posixpath.basename, command)):
        return
    extras, groups = _extras(package), _groups(package)
    lists = [match[1] for word in command if (match := re.fullmatch(r"\./?\[(.*)\]", word))]
    named = _names([*lists, *values(command, "--extra", "--extras", "-E")])
    needs.extras.update(name for name in extras if _normal(name) in named or "--all-extras" in command)
    named = _names(values(command, "--group", "--with", "-G"))
    needs.groups.update(name for name in groups if _normal(name) in named or "--all-groups" in command)
    needs.files.update(filter(package.has, map(posixpath.normpath, values(command, "-r", "--requirement"))))
    # A name on a private index may belong to a stranger on the public one.
    if any(re.match(r"-[if]$|--.*index|--find-links", word) for word in command):
        return
    arguments = after(command, "install") or []
    plain = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not before.startswith("-")
        or re.fullmatch(r"-[Uq]+|--(upgrade|quiet|user|system|pre)|.*=.*", before)
    ]
    own_name = _normal(package.toml("pyproject.toml", "project").get("name", ""))
    for word in [*plain, *(values(command, "--with") if "uv" in command else ())]:
        name = _normal(word)
        is_public = _REQUIREMENT.fullmatch(word) and name != own_name and not package.holds(word)
        if is_public and not _NOT_FOR_TESTS.fullmatch(name):
            needs.packages.setdefault(name, word)


def _add_imported(needs: _Needs, package: Package) -> None:
    """For each module that the tests import and nothing installs yet, add the smallest extra or group."""
    offers = [(needs.extras, name, each) for name, each in _extras(package).items()]
    offers += [(needs.groups, name, each) for name, each in _groups(package).items()]
    uv = package.toml("pyproject.toml", "tool", "uv")
    exclusive = {name for conflict in uv.get("conflicts", ()) for side in conflict for name in side.values()}
    required = package.toml("pyproject.toml", "project").get("dependencies", ())
    imported = {name.lower() for name in _IMPORT.findall(_text_of_tests(package))}
    imported -= _modules([*required, *needs.packages])
    for chosen, name, requirements in sorted(
        offers, key=lambda offer: (offer[1] not in offer[0], len(offer[2]))
    ):
        if name in chosen or (imported & _modules(requirements) and name not in exclusive):
            chosen.add(name)
            imported -= _modules(requirements)


def _extras(package: Package) -> dict[str, list[str]]:
    config = package.toml("pyproject.toml")
    section = package.read("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
    in_script = package.read("setup.py").partition("extras_require")[2].partition("}")[0]
    listed = re.findall(r"(?m)^([\w-]+) *=(.*(?:\n[ \t].*)*)", section)
    listed += re.findall(r"""["']([\w-]+)["']\s*:\s*(\[[^\]]*)?""", in_script)
    return {
        **{name: re.findall(r"[A-Za-z][\w.-]*", text) for name, text in listed},
        **config.get("tool", {}).get("poetry", {}).get("extras", {}),
        **config.get("project", {}).get("optional-dependencies", {}),
    }


def _groups(package: Package) -> dict[str, list[str]]:
    groups = package.toml("pyproject.toml", "dependency-groups")
    poetry = package.toml("pyproject.toml", "tool", "poetry", "group")
    return {name: list(group.get("dependencies", ())) for name, group in poetry.items()} | {
        name: [each for each in group if isinstance(each, str)] for name, group in groups.items()
    }


def _normal(requirement: str) -> str:
    """The name at its start, in the spelling by which Python's packaging compares names."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _names(lists: Iterable[str]) -> set[str]:
    return {_normal(name) for each in lists for name in re.split(r"[,\s]+", each)}


def _modules(requirements: Iterable[str]) -> set[str]:
    """What these are likely to be imported as: `yaml` for PyYAML, `dateutil` for python-dateutil."""
    names = {_normal(each).replace("-", "_") for each in requirements}
    return names | {re.sub(r"^python_|^py(?!test)|_(python|binary)$", "", name) for name in names}


# The three ways to install.


def _is_locked(package: Package, name: str) -> bool:
    return f'\nname = "{name}"\n' in package.read("uv.lock") + package.read("poetry.lock")


def _uv_workspace(package: Package) -> Package | None:
    """The top of the workspace that this package is in."""
    return next((up for up in package.and_parents() if up.has("uv.lock") and package in _members(up)), None)


@lru_cache
def _members(top: Package) -> list[Package]:
    if not (table := top.toml("pyproject.toml", "tool", "uv", "workspace")):
        return []

    def is_under(key: str, package: Package) -> bool:
        folder = str(package.folder.relative_to(top.folder))
        return any(fnmatch(folder, posixpath.normpath(glob)) for glob in table.get(key, ()))

    inner = top.below(["pyproject.toml"])
    return [top, *(each for each in inner if is_under("members", each) and not is_under("exclude", each))]


def _options(name: str, chosen: Iterable[str]) -> str:
    return "".join(f" {name} {shlex.quote(each)}" for each in sorted(chosen))


def _uv(package: Package, workspace: Package | None, uses_pytest: bool) -> _Environment:
    top = workspace or package
    needs = _needs(*(_members(top) or [package]))
    wanted = " --all-packages" if workspace else ""
    wanted += _options("--group", needs.groups) + _options("--extra", needs.extras)
    packages = ({"pytest": "pytest"} if uses_pytest else {}) | needs.packages
    unlocked = [each for name, each in packages.items() if not _is_locked(top, name)]
    run = f"uv run --frozen{wanted}{_options('--with', unlocked)}"
    # Unlike the `pytest` program, `python -m pytest` imports from its folder, where uv installs no project.
    is_installed = package.toml("pyproject.toml", "build-system")
    pytest = f"{run} pytest" if is_installed else f"{run} python -m pytest"
    allow = subcommands("uv", "run", "sync", "add", "lock")
    return _Environment(top.inside(f"uv sync --frozen{wanted}"), f"{run} python", pytest, allow)


def _poetry(package: Package, uses_pytest: bool) -> _Environment:
    needs, groups = _needs(package), package.toml("pyproject.toml", "tool", "poetry", "group")
    optional = [name for name in needs.groups if groups.get(name, {}).get("optional")]
    setup = f"poetry install{_options('--with', optional)}{_options('--extras', needs.extras)}"
    if uses_pytest and not _is_locked(package, "pytest"):
        setup += " && poetry run pip install -q pytest"
    allow = subcommands("poetry", "run", "install", "add", "lock")
    return _Environment(package.inside(setup), "poetry run python", "poetry run pytest", allow)


def _virtual_environment(package: Package, uses_pytest: bool) -> _Environment | None:
    """One in each worktree, so that the check tests that task's code."""
    config, needs = package.toml("pyproject.toml"), _needs(package)
    is_installable = config.keys() & {"project", "build-system"} or package.has("setup.py")
    project = f".[{','.join(sorted(needs.extras))}]" if needs.extras else "."
    groups = _options("--group", needs.groups & config.get("dependency-groups", {}).keys())
    packages = ({"pytest": "pytest"} if uses_pytest else {}) | needs.packages
    wants = _options("-e", [project] if is_installable else []) + groups + _options("-r", needs.files)
    wants += "".join(f" {shlex.quote(each)}" for each in packages.values())
    # Debian's python3 comes without what `-m venv` needs.
    if shutil.which("python3") and process.run(["python3", "-I", "-c", "import ensurepip"], timeout=20).ok:
        upgrade = " && .venv/bin/pip install -q --upgrade pip" if groups else ""  # --group needs pip 25.1
        create, install = f"python3 -m venv .venv{upgrade}", ".venv/bin/pip install -q"
    elif shutil.which("uv"):
        create, install = "uv venv -q --allow-existing", "uv pip install -q -p .venv"
    else:
        return None
    tools = ("python", "pip", "pytest", *(name for name in _TOOLS if name in config.get("tool", {})))
    setup = package.inside(f"{create} && {install}{wants}" if wants else create)
    allow = tuple(f".venv/bin/{name}" for name in tools)
    return _Environment(setup, ".venv/bin/python", ".venv/bin/python -m pytest", allow)
