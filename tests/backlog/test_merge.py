"""Importing again, and importing all or nothing."""

import json
import subprocess
import sys

import pytest

from cmux_team.actions.backlog import import_backlog
from cmux_team.actions.tasks import update_tasks
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON, Caller, CallerKind
from cmux_team.model.task import Status
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_sync import edit_tasks, read_tasks

PHASES = "## Phase 1: Setup\n- [ ] T001 Make it\n## Phase 2: Core\n- [ ] T002 Build it\n"


def actions(result):
    return [f"{action} {entry.id}" for entry, action in result.tasks]


def move(project, task_id, *statuses):
    with edit_tasks(project.team) as store:
        for status in statuses:
            store.move(store[task_id], status)


def body(project, task_id):
    return read_task_file(project.team, read_tasks(project.team)[task_id].file).body


def test_a_changed_file_adds_updates_and_closes_and_leaves_started_tasks_alone(project, load):
    load({"TODO.md": "- [ ] Running\n- [ ] Write the manual\n- [ ] Ticked\n- [ ] Removed\n- [ ] Deleted\n"})
    move(project, "001", Status.READY, Status.ASSIGNED)
    move(project, "005", Status.DELETED)
    text = "- [ ] New\n## Urgent\n- [ ] Write the user manual\n- [ ] Running\n  - more\n"
    result = load({"TODO.md": text + "- [x] Ticked\n- [ ] Deleted"})
    assert actions(result) == ["created 006", "updated 002", "unchanged 001", "closed 003", "unchanged 005"]
    task = read_tasks(project.team)["002"].task
    assert (task.title, task.priority) == ("Write the user manual", "high")
    assert "more" not in body(project, "001")
    assert "task 001, which is assigned" in result.warnings[0]
    assert "Task 004 is no longer in its source" in result.warnings[1]


def test_phases_are_known_again_when_renumbered_or_renamed(project, load):
    load({"tasks.md": PHASES})
    move(project, "001", Status.READY, Status.ASSIGNED, Status.CLOSED)
    inserted = PHASES.replace("## Phase 2", "## Phase 2: Data\n- [ ] T003 Store it\n## Phase 3")
    result = load({"tasks.md": inserted.replace("Setup", "Groundwork")})
    assert actions(result) == ["unchanged 001", "created 003", "updated 002"]
    assert [entry.task.depends_on for entry, _ in result.tasks] == [(), ("001",), ("003",)]


def test_a_new_item_that_resembles_a_finished_one_is_new_work(project, load):
    load({"TODO.md": "- [ ] Add tests for the parser\n- [ ] Fix the crash in issue 1200\n"})
    move(project, "001", Status.CLOSED)
    result = load({"TODO.md": "- [ ] Add tests for the lexer\n- [ ] Fix the crash in issue 1201\n"})
    assert actions(result) == ["created 003", "created 004"]


@pytest.mark.parametrize("statuses", [[Status.CLOSED], [Status.READY], [Status.READY, Status.ASSIGNED]])
@pytest.mark.parametrize(
    ("name", "template", "old", "new"),
    [
        ("a.md", "- [ ] {} two-factor authentication for every member of staff", "Enable", "Disable"),
        (
            "a.md",
            "- [ ] Index the {} table\n  - Write a migration\n  - Test it\n  - Time it",
            "orders",
            "users",
        ),
        ("a.md", "- [ ] Highlight {}", "C++", "C#"),
        ("a.md", "- [ ] " + "Very long. " * 15 + "{}", "Left", "Right"),
        ("a.md", "## {}\n- [ ] Add tests", "API", "Command line"),
        ("a.md", "## Task 1: {}\n- [ ] Step 1: Test it\n- [ ] Step 2: Build it", "Import", "Export"),
        ("a.csv", "title,description\n{},See the design.", "Import", "Export"),
    ],
)
def test_a_near_match_stands_only_for_a_draft(project, load, statuses, name, template, old, new):
    load({name: template.format(old)})
    move(project, "001", *statuses)
    assert actions(load({name: template.format(new)})) == ["created 002"]
    assert actions(load({name: template.format(new)})) == ["unchanged 002"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- [ ] Update the tools\n", "- [ ] Update the tools\n- [x] Update the tools\n"),
        ("- [ ] Translate\n  - [ ] German\n", "- [ ] Translate\n  - [x] German\n  - [ ] French\n"),
        (
            "## Task 1: Setup\nAdd a queue.\n## Task 2: ✅\n",
            "## Task 1: Setup\nAdd a cache.\n## Task 2: ✅\n",
        ),
    ],
)
def test_new_work_under_the_words_of_a_finished_task_is_a_new_task(project, load, before, after):
    load({"a.md": before})
    move(project, "001", Status.CLOSED)
    assert actions(load({"a.md": after})) == ["created 002"]
    assert actions(load({"a.md": after})) == ["unchanged 002"]


