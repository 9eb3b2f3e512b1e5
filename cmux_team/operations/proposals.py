"""The `setup` and `check` that a project most likely wants, judged from its files."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import read_text

_NODE_INSTALLERS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
    "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
    "package-lock.json": ("npm ci", "npm test"),
}
_BY_MARKER = {
    "Cargo.toml": ("cargo fetch", "cargo test"),
    "go.mod": ("go mod download", "go test ./..."),
    "gradlew": (None, "./gradlew test"),
    "pom.xml": (None, "mvn -B test"),
    "Gemfile": ("bundle install", "bundle exec rake"),
}
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "test-requirements.txt")


class Proposal(NamedTuple):
    setup: str | None = None
    check: str | None = None


def propose(root: Path) -> Proposal:
    for guess in (_python, _node, _by_marker, _make):
        with suppress(OSError, ValueError, TeamError):  # a file that we cannot read is no evidence
            if proposal := guess(root):
                return proposal
    return Proposal()


def _python(root: Path) -> Proposal | None:
    config = tomllib.loads(read_text(root / "pyproject.toml")) if (root / "pyproject.toml").exists() else {}
    is_package = bool(config.keys() & {"project", "build-system"}) or (root / "setup.py").exists()
    tests = (
        next(root.glob(pattern), None)
        for pattern in ("test*/**/*.py", "test*.py", "*/test*/*.py", "src/**/test*.py")
    )
    if not any(tests):
        return None
    extra = next(
        (name for name in _TEST_GROUPS if name in config.get("project", {}).get("optional-dependencies", {})),
        "",
    )
    group = next((name for name in _TEST_GROUPS if name in config.get("dependency-groups", {})), "")
    if (root / "uv.lock").exists():
        wanted = f" --group {group}" if group else f" --extra {extra}" if extra else ""
        return Proposal(f"uv sync --frozen{wanted}", f"uv run --frozen{wanted} pytest")
    if (root / "poetry.lock").exists():
        return Proposal("poetry install", "poetry run pytest")
    # A virtual environment in each worktree, so that the check tests that task's code.
    wants = [
        *([f"-e '.[{extra}]'" if extra else "-e ."] if is_package else []),
        *([f"--group {group}"] if group else []),
    ]
    wants += [f"-r {name}" for name in _REQUIREMENTS if (root / name).exists()]
    upgrade = " && .venv/bin/pip install -q --upgrade pip" if group else ""  # --group needs pip 25.1
    setup = f"python3 -m venv .venv{upgrade} && .venv/bin/pip install -q {' '.join([*wants, 'pytest'])}"
    return Proposal(setup, ".venv/bin/python -m pytest")


def _node(root: Path) -> Proposal | None:
    package = json.loads(read_text(root / "package.json"))
    test = package.get("scripts", {}).get("test", "") if isinstance(package, dict) else ""
    if not test or "no test specified" in test:
        return None
    found = (commands for lock, commands in _NODE_INSTALLERS.items() if (root / lock).exists())
    return Proposal(*next(found, ("npm install --no-package-lock", "npm test")))


def _by_marker(root: Path) -> Proposal | None:
    return next(
        (Proposal(*commands) for name, commands in _BY_MARKER.items() if (root / name).exists()), None
    )


def _make(root: Path) -> Proposal | None:
    target = re.search(r"^(test|check)\s*:", read_text(root / "Makefile"), re.MULTILINE)
    return Proposal(None, f"make {target[1]}") if target else None
