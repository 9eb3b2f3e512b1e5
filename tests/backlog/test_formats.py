"""Each format gives the tasks that a careful reader would make."""

import json
import shutil
from pathlib import Path

import pytest

from cmux_team.actions.backlog import import_backlog
from cmux_team.backlog.item import files_in
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_sync import read_tasks

SAMPLES = Path(__file__).with_name("samples")

# Each task as `title | priority | the tasks that it waits for`, and then the titles that are left out.
EXPECTED = {
    "speckit": (
        ["Phase 2: User Story 1 - Sign in (Priority: P1) | high |", "Phase N: Polish | medium | 001"],
        ["Phase 1: Setup", "Phase 3: User Story 2 - Remember me (P2)"],
    ),
    "kiro": (
        ["Build the cart | medium |", "Take payment | medium | 001", "Add animations (optional) | low | 002"],
        ["Set up"],
    ),
    "openspec": (["add-search: Index | medium |", "add-search: Testing | medium | 001"], []),
    "taskmaster": (
        ["Models | high |", "Routes | low | 001", "Pages | medium | 002", "Export | medium |"],
        ["Scaffold", "Themes"],
    ),
    "beads": (
        ["Index | high | 004", "Rank | low | 001 004", "Announce | medium | 001 002", "Schema | medium |"],
        ["Search", "Mistake"],
    ),
    "backlogmd": (["Parse the input | high | 002", "Read files | medium |"], ["Old"]),
    "ralph": (["Show tags | medium |", "Filter by tag | medium | 001"], ["Store tags"]),
    "checklist": (
        ["Fix the crash on start | high |", "日本語に訳す | low |"],
        ["Add a licence", "...", "~~Rewrite it~~"],
    ),
    "headings": (["Add a flag | high |", "Speed it up | medium |"], ["Add a test", "Release"]),
    "folder": (["Serve it | high | 002", "Make the tables | medium |"], []),
    "jira": (
        ["Build it | high |", "Review it | medium |", "Ship it | low | 001 002"],
        ["The site", "Host it"],
    ),
    "linear": (["Login | high |", "Logout | medium |", "Audit | low | 001 002"], ["Old"]),
    "csv": (["Build | high |", "Test | low | 001"], ["Plan, then draw"]),
}


def summary(result):
    tasks = [each.entry.task for each in result.tasks]
    rows = [f"{task.title} | {task.priority} | {' '.join(task.depends_on)}".strip() for task in tasks]
    return rows, [each.title for each in result.left_out]


def import_sample(project, name):
    shutil.copytree(SAMPLES / name, project.root / name, dirs_exist_ok=True)
    return import_backlog(project.team, PERSON, [project.root / name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_its_tasks_once_however_it_was_saved(project, name):
    first = import_sample(project, name)
    assert (first.formats, summary(first)) == ([name], EXPECTED[name])
    for path in filter(Path.is_file, (project.root / name).rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    shutil.rmtree(project.team.run)  # as in a fresh clone, which has only the task files
    again = import_backlog(project.team, PERSON, [project.root / name])
    assert {each.action for each in again.tasks} == {"unchanged"}
    assert [entry.task for entry in read_tasks(project.team).listed()] == [e.task for e, _ in first.tasks]


@pytest.mark.parametrize(
    ("name", "number", "wanted", "unwanted"),
    [
        ("speckit", 0, ["### Tests", "T003", "T099", "specs/001-login/spec.md"], ["T004", "---"]),
        ("kiro", 0, ["2.1 Add items", "_Requirements: 3.1_"], ["Take payment"]),
        ("kiro", 2, ["animations"], ["Not a part"]),
        ("taskmaster", 2, ["- [x] Home", "- [ ] List"], []),
        ("beads", 0, ["a-1, Search", "> Why we search"], []),
        ("backlogmd", 0, ["- [ ] #2 It fails clearly"], ["AC:BEGIN"]),
        ("ralph", 1, ["- [ ] It filters", "Tags for notes"], []),
        ("checklist", 0, ["  - [ ] Fix it", "To do > High Priority"], ["licence"]),
        ("jira", 2, ["Two\nlines", "First\n\nSecond", "WEB-1, The site"], []),
        ("csv", 0, ["- area: backend"], []),
    ],
)
def test_a_body_has_the_whole_item_and_no_other(project, name, number, wanted, unwanted):
    body = read_task_file(project.team, import_sample(project, name).tasks[number].entry.file).body
    assert [text for text in wanted + unwanted if text in body] == wanted


def test_a_phase_has_the_files_of_its_open_boxes_and_a_stray_box_is_named(project):
    result = import_sample(project, "speckit")
    assert result.tasks[0].entry.task.files == ("src/login/form.py", "setup.cfg")
    [warning] = result.warnings
    assert "line 35: 'Every story has a test' is in no phase" in warning


def test_only_paths_count_as_files():
    text = "See https://a.org/b.html, /etc/x.conf, I/O and Node.js. Edit `src/**/*.py`, docs/ and ./a/b.c."
    assert files_in(text) == ("src/**/*.py", "docs/", "a/b.c")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "-[ ] One\n[] Two\n"),
        ("a.md", "    + [ ] One\n\n\n    + [ ] Two\n"),
        ("a.md", "1. [ ] One\n\t- [ ] Child\n2. [ ] Two\n"),
        ("a.md", "- Group\n  - [ ] One\n  - [ ] Two\n- [x](https://a.org) is a link\n"),
        ("a.md", "# Ideas\n- One\n  - detail\n- Two\n## Done\n- Three\n"),
        ("a.md", "One\n---\nText\n\nTwo\n---\n"),
        ("a.md", "##\xa0One\n##\xa0Two\n"),
        ("a.csv", "Summary,Issue key\nOne,A-1\nTwo,A-2\nExported by me,\n"),
        ("a.txt", "One\n\nTwo\n"),
        ("a.csv", "My backlog\n\nTITLE ;Status\nOne;To do\n;\nTwo\n"),
        ("a.tsv", "Name\tDone\nOne\tno\nTwo\t\nThree\tTRUE\n"),
        ("tasks.json", '{"tasks": [{"id": 1, "title": "One"}, {"ID": 2, "Title": "Two"}], "metadata": {}}'),
    ],
)
def test_a_backlog_as_people_type_it_is_read(load, name, text):
    assert [each.entry.task.title for each in load({name: text}).tasks] == ["One", "Two"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,title,priority,depends on\n1.0,A,4.0,\n2.0,B,,1\n"),
        (
            "a.json",
            '[{"id": 1, "title": "A", "priority": 4.0}, {"id": 2, "title": "B", "dependencies": 1.0}]',
        ),
    ],
)
def test_a_whole_number_may_have_a_point(load, name, text):
    assert summary(load({name: text}))[0] == ["A | low |", "B | medium | 001"]