def test_a_task_is_known_by_its_text_when_its_key_was_made_in_another_way(project, load):
    project.write(
        {".team/tasks/001-c.md": "---\ntitle: Read C++\nsource: a.md#/read-c\n---\n- [ ] Read C++\n"}
    )
    move(project, "001", Status.CLOSED)
    assert actions(load({"a.md": "- [ ] Read C++\n"})) == ["unchanged 001"]


def test_a_file_is_read_again_at_the_level_that_it_was_imported_at(load):
    files = {"a.md": "## Search\n- [ ] Index\n- [ ] Rank\n"}
    load(files, format_name="h2")
    assert actions(load(files)) == ["unchanged 001"]


def test_a_persons_edits_to_a_draft_are_kept(project, load):
    load({"a.csv": "id,title,priority,description\n1,One,low,Old\n"})
    update_tasks(project.team, PERSON, ["001"], priority="high", title="Mine", model="big")
    result = load({"a.csv": "id,title,priority,description\n1,Theirs,low,New\n"})
    task = read_tasks(project.team)["001"].task
    assert (task.title, task.priority, task.model) == ("Mine", "high", "big")
    assert body(project, "001").startswith("New")
    assert "The title of task 001 was changed both here and in its source" in result.warnings[0]


def test_a_moved_or_piped_file_makes_no_duplicates_but_another_feature_is_new(project, load):
    load({"a/tasks.md": PHASES})
    (project.root / "a/tasks.md").unlink()
    assert actions(load({"other/tasks.md": PHASES.replace(" it", " more")})) == ["created 003", "created 004"]
    assert actions(load({"b/tasks.md": PHASES})) == ["updated 001", "updated 002"]
    assert [entry.id for entry, _ in load({}, text=PHASES).tasks] == ["001", "002"]


def test_a_trackers_items_are_known_under_any_file_name(load):
    export = "Summary,Issue key\nOne,A-1\n"
    assert actions(load({"Jira.csv": export, "copy.csv": export})) == ["created 001"]
    assert actions(load({"Jira (1).csv": export + "Two,A-2\n"})) == ["updated 001", "created 002"]


@pytest.mark.parametrize(("branch", "title"), [("next", "Update the docs"), ("first", "Add search")])
def test_a_ralph_story_id_comes_back_as_new_work(project, load, branch, title):
    def prd(branch, title):
        return {
            "prd.json": json.dumps({"branchName": branch, "userStories": [{"id": "US-1", "title": title}]})
        }

    load(prd("first", "Update the docs"))
    move(project, "001", Status.CLOSED)
    assert actions(load(prd(branch, title))) == ["created 002"]


def test_items_with_the_same_words_are_separate_tasks(load):
    files = {"TODO.md": "## API\n- [ ] Tests\n- [ ] Tests\n## CLI\n- [ ] Tests\n"}
    load(files)
    assert actions(load(files)) == ["unchanged 001", "unchanged 002", "unchanged 003"]


def test_nothing_waits_for_a_deleted_task(project, load):
    files = {"tasks.md": PHASES + "## Phase 3: End\n- [ ] T003 End it\n"}
    load(files)
    move(project, "002", Status.DELETED)
    assert load(files).tasks[2].entry.task.depends_on == ("001",)


