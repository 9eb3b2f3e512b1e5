"""What a task's processes inherit from the user, and what they can write."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cmux_team.model.attention import slow_check_items
from cmux_team.model.job import CommandProgress
from cmux_team.system import bubblewrap
from tests.support.worktrees import Worktrees, shell, write_hook

# A build backend that needs no package. Its editable install is a path file, as most backends make.
BACKEND = """
import os, zipfile

def build_editable(folder, *args, **options):
    files = {
        "shop.pth": os.path.abspath("src"),
        "shop-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n",
        "shop-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "shop-1.dist-info/RECORD": "shop.pth,,\\n",
    }
    with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "shop-1-py3-none-any.whl"
"""
SHOP = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "src/shop.py": "OWNER = 'user'\n",
    ".gitignore": "__pycache__\n",
}
FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(name, *args):
        return importlib.util.spec_from_file_location(name, {path!r}) if name == "shop" else None

sys.meta_path.append(Finder)
"""
WHOSE = "import shop; print(shop.OWNER)"
EDIT = """echo "OWNER = 'task'" > src/shop.py"""


@pytest.fixture
def worktrees(project):
    return Worktrees(project)


@pytest.fixture
def sandboxed(project):
    if reason := bubblewrap.fault():
        pytest.skip(reason)
    project.configure(permissions="sandboxed")


@pytest.fixture
def users_packages(project, home, monkeypatch):
    """The package folder of an active virtual environment outside the checkout, which has one script."""
    venv = home / "my envs/shop"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (venv / "bin/whose").write_text(
        f"#!/bin/sh\n'''exec' \"{venv}/bin/python\" \"$0\" \"$@\"\n' '''\n{WHOSE}\n"
    )
    (venv / "bin/whose").chmod(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    project.commit(SHOP)
    return next(venv.glob("lib/*/site-packages"))


def output(result):
    assert result.ok, result.commands[-1].output
    return result.commands[-1].output.strip()


@pytest.mark.parametrize("form", ["path file", "import hook", "link"])
def test_the_users_editable_install_leads_to_the_tasks_code(project, worktrees, users_packages, form):
    source = project.root / "src/shop.py"
    if form == "link":
        (users_packages / "shop.py").symlink_to(source)
    else:
        (users_packages / "_shop_finder.py").write_text(FINDER.format(path=str(source)))
        line = source.parent if form == "path file" else "import _shop_finder"
        (users_packages / "shop.pth").write_text(f"{line}\n")
    task = worktrees.start(EDIT)
    assert task.sh("whose") == "task"
    assert output(task.check(f"whose && python -c '{WHOSE}'")).split() == ["task", "task"]
    assert shell("whose", project.root) == "user"


def test_what_the_user_installs_later_is_seen(project, worktrees, users_packages):
    task = worktrees.start(EDIT)
    assert not task.check("whose").ok
    (users_packages / "shop.pth").write_text(f"{project.root}/src\n")
    assert output(task.check("whose")) == "task"


@pytest.mark.slow
@pytest.mark.parametrize("has_pip", [True, False])
def test_pip_install_as_setup_leaves_the_users_environment_alone(project, worktrees, users_packages, has_pip):
    if has_pip:
        shell("python -m ensurepip --default-pip && pip install --no-index -e .", project.root)
    else:  # The pip on PATH is another Python's.
        shell(f"'{sys.executable}' -m venv other", project.scratch)
        os.environ["PATH"] = os.environ["PATH"].replace(os.pathsep, f":{project.scratch}/other/bin:", 1)
    look = "find . -type f ! -name '*.pyc' -exec cksum {} +"
    before = [shell(look, folder) for folder in (users_packages, project.scratch)]
    project.configure(setup="pip install --no-index -e .")
    task = worktrees.start(EDIT)
    assert not task.setup.failure, task.setup.output
    assert output(task.check("whose")) == "task"
    assert [shell(look, folder) for folder in (users_packages, project.scratch)] == before


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("{root}/app.db", "{own}/app.db"),
        ("{root}", "{own}"),
        ("sqlite:///{root}/app.db?mode=rw", "sqlite:///{own}/app.db?mode=rw"),
        ("-I{root}/include -L/usr/lib", "-I{own}/include -L/usr/lib"),
        ("/etc/app:{root}/config", "/etc/app:{own}/config"),
        ("{home}/to-root/app.db", "{own}/app.db"),
        ("{home}/to-parent/{root.name}/app.db", "{own}/app.db"),
        ("{root}.scratch/app.db", "{root}.scratch/app.db"),
        ("https://example.test{root}", "https://example.test{root}"),
    ],
)
def test_no_variable_leads_into_the_users_checkout(make_project, home, monkeypatch, value, expected):
    root = (project := make_project("my app")).root
    (home / "to-root").symlink_to(root)
    (home / "to-parent").symlink_to(root.parent)
    monkeypatch.setenv("DATABASE_PATH", value.format(root=root, home=home))
    task = Worktrees(project).start()
    assert task.sh("printenv DATABASE_PATH") == expected.format(root=root, own=task.path)


def test_setup_the_check_and_hooks_leave_the_users_database_alone(project, worktrees, monkeypatch):
    project.commit({".gitignore": "app.db\n"})
    project.write({"app.db": "mine"})
    monkeypatch.setenv("DATABASE_PATH", str(project.root / "app.db"))
    project.configure(setup=(overwrite := 'echo test >> "$DATABASE_PATH"'))
    write_hook(project, "pre-commit", overwrite)
    task = worktrees.start("touch work")
    assert output(task.check(f"{overwrite} && cat app.db")).split() == ["test", "test"]
    assert (task.path / "app.db").read_text().split() == ["test", "test"]
    assert (project.root / "app.db").read_text() == "mine"


