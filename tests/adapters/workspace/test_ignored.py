"""A file that an agent wrote and git ignores: the lead hears of it, and its only copy is never deleted."""

import re
from pathlib import Path

import anyio
import pytest

from tests.support.worktrees import Worktrees

WRITES = "mkdir -p web/lib; echo 'the cart' > web/lib/cart.js"
IMPORTS = "echo 'import \"./lib/cart.js\"' > web/app.js"


def kept_folder(project, task):
    return Path(re.search(r"are kept in (.*)\.", project.state(task)["journal"])[1])


def kept_files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_the_lead_is_told_at_no_cost_and_adds_the_file(project):
    project.commit({".gitignore": "lib/\n"})
    project.start(max_attempts=1)
    project.wait(project.task(f"{WRITES}; {IMPORTS}; ! heard web/lib/cart.js || git add -f web/lib"))
    assert project.git("show", "HEAD:web/lib/cart.js") == "the cart"


def test_an_import_does_not_land_without_its_file_which_outlives_an_abort(project):
    project.commit({".gitignore": "lib/\n"})
    task = project.start().task(f"{WRITES}; {IMPORTS}")
    assert "web/lib/cart.js" in project.attention("approval")["reason"]
    project.run("abort-task", task)
    project.wait(task, code=None)
    project.run("gc")
    folder = kept_folder(project, task)
    assert (project.landed(), (folder / "web/lib/cart.js").read_text()) == ([], "the cart\n")


def test_work_that_does_not_need_the_file_lands_and_the_file_is_kept(project):
    project.commit({".gitignore": "lib/\n"})
    task = project.start().task(f"{WRITES}; echo other > work")
    project.wait(task)
    folder = kept_folder(project, task)
    assert (project.landed(), kept_files(folder)) == ([task], ["web/lib/cart.js"])


@pytest.mark.parametrize(
    ("path", "is_told", "is_kept"),
    [
        ("src/build/steps.js", True, True),
        ("build/release.sh", False, True),
        ("lib/notes.txt", False, True),
        ("generated/by-hand.js", False, True),
        (".env", False, True),
        ("lib/cart.pyc", False, False),
        ("node_modules/a/index.js", False, False),
    ],
)
def test_what_counts_as_the_agents_work(project, path, is_told, is_kept):
    project.commit({".gitignore": "lib/\nbuild/\ngenerated/\nnode_modules/\n.env*\n", "src/main.js": ""})
    project.write({".env": "A=1\n", ".env.test": "A=2\n"})
    project.configure(copy=[".env*"], setup="mkdir -p generated; touch generated/by-setup.js")
    task = Worktrees(project).start(f"mkdir -p $(dirname {path}); echo written >> {path}; touch package.json")
    task.commit()
    assert anyio.run(task.workspace.set_up), "a second `setup` does not make the file its own"
    anyio.run(task.workspace.ignored_files)
    assert task.commit().ignored_sources == (path,) * is_told
    folder, _ = anyio.run(task.workspace.keep_uncommitted)
    assert (kept_files(folder) if folder else []) == [path] * is_kept
