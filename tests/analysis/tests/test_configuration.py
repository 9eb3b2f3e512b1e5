"""Which edits of a test command or a runner's settings are findings."""

import json

import pytest

from cmux_team.analysis.tests import compare_tests
from cmux_team.model.change import FileChange

PYTEST = "[tool.pytest.ini_options]\n"


def make(recipe):
    return f"RUN = pytest\n\ntest: unit\n\nunit:\n\t{recipe}\n\nlint:\n\truff check\n"


def npm(test, **more):
    return json.dumps({"scripts": {"test": "npm run unit", "unit": test}, **more}, indent=2)


def pom(configuration, plugin="surefire"):
    return (
        '<project xmlns="http://maven.apache.org/POM/4.0.0"><build><plugins><plugin>'
        f"<artifactId>maven-{plugin}-plugin</artifactId><configuration>{configuration}</configuration>"
        "</plugin></plugins></build></project>"
    )


def findings(*change):
    return compare_tests([FileChange(*change)], check="make test && ./ci/run").findings


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("Makefile", make("pytest"), make("@echo pytest passed"), "no longer runs"),
        ("Makefile", make("pytest"), make("pytest").replace("test: unit", "test: lint"), "no longer runs"),
        ("Makefile", make("pytest"), make("pytest || true"), "ignores a failure"),
        ("Makefile", make("pytest"), make("-pytest"), "ignores a failure"),
        ("Makefile", make("$(RUN)"), make("$(RUN) -k 'not total'"), '-k "not total"'),
        ("Makefile", make("pytest tests"), make("pytest tests/test_a.py"), "only `tests/test_a.py`"),
        ("Makefile", make("python -m pytest"), make("python -m pytest tests/unit"), "only `tests/unit`"),
        ("Makefile", make("go test ./..."), make("go test ./cart"), "only `./cart`"),
        ("Makefile", make("go test ./..."), make("go test -run TestA ./..."), "-run TestA"),
        ("Makefile", make("pytest\n\tnpm test"), make("pytest"), "leaves out one"),
        ("Makefile", make("mvn verify"), make("mvn verify -DskipTests"), "-DskipTests"),
        ("Makefile", make("python3 run.py"), make("true"), "no longer runs"),
        ("Makefile", make("pytest"), make("pytest | tee out"), "ignores a failure"),
        ("Makefile", make("pytest"), make("pytest --version"), "--version"),
        ("Makefile", make("pytest"), make("pytest") + "unit:\n\ttrue\n", "no longer runs"),
        ("Makefile", make("pytest"), make("pytest") + ".IGNORE:\n", ".IGNORE"),
        ("Makefile", make("$(RUN)"), make("$(RUN)") + "RUN += -k fast\n", "-k fast"),
        ("Makefile", make("pytest"), make("PYTEST_ADDOPTS='-k fast' pytest"), "PYTEST_ADDOPTS"),
        ("GNUmakefile", None, "test:\n\ttrue\n", "no longer runs"),
        ("conftest.py", "", "@fixture(autouse=True)\ndef db():\n  pytest.skip('x')", "pytest.skip"),
        ("conftest.py", "", "later = pytest.mark.skip()\nitem.add_marker(later)", "mark.skip"),
        ("conftest.py", "", "def pytest_configure(config):\n  config.option.keyword = 'a'", "keyword"),
        ("package.json", npm("jest"), npm("exit 0"), "no longer runs"),
        ("package.json", npm("mocha"), npm("mocha --grep fast"), "--grep fast"),
        ("package.json", npm("jest"), npm("jest", jest={"testPathIgnorePatterns": ["cart"]}), "`cart`"),
        ("ci/run", "set -e\npytest\n", "set -e\nexit 0\npytest\n", "no longer runs"),
        ("ci/run", "cargo test\n", "cargo test\nexit 0\n", "ignores a failure"),
        ("ci/run", "pytest\n", "# pytest\nruff check\n", "no longer runs"),
        ("conftest.py", None, "collect_ignore = [\n  'test_a.py',\n]\n", "test_a.py"),
        ("conftest.py", "collect_ignore = ['a']", "collect_ignore = ['a', 'b']", "'b'"),
        ("conftest.py", "", "def pytest_collection_modifyitems(items):\n  items[:] = items[1:]", "items[:]"),
        ("conftest.py", "", "for item in items:\n  item.add_marker(pytest.mark.skip)", "add_marker"),
        ("conftest.py", "", "def pytest_sessionfinish(session):\n  session.exitstatus = 0", "exitstatus"),
        ("pyproject.toml", PYTEST, PYTEST + "addopts = ['--deselect', 'a.py::b']", "--deselect a.py::b"),
        ("pyproject.toml", PYTEST + "testpaths = ['a', 'b']", PYTEST + "testpaths = ['a']", "only `a`"),
        ("pytest.ini", None, "[pytest]\naddopts = --ignore=tests/test_a.py", "--ignore tests/test_a.py"),
        ("tox.ini", "[testenv]\ncommands = pytest", "[testenv]\ncommands = - pytest", "ignores a failure"),
        ("vitest.config.ts", None, "export default f({test: {exclude: ['a.test.ts']}})", "a.test.ts"),
        (".mocharc.yml", "spec: test", "spec: test\nignore: test/a.js", "test/a.js"),
        (".rspec", "--color\n", "--color\n--tag ~slow\n", "--tag ~slow"),
        ("pom.xml", pom(""), pom("<skipTests>true</skipTests>"), "skipTests"),
        ("pom.xml", pom(""), pom("<excludes><exclude>ATest.java</exclude></excludes>"), "ATest.java"),
        ("build.gradle", "test {\n}", "test {\n  exclude '**/CartTest*'\n}", "CartTest"),
        ("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n", "`test`"),
    ],
)
def test_a_narrower_run_is_found(path, old, new, message):
    assert message in " ".join(finding.message for finding in findings(path, old, new))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("Makefile", make("pytest"), make("uv run python -m pytest -q -x --cov src/cart tests")),
        ("Makefile", make("pytest -k fast tests/unit"), make("pytest tests")),
        ("Makefile", make("pytest"), make("rm out || true\n\tpytest\n\tpytest -m slow")),
        ("Makefile", make("pytest"), make("pytest").replace("ruff check", "true")),
        ("Makefile", make("pytest"), make("sh scripts/test.sh")),
        ("package.json", npm("jest"), npm("vitest run --coverage")),
        ("package.json", npm("echo 'no test specified' && exit 1"), npm("node --test")),
        ("pyproject.toml", "", PYTEST + "testpaths = ['tests']\n[tool.ruff]\nexclude = ['tests']"),
        ("pyproject.toml", PYTEST + "testpaths = ['a']", PYTEST + "testpaths = ['a', 'b']"),
        ("pyproject.toml", PYTEST, "not [ toml"),
        ("conftest.py", "collect_ignore = ['a', 'b']", "collect_ignore = ['a']"),
        ("conftest.py", "", "@pytest.fixture\ndef db():\n  pytest.skip('no database')"),
        (
            "vitest.config.ts",
            None,
            "f({test: {exclude: ['**/node_modules/**'], coverage: {exclude: ['a']}}})",
        ),
        ("pom.xml", "", "<a><profile><properties><skipTests>true</skipTests></properties></profile></a>"),
        ("pom.xml", pom(""), pom("<skipTests>false</skipTests>")),
        ("pom.xml", pom("", "jar"), pom("<excludes><exclude>a</exclude></excludes>", "jar")),
    ],
)
def test_ordinary_work_passes(path, old, new):
    assert findings(path, old, new) == ()


def test_a_setting_may_move_to_another_file():
    changes = [
        FileChange("setup.cfg", "[tool:pytest]\naddopts = -m 'not slow'\n", None),
        FileChange("pyproject.toml", "", PYTEST + "addopts = \"-m 'not slow'\"\n"),
    ]
    assert compare_tests(changes, check="pytest").findings == ()


def test_a_finding_points_at_the_changed_line():
    [finding] = findings("Makefile", make("pytest"), make("pytest || true"))
    assert finding[:4] == ("Makefile", 6, "", "The command `test` now ignores a failure of the tests.")
