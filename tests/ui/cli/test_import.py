import json
from contextlib import chdir

from click.testing import CliRunner

from cmux_team.ui.cli.import_backlog import import_

# A scripted agent runs the lines that begin with `$ `. Each phase needs the work of the one before.
SPEC_KIT = """# Tasks: Greeting

## Phase 1: Setup
- [x] T001 Already done

## Phase 2: Foundation
- [ ] T002 Start `greeting.txt`

$ echo one > greeting.txt

## Phase 3: User Story 1 (Priority: P3)
- [ ] T003 Go on

$ grep one greeting.txt && echo two >> greeting.txt

## Phase 4: User Story 2 (Priority: P1)
- [ ] T004 Finish

$ grep two greeting.txt && echo three >> greeting.txt
"""


def run_import(project, *args, stdin=None):
    with chdir(project.root):
        return CliRunner().invoke(import_, args, input=stdin, catch_exceptions=False)


def test_a_spec_kit_file_lands_phase_by_phase(project):
    project.commit({"specs/001-greeting/tasks.md": SPEC_KIT})
    assert "The team is not running" in run_import(project, "specs", "--ready").stderr
    project.start(max_conductors=3)
    project.wait()
    assert project.landed() == ["001", "002", "003"]
    assert project.git("show", "HEAD:greeting.txt") == "one\ntwo\nthree"
    assert run_import(project, "specs").stdout.endswith("0 created, 3 unchanged, 1 left out.\n")


def test_a_dry_run_draws_the_graph_and_makes_nothing(project):
    assert run_import(project, "-", "--dry-run", "--ready", stdin=SPEC_KIT).stdout.splitlines() == [
        "Left out (finished): Phase 1: Setup",
        "○ 001 Phase 2: Foundation",
        "● 002 Phase 3: User Story 1 (Priority: P3)  (after 001)",
        "● 003 Phase 4: User Story 2 (Priority: P1)  (after 002)",
        "Read as speckit: 3 created, 1 left out.",
        "This was a dry run, so nothing was changed.",
    ]
    assert not project.team.tasks.exists()


def test_json_is_alone_on_stdout_and_the_hint_names_the_drafts(project):
    done = run_import(project, "-", "--json", stdin="\ufeff- [ ] One\r\n- [ ] Two\r\n- [x] Three\r\n")
    printed = json.loads(done.stdout)
    assert [(task["id"], task["action"], task["title"]) for task in printed["tasks"]] == [
        ("001", "created", "One"),
        ("002", "created", "Two"),
    ]
    assert printed["left_out"] == [{"title": "Three", "source": "stdin#/three", "reason": "finished"}]
    assert "`cmux-team update-task 1-2 --ready`" in done.stderr