@pytest.mark.parametrize(
    "wrap",
    [
        json.dumps,
        lambda records: json.dumps({"version": 1, "features": records}),
        lambda records: "\n".join(map(json.dumps, records)),
    ],
    ids=["list", "object", "lines"],
)
def test_any_json_list_with_titles_is_a_backlog(project, load, wrap):
    records = [
        {"name": "Export", "description": "As CSV.", "steps": ["Open the menu"], "passes": False},
        {"description": "Print a note", "depends_on": ["Export"]},
        {"name": "Search", "passes": True},
    ]
    result = load({"a.json": wrap(records)})
    assert summary(result) == (["Export | medium |", "Print a note | medium | 001"], ["Search"])
    body = read_task_file(project.team, result.tasks[0].entry.file).body
    assert body.startswith("As CSV.\n\nsteps:\n- Open the menu\n")


def test_beads_records_that_no_agent_should_start_are_left_out(load):
    def link(kind, other):
        return {"dependencies": [{"type": kind, "depends_on_id": other}]}

    issues = {
        "Build": {"defer_until": "2020-01-01T00:00:00Z"},
        "Announce": link("waits-for", "Build"),
        "Roll back": link("conditional-blocks", "Build"),
        "Conventions": {"status": "pinned"},
        "Approval": {"issue_type": "gate"},
        "Release": link("blocks", "Approval"),
        "Clean up": {"defer_until": "2999-01-01"},
    }
    records = [{"_type": "memory", "key": "port"}, *({"id": k, "title": k} | v for k, v in issues.items())]
    result = load({"issues.jsonl": "\n".join(map(json.dumps, records))}, ready=True)
    assert [(entry.task.title, entry.status, entry.task.depends_on) for entry, _ in result.tasks] == [
        ("Announce", "ready", ("002",)),
        ("Build", "ready", ()),
        ("Release", "draft", ()),
    ]
    assert len(result.left_out) == 5


def test_beads_records_may_come_as_an_array(load):
    lines = (SAMPLES / "beads/.beads/issues.jsonl").read_text().splitlines()
    assert summary(load({}, text=f"[{','.join(lines)}]")) == EXPECTED["beads"]


def test_ralph_stories_that_state_dependencies_get_no_others(load):
    stories = [{"id": "A", "title": "A"}, {"id": "B", "title": "B"}, {"title": "C", "dependsOn": ["A"]}]
    rows, _ = summary(load({"prd.json": json.dumps({"userStories": stories})}))
    assert rows == ["A | medium |", "B | medium |", "C | medium | 001"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"tasks": [\n{"id": 1,}]}', "line 2: this is not valid JSON"),
        ("a.json", '{"tasks": [{"id": 1}]}', "item 1 of `tasks`: it has no `title`"),
        ("a.json", '{"name": "a package"}', "has no list of items with a `title`"),
        pytest.param("a.json", "[" * 200_000, "nesting too deep", id="deep"),
        ("a.jsonl", '{"id": "a", "title": "A"}\n<<<<<<< HEAD\n', "line 2: this is not valid JSON"),
        ("a.csv", "x,y\n1,2\n", "no column is called Title"),
        ("a.csv", "title,status\nOne,open\nTwo, or three,open\n", "line 3: more cells than the header"),
        ("a.csv", 'title,status\n"One,open\nTwo,open\n', "line 2: unexpected end of data"),
        ("a.csv", "id,title,depends on\n1,A,2\n2,B,1\n3,C,\n", "cycle: 'A' -> 'B' -> 'A'"),
        ("a.md", "- [ ] One\n\n```\n- [ ] Two\n", "line 3: this block never ends"),
        ("a.md", "Only some prose.\n", "No items were found"),
        ("a.xlsx", "PK", "Save it as CSV"),
        pytest.param("a.md", "- [ ] One\n- [ ] Two\n  " + "x" * 2**20, "#/two.*may hold up to", id="huge"),
    ],
)
def test_a_backlog_that_makes_no_sense_is_refused_whole(project, load, name, text, message):
    with pytest.raises(TeamError, match=message):
        load({"good.md": "- [ ] Fine\n", name: text})
    assert not list(project.team.tasks.glob("*"))
    assert not read_tasks(project.team).entries


def test_a_format_can_be_named(load):
    text = "## Search\n- [ ] Index\n- [ ] Rank\n## Export\n- [ ] CSV\n"
    assert summary(load({"a.md": text}, format_name="Headings"))[0] == [
        "Search | medium |",
        "Export | medium |",
    ]
    with pytest.raises(TeamError, match="Did you mean 'speckit'"):
        load({"a.md": text}, format_name="spekit")
