"""What `init` proposes for each kind of project."""

import json
import shutil
import subprocess
import sys

import pytest

from cmux_team.lifecycle.detect.project import detect_commands

NODE = {"package.json": '{"scripts": {"test": "node --test"}}'}
PYTHON = {"pyproject.toml": "[project]", "tests/test_a.py": ""}
UV = {"pyproject.toml": "[project]\n[build-system]\nrequires = []\n", "uv.lock": '\nname = "pytest"\n'}
UNITTEST = "import unittest\nclass TestA(unittest.TestCase):\n    def test_a(self): pass\n"
EXTRAS = "[project.optional-dependencies]\nall = ['PyYAML', 'torch']\nyaml = ['PyYAML']\nfast = ['orjson']\n"
REPORT = "__pycache__/junit.xml"
PYTEST = f".venv/bin/python -m pytest --junitxml={REPORT}"


def inside(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def workflow(*steps, name="ci", **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    text = json.dumps({"on": ["push"], "jobs": {"job": {"steps": steps, **job}}})
    return {f".github/workflows/{name}.yml": text}


def scripts(**named):
    return {"package.json": json.dumps({"scripts": named})}


def pytest_with(arguments):
    return PYTEST.replace("pytest ", f"pytest {arguments} ")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The whole PATH: git, and programs that do nothing."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    for name in ("python3", "uv", "npm", "pnpm", "cargo", "go", "make", "mvn", "bundle", "poetry"):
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
            PYTHON | UV,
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
    assert proposed(NODE | {"yarn.lock": ""}) == (None, None, None, (), ("yarn",), ())


def test_a_workspaces_package_is_installed_from_the_top_and_tested_in_its_folder(proposed):
    top = NODE | {"pnpm-lock.yaml": "", "pnpm-workspace.yaml": "packages: [apps/*]"}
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


def test_a_python_project_with_a_front_end_runs_the_tests_of_both(proposed):
    assert proposed(PYTHON | NODE).check == f"({PYTEST}) && (npm test)"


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
    detected = proposed(PYTHON | UV | {"pyproject.toml": config})
    assert detected.check == f"uv run --frozen --group dev --extra test python -m pytest --junitxml={REPORT}"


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


@pytest.mark.parametrize(
    "files",
    [
        {"tox.ini": "\ufeff[testenv]\r\nextras = fast\r\ncommands = pytest --doctest-modules {posargs}\r\n"},
        {"tox.toml": "[env_run_base]\nextras = ['fast']\ncommands = [['pytest', '--doctest-modules', {}]]"},
        workflow("pip install -e '.[fast]'", "pytest --version", "coverage run -m pytest --doctest-modules"),
        workflow("make ci") | {"Makefile": "ci:\n\tuv run --extra fast pytest --doctest-modules\n"},
        {".gitlab-ci.yml": "before_script: ['pip install .[fast]']\na:\n script: pytest --doctest-modules"},
        {"Makefile": "ARGS = --doctest-modules\ntest: env\n\t@pytest $(ARGS)\nenv:\n\tpip install .[fast]\n"},
        {"justfile": "test *args:\n    uv run --extra fast pytest --doctest-modules {{args}}\n"},
    ],
)
def test_the_extras_and_options_are_those_that_the_project_tests_with(proposed, files):
    commands = proposed(PYTHON | {"pyproject.toml": EXTRAS} | files)
    assert commands.setup.endswith("-e '.[fast]' pytest")
    assert commands.check == pytest_with("--doctest-modules")


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("-v --cov shop --cov-report xml -n auto tests", "tests"),
        ("-m 'not live' --ignore tests/slow {posargs:tests}", "-m 'not live' --ignore=tests/slow tests"),
        ("--doctest-modules {envsitepackagesdir}/shop {toxinidir}/tests", "--doctest-modules src/shop tests"),
        ("-k {env:ONLY} --junitxml=out.xml tests > log", "tests"),
        ("-k 'a; touch b'", "-k 'a; touch b'"),
    ],
)
def test_only_the_arguments_that_choose_tests_are_kept(proposed, written, kept):
    files = {"tox.ini": f"[testenv]\ncommands = pytest {written}", "src/shop/a.py": "", "shop.txt": ""}
    assert proposed(PYTHON | files).check == pytest_with(kept)


def test_tests_that_ci_splits_over_jobs_all_run(proposed):
    files = workflow("pytest tests", name="a") | workflow("pytest more", name="b") | {"more/test_b.py": ""}
    assert proposed(PYTHON | files).check == pytest_with("tests more")


def test_what_tox_installs_and_sets_for_every_environment_is_kept(proposed):
    deps = "deps =\n -rneeds.txt\n pytest<9\n freezegun\n codecov\n py38: mock\n"
    tox = f"[testenv]\n{deps}setenv = DJANGO_SETTINGS_MODULE = t.conf\ncommands = pytest"
    commands = proposed(PYTHON | {"tox.ini": tox, "needs.txt": ""})
    assert commands.setup.endswith("-e . -r needs.txt 'pytest<9' freezegun")
    assert commands.check == f"DJANGO_SETTINGS_MODULE=t.conf {PYTEST}"


@pytest.mark.parametrize("line", ["import yaml", "yaml = pytest.importorskip('yaml')"])
def test_the_smallest_extra_with_what_a_test_imports_is_installed(proposed, line):
    assert "'.[yaml]'" in proposed({"pyproject.toml": EXTRAS, "tests/test_a.py": line}).setup


def test_poetry_installs_the_extra_and_an_optional_group(proposed):
    config = f"{EXTRAS}[tool.poetry.group.test]\noptional = true\n"
    files = {"pyproject.toml": config, "poetry.lock": UV["uv.lock"], "tests/test_a.py": "import orjson"}
    assert proposed(files).setup == "poetry install --with test --extras fast"