@pytest.mark.parametrize("source", ["variable", "settings"])
def test_two_checkouts_share_no_build_output(project, worktrees, home, monkeypatch, source):
    if source == "variable":
        monkeypatch.setenv("CARGO_TARGET_DIR", str(home / "target"))
    else:
        project.write({home / ".cargo/config.toml": f'[build]\ntarget-dir = "{home}/target"\n'})
    task = worktrees.start('mkdir "$CARGO_TARGET_DIR" && touch "$CARGO_TARGET_DIR/built" work')
    assert task.check('test ! -e "${CARGO_TARGET_DIR:?}/built"').ok
    assert task.land() == ["work"]
    assert not (home / "target").exists()


def test_setup_and_the_check_run_as_a_ci_service_runs_them(project, worktrees, monkeypatch):
    monkeypatch.setenv("CI", "false")
    probe = 'test "$CI" = true && ! test -t 0 && ! test -t 1 && ! (: </dev/tty) 2>/dev/null && ! read line'
    project.configure(setup=probe)
    task = worktrees.start('test "$CI" = false')
    assert not task.setup.failure
    assert task.check(probe).ok


def test_a_first_check_that_has_gone_silent_shows_within_minutes():
    def shown(now, usual=None):
        command = CommandProgress("check", "check-1.log", 0, "Watch Usage", 1000, usual)
        return [item.reason for item in slow_check_items({"001": command}, now)]

    assert shown(1100) == shown(1200, usual=900) == []
    assert "has printed nothing" in shown(1200)[0]


@pytest.mark.usefixtures("sandboxed")
def test_sandboxed_commands_cannot_write_the_checkout_home_or_git_folder(project, worktrees, home):
    root = project.root
    paths = [home / ".gitconfig", root / "README.md", root / ".git/refs/heads/main", root / ".git/config"]
    paths += [project.team.settings_file]
    new = [home / "new", root / "new", root / ".git/hooks/post-merge", project.team.run / "new"]
    writes = "; ".join(f"(echo '# harm' >> '{path}')" for path in (*paths, *new))
    project.configure(setup=(harm := f"{writes}; git branch team/harm; touch made $(mktemp)"))
    before = [path.read_text() for path in paths]
    task = worktrees.start("test -e made && touch work")
    assert "Read-only file system" in output(task.check(harm))
    assert [path.read_text() for path in paths] == before
    assert not any(map(Path.exists, new))
    assert project.branches() == ["team/001"]
    assert "git_change_undone" not in project.log()


@pytest.mark.usefixtures("sandboxed")
def test_they_keep_their_network_and_sockets_and_can_write_what_the_user_names(project, worktrees, home):
    (home / "models").mkdir()
    project.configure(writable=["~/models"])
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("database")  # in the home
        local.listen()
        connect = f"create_connection({server.getsockname()}); socket(AF_UNIX).connect('{home}/database')"
        assert not output(
            worktrees.start().check(f'python -c "from socket import *; {connect}"; : >~/models/a')
        )


@pytest.mark.usefixtures("sandboxed")
@pytest.mark.slow(forked=True)
def test_a_sandboxed_setup_can_check_out_submodules(project, make_project, worktrees):
    git = ("-c", "protocol.file.allow=always")
    project.git(*git, "submodule", "add", "-q", make_project("library").root, "library")
    project.git("commit", "-qm", "Add a library")
    project.git("submodule", "deinit", "-q", "--all")
    project.configure(setup=f"git {' '.join(git)} submodule update --init")
    assert output(worktrees.start("touch work").check("cat library/README.md")) == "A project"


@pytest.mark.usefixtures("sandboxed")
def test_the_agent_has_the_caches_that_setup_filled_and_cannot_change_the_checks(project, worktrees, home):
    project.write({home / ".gradle/gradle.properties": "mine\n"})
    caches = '"$npm_config_cache" "$POETRY_VIRTUALENVS_PATH" "$GRADLE_USER_HOME"'
    each = f'for cache in {caches}; do mkdir -p "$cache"; {{}}; done'.format
    project.configure(setup=each('echo setup >> "$cache/log"'))
    task = worktrees.start(each('grep setup "$cache/log"; echo agent >> "$cache/log"'))
    assert task.sh('cat "$GRADLE_USER_HOME/gradle.properties"') == "mine"
    assert output(task.check(each('cat "$cache/log"'))).split() == ["setup"] * 3

    own, shared = (
        Path(task.environment.variables[name]) for name in ("GRADLE_USER_HOME", "npm_config_cache")
    )
    assert not own.is_relative_to(project.root)
    task.remove()
    assert (own.exists(), shared.exists()) == (False, True)


@pytest.mark.usefixtures("sandboxed")
def test_with_agents_in_pods_a_hook_still_runs_in_the_sandbox(project, worktrees):
    project.configure(sandbox=True, executor={"kind": "kubernetes", "image": "any", "agents": True})
    write_hook(project, "pre-commit", f"touch {project.root}/escaped; touch hooked; git add hooked")
    assert worktrees.start("touch work").commit().files == ("hooked", "work")
    assert not (project.root / "escaped").exists()