def test_a_cycle_with_a_task_that_is_left_alone_is_refused(project, load):
    load({"a.csv": "id,title,depends on\n1,A,\n2,B,1\n"})
    move(project, "002", Status.READY)
    with pytest.raises(TeamError, match="cycle: 001 -> 002 -> 001"):
        load({"a.csv": "id,title,depends on\n1,A,2\n2,B,\n"})
    assert read_task_file(project.team, "001-a.md").task.depends_on == ()


def test_ready_starts_earlier_drafts_too_but_not_what_needs_a_deferred_item(load):
    files = {"a.csv": "id,title,status,depends on\n1,A,deferred,\n2,B,,1\n3,C,,9\n"}
    load(files)
    result = load(files, ready=True)
    assert [entry.status for entry, _ in result.tasks] == ["draft", "ready"]
    assert "'C' depends on 9, which is not in the backlog" in result.warnings[1]


def test_only_a_person_makes_an_imported_accept_command_ready(load):
    files = {"notes/a.md": "---\nid: 1\naccept: make test\n---\n# A\n"}
    with pytest.raises(TeamError, match="may not"):
        load(files, Caller(CallerKind.LEAD, "009-conductor", "009"))
    assert load(files, Caller(CallerKind.MASTER, "master"), ready=True).tasks[0].entry.status == "draft"
    entry = load(files, ready=True).tasks[0].entry
    assert (entry.status, entry.task.accept) == ("ready", "make test")


def test_a_spec_that_git_does_not_have_is_given_by_its_full_path(project, load):
    project.commit({"f/spec.md": "Why\n"})
    project.write({"f/plan.md": "How\n"})
    load({"f/tasks.md": PHASES})
    assert f"`f/spec.md`, `{project.root}/f/plan.md`" in body(project, "001")


def test_a_backlog_in_tasks_is_named_until_it_is_imported(project):
    project.write({".team/tasks/TODO.md": "- [ ] One\n- [ ] Two\n", ".team/tasks/later/a.txt": "Three\n"})
    assert len(read_tasks(project.team).describe_problems()) == 2
    import_backlog(project.team, PERSON, [project.team.tasks / "TODO.md", project.team.tasks / "later"])
    store = read_tasks(project.team)
    assert (len(store.entries), store.describe_problems()) == (3, [])
    with pytest.raises(TeamError, match="tasks already"):
        import_backlog(project.team, PERSON, [project.team.tasks])


def test_too_many_items_are_refused(load, monkeypatch):
    monkeypatch.setattr("cmux_team.store.task_store.MAX_OPEN_TASKS", 1)
    with pytest.raises(TeamError, match="That is 2 new tasks"):
        load({"tasks.md": PHASES})


# Imports, and is killed before the history's transaction, or at one of the renames that write the files.
KILLED = """
import itertools, os, sys
from pathlib import Path
from cmux_team.actions.backlog import import_backlog
from cmux_team.model.permissions import PERSON
from cmux_team.store.team import Team

def watch(event, args, steps=itertools.count()):
    is_old_file_removed = event == "os.remove" and str(args[0]).endswith("003-c.md")
    if (is_old_file_removed or event == "os.rename") and next(steps) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)

sys.addaudithook(watch)
import_backlog(Team(Path.cwd()), PERSON, [Path("a.csv")])
"""


@pytest.mark.parametrize(("step", "titles"), [(0, ["Old"]), (1, ["A", "B", "C"]), (3, ["A", "B", "C"])])
def test_a_killed_import_is_whole_or_nothing(project, load, step, titles):
    load({"a.csv": "id,title\n1,Old\n"})
    project.write({"a.csv": "id,title\n1,A\n2,B\n3,C\n"})
    assert subprocess.run([sys.executable, "-B", "-c", KILLED, str(step)], cwd=project.root).returncode == -9
    store = read_tasks(project.team)
    assert [read_task_file(project.team, entry.file).task.title for entry in store.listed()] == titles
    assert len(list(project.team.tasks.glob("*.md"))) == len(titles)