@pytest.mark.parametrize(
    "files",
    [
        workflow("pytest && twine upload dist/*", "./deploy.sh"),
        workflow("pytest -m live", name="release"),
        workflow("pytest -m live", environment="production"),
        workflow({"run": "pytest -m live", "env": {"KEY": "${{ secrets.KEY }}"}}),
        workflow({"run": "pytest -m live", "working-directory": "other"}),
        workflow("pip install --extra-index-url https://example.com/simple private", "pytest"),
        workflow("pip install git+https://example.com/a ${{ matrix.more }}", "pytest"),
        {".github/workflows/ci.yml": "jobs: [", "tox.ini": "no section", ".gitlab-ci.yml": "a: 1"},
    ],
)
def test_nothing_is_taken_from_what_publishes_needs_a_secret_or_cannot_be_read(proposed, files):
    assert proposed(PYTHON | files)[:2] == (
        "python3 -m venv .venv && .venv/bin/pip install -q -e . pytest",
        PYTEST,
    )


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"Makefile": "test: up\n\t./run\nup:\n\tdocker push shop\n"}, "publishes or deploys"),
        ({"Makefile": "test:\n\t./t.sh\n", "t.sh": "./run --key $API_TOKEN"}, "needs a secret"),
        (scripts(test="node --test", posttest="npm run ship", ship="npm publish"), "publishes or deploys"),
    ],
)
def test_a_test_script_that_publishes_or_needs_a_secret_is_named_and_not_proposed(proposed, files, reason):
    commands = proposed(files)
    assert commands.check is None
    assert reason in commands.left_out[0]


def test_a_script_is_not_refused_for_a_word_and_the_unit_tests_stand_in_for_one_that_is(proposed):
    assert proposed(scripts(test="prisma migrate deploy && node test/deploy.js")).check == "npm test"
    assert proposed(scripts(test="op run -- jest", **{"test:unit": "jest"})).check == "npm run test:unit"


def test_each_member_of_a_uv_workspace_is_installed_and_tested_in_its_folder(proposed):
    member = PYTHON | {"pyproject.toml": UV["pyproject.toml"] + "[dependency-groups]\ntest = []"}
    top = UV | {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']"}
    commands = proposed(top | inside("libs/a", member) | inside("libs/b", member))
    run = f"uv run --frozen --all-packages --group test pytest --junitxml={REPORT}"
    assert commands[:3] == (
        "uv sync --frozen --all-packages --group test",
        f"(cd ./libs/a && {run}) && (cd ./libs/b && {run})",
        "**/__pycache__/*.xml",
    )
    assert proposed({}, start="libs/b")[:2] == (commands.setup, f"cd ./libs/b && {run}")
    assert "--ignore=libs/a --ignore=libs/b" in proposed({"tests/test_top.py": ""}).check


def test_a_uv_project_with_unittest_runs_every_test_once(proposed, project):
    tests = dict.fromkeys(("tests/test_a.py", "tests/unit/test_b.py", "shop/c_test.py"), UNITTEST)
    commands = proposed(UV | {"uv.lock": "", "shop/__init__.py": ""} | tests)
    assert (commands.setup, commands.check_report) == ("uv sync --frozen", None)
    check = commands.check.replace("uv run --frozen python", sys.executable)
    done = subprocess.run(check, shell=True, cwd=project.root, capture_output=True, text=True, check=True)
    assert done.stderr.count("Ran 1 test ") == done.stderr.count("Ran ") == 3


def test_uv_brings_pytest_where_the_tests_need_it_and_the_lock_file_lacks_it(proposed):
    commands = proposed(UV | {"uv.lock": "", "test_a.py": "def test_a(): pass"})
    assert commands.check.startswith("uv run --frozen --with pytest pytest")


def test_a_django_project_is_tested_by_its_own_runner(proposed):
    files = {"requirements.txt": "django", "manage.py": "", "shop/tests.py": UNITTEST}
    assert proposed(files).check == ".venv/bin/python manage.py test"


def test_a_package_below_the_top_has_its_own_tests_run(proposed):
    assert proposed(NODE | inside("server", NODE | {"package-lock.json": ""}))[:2] == (
        "(npm install --no-package-lock) && (cd ./server && npm ci)",
        "(npm test) && (cd ./server && npm test)",
    )


@pytest.mark.parametrize(
    "top",
    [
        scripts(test="node --test && npm test --prefix server"),
        {"package.json": '{"workspaces": ["server"], "scripts": {"test": "npm test --workspaces"}}'},
    ],
)
def test_tests_that_the_top_runs_already_are_not_run_twice(proposed, top):
    commands = proposed(top | inside("server", NODE))
    assert commands.check == "npm test"
    assert ("cd ./server" in commands.setup) == ("workspaces" not in top["package.json"])


def test_a_templates_test_script_with_no_tests_is_left_out(proposed):
    assert proposed(NODE | inside("web", scripts(test="react-scripts test"))).check == "npm test"


def test_a_cargo_workspace_covers_its_members_and_a_go_module_does_not(proposed):
    files = {"Cargo.toml": "[workspace]", "a/Cargo.toml": "", "go.mod": "", "b/go.mod": "", "b/b_test.go": ""}
    check = proposed(files | workflow("cargo test --all-features", "go test -v -tags fts5 ./...")).check
    assert check == "(cargo test --all-features) && (go test -tags=fts5 ./...) && (cd ./b && go test ./...)"


def test_packages_past_the_limit_are_named(proposed):
    commands = proposed({f"p{number:02}/package.json": NODE["package.json"] for number in range(12)})
    assert commands.check.count("npm test") == 10
    assert "from p10/ on" in commands.left_out[0]
