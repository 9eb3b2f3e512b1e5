"""What `init` proposes for each kind of project."""

import shutil

import pytest

from cmux_team.api.detect_project import detect_commands

NODE = {"package.json": '{"scripts": {"test": "node --test"}}'}
PYTHON = {"pyproject.toml": "[project]", "tests/test_a.py": ""}
REPORT = "__pycache__/junit.xml"
PYTEST = f".venv/bin/python -m pytest --junitxml={REPORT}"


def inside(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The whole PATH: git, and programs that do nothing."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    for name in ("python3", "uv", "npm", "pnpm", "cargo", "go", "make", "mvn", "bundle"):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def proposed(project, programs):
    def proposed(files, start=""):
        project.write(files)
        return detect_commands(project.root, project.root / start)

    return proposed


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        (NODE | {"package-lock.json": ""}, ("npm ci", "npm test", None)),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, (None, None, None)),
        (
            PYTHON | {"uv.lock": ""},
            ("uv sync --frozen", f"uv run --frozen pytest --junitxml={REPORT}", REPORT),
        ),
        ({"Makefile": "all:\ntest: all\n"}, (None, "make test", None)),
        ({"pom.xml": ""}, (None, "mvn -B test", "**/target/surefire-reports/TEST-*.xml")),
        ({"Gemfile": "", ".rspec": ""}, ("bundle install", "bundle exec rspec", None)),
    ],
)
def test_the_commands_and_the_report_follow_from_the_projects_files(proposed, files, commands):
    assert proposed(files)[:3] == commands


@pytest.mark.parametrize(
    ("script", "has_report"),
    [("vitest run", True), ("jest", False), ("vitest run && tsc", False), ("vitest --reporter=dot", False)],
)
def test_a_node_report_is_proposed_only_where_the_runner_gets_the_options(proposed, script, has_report):
    commands = proposed({"package.json": f'{{"scripts": {{"test": "{script}"}}}}'})
    assert (bool(commands.check_report), commands.check != "npm test") == (has_report, has_report)


def test_pip_stands_in_for_a_missing_uv_and_uv_for_a_python_without_venv(proposed, programs):
    (programs / "uv").rename(programs / "away")
    commands = proposed(PYTHON | {"uv.lock": ""})
    assert (commands.check, commands.missing) == (PYTEST, ("uv",))
    (programs / "python3").write_text("#!/bin/sh\nexit 1\n")
    assert proposed({}).check is None
    (programs / "away").rename(programs / "uv")
    assert proposed({".gitignore": "uv.lock"}).setup.startswith("uv venv")


def test_nothing_is_proposed_with_a_program_that_is_missing(proposed):
    assert proposed(NODE | {"yarn.lock": ""}) == (None, None, None, (), ("yarn",))


def test_a_workspaces_package_is_installed_from_the_top_and_tested_in_its_folder(proposed):
    top = NODE | {"pnpm-lock.yaml": "", "pnpm-workspace.yaml": ""}
    commands = proposed(top | inside("apps/my web", NODE), start="apps/my web/src")
    assert commands[:2] == ("pnpm install --frozen-lockfile", "cd './apps/my web' && pnpm test")


def test_a_package_outside_the_workspace_does_not_use_the_lock_file_above_it(proposed):
    commands = proposed(NODE | {"package-lock.json": ""} | inside("tool", NODE), start="tool")
    assert commands.setup == "cd ./tool && npm install --no-package-lock"


def test_a_folder_of_tests_is_no_package(proposed):
    assert proposed(PYTHON | {"tests/requirements.txt": ""}, start="tests").check == PYTEST


def test_with_no_project_at_the_top_every_package_is_tested(proposed):
    commands = proposed(inside("api", PYTHON) | inside("web", NODE) | inside("examples/one", NODE))
    assert commands.check == f"(cd ./api && {PYTEST}) && (cd ./web && npm test)"
    assert commands.check_report == f"api/{REPORT}"


@pytest.mark.parametrize(
    ("files", "check"),
    [(NODE, "npm test"), ({"Cargo.toml": ""}, "cargo test"), ({"go.mod": ""}, "go test ./...")],
)
def test_a_python_script_among_the_tests_does_not_make_a_python_project(proposed, files, check):
    assert proposed(files | {"tests/test_data.py": ""}).check == check


def test_a_python_project_with_a_front_end_is_still_one(proposed):
    assert proposed(PYTHON | NODE).check == PYTEST


@pytest.mark.parametrize("name", ["test_a.py", "app/test_a.py", "app/a_test.py", "a/b/tests/unit/test_a.py"])
def test_python_tests_are_found_wherever_pytest_finds_them(proposed, name):
    assert proposed({name: ""}).check == PYTEST


def test_pytest_is_not_proposed_where_it_would_find_no_test(proposed):
    assert proposed({"pyproject.toml": "[project]", "tests/data.py": ""}).check is None


@pytest.mark.parametrize(
    ("files", "lock", "setup"),
    [
        (NODE, "package-lock.json", "npm install --no-package-lock"),
        (PYTHON, "uv.lock", "python3 -m venv .venv && .venv/bin/pip install -q -e . pytest"),
    ],
)
def test_an_ignored_lock_file_is_not_relied_on(proposed, files, lock, setup):
    assert proposed(files | {lock: "", ".gitignore": lock}).setup == setup


def test_uv_installs_both_the_group_and_the_extra(proposed):
    config = "[project.optional-dependencies]\ntest = ['pytest']\n[dependency-groups]\ndev = ['ruff']"
    detected = proposed(PYTHON | {"pyproject.toml": config, "uv.lock": ""})
    assert detected.check == f"uv run --frozen --group dev --extra test pytest --junitxml={REPORT}"


@pytest.mark.parametrize("name", ["requirements_dev.txt", "dev-requirements.txt", "requirements/test.txt"])
def test_the_requirements_of_tests_are_installed(proposed, name):
    assert f"-r {name} pytest" in proposed(PYTHON | {name: ""}).setup


def test_every_member_of_a_cargo_workspace_is_tested(proposed):
    assert proposed({"Cargo.toml": "[package]\n[workspace]"}).check == "cargo test --workspace"


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": '{"scripts": null}'},
        {"package.json": "[]"},
        PYTHON | {"pyproject.toml": "project = 1"},
        {"Makefile": "test := unit\n"},
    ],
)
def test_a_file_of_another_shape_is_no_evidence(proposed, files):
    assert proposed(files).check is None
