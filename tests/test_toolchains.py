"""A small project in each toolchain, with the real tool, on what `init` wrote, through a confined agent."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from cmux_team.store.check_cache import read_tried_parts
from tests.conftest import ROOT
from tests.support.messages_api import bash, tool
from tests.support.package_index import PackageIndex
from tests.support.protocol import report
from tests.support.worktrees import Worktrees, shell

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="the sandboxes are tried on Linux only"),
]

TOOLCHAINS = (ROOT / ".tools/toolchains").resolve()
JUNIT = Path("/usr/share/java/junit4.jar")
FAILED_TEST = re.compile(r"\b1 failed|fail 1\b|FAIL: TestAdd")


class Toolchain(NamedTuple):
    """The first file is the source, and has `a + b` in it. `{index}` stands for the package index."""

    files: dict[str, str]
    tool: str  # what `init` has to choose
    prepare: str = "true"  # what the user has run before their commit
    add: str = ""  # how the agent adds a dependency


PYTHON = {
    "src/shop/__init__.py": "def add(a, b):\n    return a + b\n",
    "tests/test_shop.py": "import shop\n\n\ndef test_add():\n    assert shop.add(2, 1) == 3\n",
    ".gitignore": ".venv\n__pycache__\n*.egg-info\n",
}
PYPROJECT = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
POETRY = """
[tool.poetry.group.dev.dependencies]
pytest = "*"
[[tool.poetry.source]]
name = "ours"
url = "{index}/simple"
"""
NODE = {
    "shop.js": "exports.add = (a, b) => a + b\n",
    "shop.test.js": "require('tiny'); require('node:assert').equal(require('./shop').add(2, 1), 3)\n",
    "package.json": '{"name": "shop", "scripts": {"test": "node --test"}, "dependencies": {"tiny": "1"}}\n',
    ".gitignore": "node_modules\n",
}
CARGO = {
    "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a + b }\n",
    "tests/add.rs": "#[test]\nfn adds() { assert_eq!(shop::add(2, 1), 3); }\n",
    "Cargo.toml": '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
    ".gitignore": "target\n",
}
GO = {
    "shop.go": "package shop\n\nfunc Add(a, b int) int { return a + b }\n",
    "shop_test.go": 'package shop\n\nimport "testing"\n\n'
    "func TestAdd(t *testing.T) {\n\tif Add(2, 1) != 3 {\n\t\tt.Fail()\n\t}\n}\n",
    "go.mod": "module shop\n\ngo 1.22\n",
}
GRADLE = {
    "src/main/java/Shop.java": "class Shop { static int add(int a, int b) { return a + b; } }\n",
    "src/test/java/ShopTest.java": "public class ShopTest {\n"
    "  @org.junit.Test public void adds() { org.junit.Assert.assertEquals(3, Shop.add(2, 1)); }\n}\n",
    "build.gradle": "plugins { id 'java' }\n"
    f"dependencies {{ testImplementation files('{JUNIT}', '{JUNIT.with_name('hamcrest.jar')}') }}\n",
    "settings.gradle": "rootProject.name = 'shop'\n",
    "gradle.properties": "org.gradle.jvmargs=-Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC\n",
    "gradlew": '#!/bin/sh\nexec gradle "$@"\n',  # The real one would first download Gradle.
    ".gitignore": "build\n.gradle\n",
}
CASES = {
    "pip": Toolchain(PYTHON | {"pyproject.toml": PYPROJECT}, "pip", add=".venv/bin/pip install wheel"),
    "uv": Toolchain(
        PYTHON | {"pyproject.toml": PYPROJECT + '[dependency-groups]\ndev = ["pytest"]\n'},
        *("uv", "uv lock", "uv add wheel"),
    ),
    "poetry": Toolchain(
        PYTHON | {"pyproject.toml": PYPROJECT + POETRY}, "poetry", "poetry lock", "poetry add wheel"
    ),
    "npm": Toolchain(NODE, "npm", "npm install --package-lock-only", "npm install other"),
    "pnpm": Toolchain(NODE, "pnpm", "pnpm install --lockfile-only", "pnpm add other"),
    "cargo": Toolchain(CARGO, "cargo", "cargo generate-lockfile"),
    "go": Toolchain(GO, "go"),
    "gradle": Toolchain(GRADLE, "./gradlew", "chmod +x gradlew"),
}


@pytest.fixture
def index(home, monkeypatch):
    """Puts the toolchains on PATH, and points them at a package index of our own."""
    if not (TOOLCHAINS / "installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test-slow`, with micromamba")
    (programs := home / "bin").mkdir()
    for name in ("uv", "poetry"):  # Their own Python stays off PATH.
        (programs / name).symlink_to(TOOLCHAINS / "python/bin" / name)
    folders = (programs, TOOLCHAINS / "bin", TOOLCHAINS / "node/node_modules/.bin")
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    with PackageIndex(TOOLCHAINS / "wheels") as server:
        for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(name, f"{server.url}/simple")
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        (home / ".npmrc").write_text(f"registry={server.url}/\naudit=false\nupdate-notifier=false\n")
        yield server
        server.shutdown()


def init(project):
    shutil.rmtree(project.team.folder)
    said = project.run("init").stderr
    project.settings = json.loads(project.team.settings_file.read_text())
    return said


@pytest.mark.parametrize("name", CASES)
def test_a_breaking_change_is_refused_and_the_right_one_lands(project, claude, index, name):
    case = CASES[name]
    source = next(iter(case.files))
    project.write({path: text.replace("{index}", index.url) for path, text in case.files.items()})
    shell(f"{case.prepare} && git add -A . ':!.team' && git commit -qm Shop", project.root)
    said, base = init(project), project.git("rev-parse", "HEAD")
    assert project.settings.get("permissions") == "sandboxed", said
    assert case.tool in f"{project.settings.get('setup')} {project.settings['check']}"
    seen = {}

    def change(old, new, first="true"):
        edit = f"sed -i 's/{old}/{new}/' {source}"
        command = f"{first} && {edit} && {{ {project.settings['check']}; }} && echo RESULT=$?"
        return tool("Bash", command=command, timeout=300_000)

    def note(key, reply):
        def step(turn):
            seen[key] = turn.news, project.git("rev-parse", "HEAD"), len(index.asked)
            return reply

        return step

    claude.scripts["implementer"] = [
        note("start", change("a + b", "a - b")),
        note("broken", report()),
        "Done.",
        note("refused", change("a - b", "b + a", case.add or "true")),
        note("mended", "Mended."),
    ]
    project.patience = 270  # On a busy machine, each start of Gradle takes a minute.
    project.run("start", "--detach", "--no-dashboard")
    project.until(lambda: read_tried_parts(project.team).key)  # the trial of the base fetches packages
    project.wait(task := project.task("", "--no-verify"))  # a Verifier's `setup` would fetch packages too

    assert FAILED_TEST.search(seen["broken"][0]), seen["broken"][0]
    assert seen["broken"][2] == seen["start"][2], "the agent's tests fetched what `setup` had fetched"
    assert FAILED_TEST.search((project.team.output(task) / "check-1.log").read_text())
    assert FAILED_TEST.search(seen["refused"][0])
    assert seen["refused"][1] == base
    assert "RESULT=0" in seen["mended"][0]
    assert project.landed() == [task]
    assert "b + a" in (project.root / source).read_text()
    assert set(project.git("diff", "--name-only", base).split()) <= set(
        project.git("ls-tree", "-r", "--name-only", base).split()
    )


@pytest.mark.parametrize("flag", ["--watchAll", "--watch"])
def test_jest_ends_although_the_projects_script_watches(project, index, flag):
    manifest = {"name": "shop", "scripts": {"test": f"jest {flag}"}}
    project.commit({"package.json": json.dumps(manifest), "shop.test.js": "test('it runs', () => {})\n"})
    init(project)
    project.configure(check_timeout=60)
    result = Worktrees(project).start().check(project.settings["check"])
    assert result.ok
    assert "1 passed" in result.commands[-1].output


@pytest.mark.parametrize("folder", ["worktrees", "work trees"])
def test_maven_reads_the_users_repository_and_writes_its_own(project, index, home, folder):
    """Its plugins are not to be had here, so it only resolves a parent."""
    parent = "<groupId>shop</groupId><artifactId>parent</artifactId><version>1</version>"
    pom = "<project><modelVersion>4.0.0</modelVersion>{}</project>".format
    project.write(
        {home / ".m2/repository/shop/parent/1/parent-1.pom": pom(f"{parent}<packaging>pom</packaging>")}
    )
    project.commit({"pom.xml": pom(f"<parent>{parent}</parent><artifactId>shop</artifactId>")})
    project.configure(permissions="sandboxed", worktrees_dir=str(home / folder))
    result = (
        Worktrees(project).start().check("mvn -B -o -X validate >log; code=$?; grep local log; exit $code")
    )
    assert result.ok, result.commands[-1].output
    assert f"Using local repository at {home / folder}/" in result.commands[-1].output


def test_claude_codes_commands_import_the_tasks_code(project, claude, index, home, monkeypatch):
    """The user has an editable install, made by setuptools, and `pytest` as the check."""
    manifest = '[project]\nname = "shop"\nversion = "1"\n[tool.setuptools.package-dir]\nshop = "src/shop"\n'
    project.commit(PYTHON | {"pyproject.toml": manifest})
    shell(f"'{sys.executable}' -m venv ~/env && ~/env/bin/pip install -e . pytest", project.root)
    monkeypatch.setenv("PATH", str(home / "env/bin"), prepend=os.pathsep)
    claude.scripts["implementer"] = [bash("sed -i 's/a + b/a - b/' src/shop/*.py; pytest"), report(), "Done."]
    project.start(permissions="sandboxed", check="pytest", max_attempts=1).task()
    assert "test_add" in project.attention("aborted")["reason"]
    assert "1 failed" in claude.heard("implementer")[1].news
    assert "1 passed" in shell("pytest", project.root)
