"""Guesses a project's `setup` and `check` commands from its files."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import read_text
from cmux_team.system.git import Git

_NODE_INSTALLERS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
    "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
    "bun.lockb": ("bun install --frozen-lockfile", "bun run test"),
    "package-lock.json": ("npm ci", "npm test"),
}
_BY_MARKER = {
    "go.mod": ("go mod download", "go test ./..."),
    "gradlew": (None, "./gradlew test"),
    "pom.xml": (None, "mvn -B test"),
    "Gemfile": ("bundle install", "bundle exec rake"),
}
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_PYTHON_PROJECT = {"pyproject.toml", "setup.py", "requirements.txt"}
_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]+|[^/]+_test)\.py$")
_REQUIREMENTS = re.compile(r"((dev|tests?)[-_])?requirements([-_/](dev|tests?|testing))?\.txt")


class Commands(NamedTuple):
    setup: str | None = None
    check: str | None = None


def detect_commands(root: Path) -> Commands:
    # An ignored file, such as a library's lock file, will not be in a worktree.
    files = set(Git(root).paths("ls-files", "--cached", "--others", "--exclude-standard"))
    # Python without a project file is tried last: projects in any language have a few Python tests.
    for guess in (_python_project, _node, _rust, _by_marker, _make, _python):
        # A file that is missing, unreadable or unexpected means that this guess does not apply.
        with suppress(OSError, ValueError, TypeError, AttributeError, TeamError):
            if detected := guess(root, files):
                return detected
    return Commands()


def _python_project(root: Path, files: set[str]) -> Commands | None:
    return _python(root, files) if files & _PYTHON_PROJECT else None


def _python(root: Path, files: set[str]) -> Commands | None:
    if not any(map(_PYTHON_TEST.search, files)):
        return None
    config = tomllib.loads(read_text(root / "pyproject.toml")) if "pyproject.toml" in files else {}
    extra = _for_tests(config.get("project", {}).get("optional-dependencies", {}))
    group = _for_tests(config.get("dependency-groups", {}))
    if "uv.lock" in files:
        wanted = (f" --group {group}" if group else "") + (f" --extra {extra}" if extra else "")
        return Commands(f"uv sync --frozen{wanted}", f"uv run --frozen{wanted} pytest")
    if "poetry.lock" in files:
        return Commands("poetry install", "poetry run pytest")
    # A virtual environment in each worktree, so that the check tests that task's code.
    is_package = config.keys() & {"project", "build-system"} or "setup.py" in files
    wants = [
        *([f"-e '.[{extra}]'" if extra else "-e ."] if is_package else []),
        *([f"--group {group}"] if group else []),
        *(f"-r {name}" for name in sorted(filter(_REQUIREMENTS.fullmatch, files))),
        "pytest",
    ]
    upgrade = " && .venv/bin/pip install -q --upgrade pip" if group else ""  # --group needs pip 25.1
    setup = f"python3 -m venv .venv{upgrade} && .venv/bin/pip install -q {' '.join(wants)}"
    return Commands(setup, ".venv/bin/python -m pytest")


def _for_tests(groups: dict[str, object]) -> str:
    return next((name for name in _TEST_GROUPS if name in groups), "")


def _node(root: Path, files: set[str]) -> Commands | None:
    test = json.loads(read_text(root / "package.json")).get("scripts", {}).get("test")
    if not test or "no test specified" in test:
        return None
    found = (commands for lock, commands in _NODE_INSTALLERS.items() if lock in files)
    return Commands(*next(found, ("npm install --no-package-lock", "npm test")))


def _rust(root: Path, files: set[str]) -> Commands:
    # Where the root is a package too, a plain `cargo test` leaves the other members out.
    is_rooted = tomllib.loads(read_text(root / "Cargo.toml")).keys() >= {"package", "workspace"}
    return Commands("cargo fetch", "cargo test --workspace" if is_rooted else "cargo test")


def _by_marker(root: Path, files: set[str]) -> Commands | None:
    return next((Commands(*commands) for name, commands in _BY_MARKER.items() if name in files), None)


def _make(root: Path, files: set[str]) -> Commands | None:
    target = re.search(r"^(test|check)\s*:(?!:?=)", read_text(root / "Makefile"), re.MULTILINE)
    return Commands(None, f"make {target[1]}") if target else None
