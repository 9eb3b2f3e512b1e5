"""What `init` proposes for projects that are not of the plainest kind."""

import pytest

from cmux_team.api.detect_project import detect_commands

NODE = {"package.json": '{"scripts": {"test": "node --test"}}'}
PYTHON = {"pyproject.toml": "[project]", "tests/test_a.py": ""}
PYTEST = ".venv/bin/python -m pytest"


@pytest.fixture
def proposed(project):
    def proposed(files):
        project.write(files)
        return detect_commands(project.root)

    return proposed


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
    assert proposed({"pyproject.toml": "[project]", "tests/data.py": ""}) == (None, None)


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
    assert detected.check == "uv run --frozen --group dev --extra test pytest"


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
    assert proposed(files) == (None, None)
