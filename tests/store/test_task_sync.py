"""Task files as people save them, and as git brings them."""

import os
import shutil

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmux_team.actions.tasks import create_task
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import MAX_TASK_BYTES, Status, Task, TaskEntry
from cmux_team.store import front_matter
from cmux_team.store.task_files import TaskFile, archive_task_file, read_task_file, render_task_file
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.views.team import agent_caller

CLEAN = (
    "---\nid: 010\ntitle: Fix: issue #12\npriority: high\n"
    "depends_on: [008, 009]\ncreated_at: 2026-01-31\n---\n\nBody\n"
)
READY = "---\nstatus: ready\n---\n# Go\n"


@pytest.fixture
def drop(project):
    """Save files in a team that exists already, and read the store."""
    read_tasks(project.team)

    def save(files):
        for name, text in files.items():
            (project.team.tasks / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_tasks(project.team)

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN,
        CLEAN.replace("title: ", "title:\u00a0"),
        "# A title above\n\n" + CLEAN,
        CLEAN.replace("priority: high", "Priority: HIGH").replace("depends_on", "Depends-On"),
        CLEAN.replace("depends_on", "dependsOn"),
        CLEAN.replace("depends_on", "dependencies"),
        CLEAN.replace("depends_on: [008, 009]", "Depends on: #8, #9"),
        CLEAN.replace("[008, 009]", "8, T009"),
        CLEAN.replace("[008, 009]", "#8, #9"),
        CLEAN.replace("[008, 009]", "\n  - 008\n  - 9"),
        CLEAN.replace("id: 010", "id: 10").replace("high", "high  # soon"),
        CLEAN.replace("2026-01-31", "2026/1/31"),
        CLEAN.replace("2026-01-31", "31 Jan 2026"),
        CLEAN.replace("2026-01-31", "2026年1月31日"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(drop, text):
    task = drop({"any.md": text})["010"].task
    assert (task.title, task.priority, task.depends_on) == ("Fix: issue #12", "high", ("008", "009"))
    assert task.created_at == "2026-01-31"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("---\nstatus: ready\ntitle: Half", "line 1: the front matter never ends"),
        ("", "line 1: the file is empty"),
        ("---\ntitle: x\nexclusive: maybe\n---\n", "line 3: `exclusive`"),
        ("---\ndepends_on: soon\n---\n", "`depends_on`: no task has the id, file name or title 'soon'"),
        ("---\ndepends_on: 9-5\n---\n", "line 2: `depends_on`"),
        ("---\ntitle: x\nstatus: redy\n---\n", "line 3: `status`: 'redy' is not understood. Did you mean"),
        ("---\ndepnds_on: 3\n---\n", "line 2: `depnds_on`: this key is not known. Did you mean `depends_on`"),
        ("---\nafter: 3\n---\n", "Did you mean `depends_on`"),
        ("---\nredonly: true\n---\n", "Did you mean `read_only`"),
        ("---\ntpye: blocker\n---\n", "Did you mean `type`"),
        ("---\ndepends_on: 3\ndependsOn: 4\n---\n", "`depends_on` is the same key"),
        ("---\naccept:\n  - a\n  - b\n---\n", "Join several with `&&`"),
        ("# 題\n".encode("shift_jis"), "line 1: this is not UTF-8"),
        pytest.param("x" * (MAX_TASK_BYTES + 1), "larger than the limit", id="huge"),
    ],
)
def test_a_file_that_makes_no_sense_is_named_and_stops_no_other(drop, text, words):
    store = drop({"005-bad.md": text, "good.md": READY})
    [problem] = store.describe_problems()
    assert "005-bad.md" in problem
    assert words in problem
    assert [(entry.id, entry.status) for entry in store.listed()] == [("006", Status.READY)]


def test_an_editors_files_are_no_tasks(drop):
    names = (".a.md.swp", "a.md~", "#a.md#", ".#a.md", "a.md.bak", "a.md.orig", "a_BACKUP_12.md", "4913")
    store = drop(dict.fromkeys(names, READY))
    assert (store.entries, store.describe_problems()) == ({}, [])


def test_a_file_without_an_id_keeps_the_one_it_was_given_through_edits(drop):
    drop({"2026-12-01-notes.md": "# First\n"})
    store = drop({"2026-12-01-notes.md": READY, "aaa.md": "No heading\n"})
    assert [(e.id, e.task.title, e.status) for e in store.listed()] == [
        ("001", "Go", "ready"),
        ("002", "aaa", "draft"),
    ]


def test_two_files_with_one_id_are_both_named_with_the_way_to_fix_it(drop):
    drop({"003-mine.md": "# Mine\n"})
    [problem] = drop({"003-theirs.md": READY}).describe_problems()
    for words in ("003-mine.md", "003-theirs.md", "such as 004"):
        assert words in problem


def test_a_renamed_file_is_the_same_task(project, drop):
    drop({"003-old.md": READY})
    (project.team.tasks / "003-old.md").rename(project.team.tasks / "003-new.md")
    assert [(entry.file, entry.status) for entry in drop({}).listed()] == [("003-new.md", Status.READY)]


def test_a_broken_edit_holds_a_ready_task(drop):
    drop({"001-a.md": READY})
    assert "line 1" in drop({"001-a.md": "---\nstatus: rea"}).held["001"].reason
    assert drop({"001-a.md": READY}).held == {}


def test_what_a_pull_brings_is_a_draft_whatever_it_says(project, drop):
    project.git("switch", "-qc", "theirs")
    project.commit({".team/tasks/001-a.md": READY})
    project.git("switch", "-q", "main")
    project.git("merge", "-q", "theirs")
    assert drop({})["001"].status is Status.DRAFT


def test_nothing_is_made_ready_while_git_is_writing(project, drop):
    (lock := project.root / ".git/index.lock").touch()
    assert drop({"001-a.md": READY})["001"].status is Status.DRAFT
    lock.unlink()
    assert drop({})["001"].status is Status.READY


def test_what_was_there_before_the_history_is_a_draft(project, drop):
    drop({"001-a.md": READY})
    shutil.rmtree(project.team.run)
    project.team.state_file.unlink()
    assert drop({})["001"].status is Status.DRAFT


def test_the_limits_on_open_and_raised_tasks_bind(project, drop, monkeypatch):
    monkeypatch.setattr("cmux_team.store.task_store.MAX_OPEN_TASKS", 2)
    monkeypatch.setattr("cmux_team.actions.tasks.MAX_RAISED_BY_ONE_TASK", 1)
    agent = agent_caller(project.team, "009-tester")
    create_task(project.team, agent, title="One")
    with pytest.raises(TeamError, match="may raise 1 tasks"):
        create_task(project.team, agent, title="Two")
    assert "past the limit" in drop({"a.md": "# A\n", "b.md": "# B\n"}).describe_problems()[0]
    with pytest.raises(TeamError, match="may have 2 open tasks"):
        create_task(project.team, PERSON, title="Three")


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ('pytest -k "a: b"  # why', 'pytest -k "a: b"  # why'),
        ("[ -f x ] && ! grep -q '#1' x", "[ -f x ] && ! grep -q '#1' x"),
        ('"$HOME/run" "a\\b"', '"$HOME/run" "a\\b"'),
        ("make a \\\n  b\n  make c", "make a \\\nb\nmake c"),
        ("|\n  if true; then\n    make\n  fi", "if true; then\n  make\nfi\n"),
        ("true", "true"),
        ("", ""),
    ],
)
def test_an_accept_command_is_read_as_typed(drop, written, command):
    task = drop({"001-a.md": f"---\naccept: {written}\ntitle: A\n---\n"})["001"].task
    assert (task.accept, task.title) == (command, "A")


def test_an_accept_command_is_written_exactly(project, drop):
    command = "  cat <<'END' | sh\n---\n\techo \"a: b\" # 'c'  \nEND\n\n"
    with edit_tasks(project.team) as store:
        entry = store.add(Task(title="A", accept=command), "", Status.DRAFT)
    assert read_task_file(project.team, entry.file).task.accept == command


def accepting(command):
    return f"---\nstatus: ready\naccept: {command}\n---\n# Go\n"


@pytest.mark.parametrize("edited_since", ["", "A person's note\n"])
def test_an_accept_command_that_git_changed_makes_a_ready_task_a_draft(project, drop, edited_since):
    drop({"001-a.md": accepting("make test")})
    project.commit({".team/tasks/001-a.md": accepting("make other")})
    entry = drop({"001-a.md": accepting("make other") + edited_since})["001"]
    assert entry.status is Status.DRAFT
    assert "`accept` command changed through git" in entry.journal


def test_an_accept_command_that_a_person_changed_leaves_the_task_ready(project, drop):
    drop({"001-a.md": READY})
    project.commit({".team/tasks/001-a.md": READY})
    assert drop({"001-a.md": accepting("make test")})["001"].status is Status.READY


def test_a_changed_accept_command_holds_its_task_while_git_is_writing(project, drop):
    drop({"001-a.md": accepting("make test")})
    (lock := project.root / ".git/index.lock").touch()
    store = drop({"001-a.md": accepting("make other")})
    assert (store["001"].task.accept, list(store.held)) == ("make test", ["001"])
    lock.unlink()
    assert drop({})["001"].task.accept == "make other"


@settings(deadline=None, database=None, derandomize=True, max_examples=200)
@given(st.text(min_size=1) | st.text("a1 #:'\"\\\n-[],\x85\u2028", min_size=1))
def test_any_text_in_a_task_is_read_back(text):
    content = render_task_file(TaskFile(Task(title=text, accept=text, files=(text, "b")), "Body", {}))
    fields = front_matter.parse(content.decode(), "task.md").fields
    assert (fields["title"], fields["accept"], fields["files"]) == (text, text, [text, "b"])


def test_a_key_is_understood_in_any_spelling_and_the_users_own_keys_are_kept(project, drop):
    own = "owner: me\nmode: fast\nrequires: python3\nsource: {page: '3'}\n"
    drop({"001-a.md": f"---\nreadonly: true\nrunAfterAll: yes\nfiles: a.py, src/*.c\n{own}---\n"})
    with edit_tasks(project.team) as store:
        store.rewrite(store["001"], read_task_file(project.team, "001-a.md"), by="person")
    task, _, own_keys, _ = read_task_file(project.team, "001-a.md")
    assert (task.read_only, task.run_after_all, task.files) == (True, True, ("a.py", "src/*.c"))
    assert own_keys == {"owner": "me", "mode": "fast", "requires": "python3", "source": {"page": "3"}}


def test_another_status_than_ready_stops_a_task_from_starting(drop):
    drop({"001-a.md": READY})
    assert drop({"001-a.md": READY.replace("ready", "on hold")})["001"].status is Status.DRAFT


@pytest.mark.parametrize(
    "written", ["schema.md, 7", "[Schema, '#7']", "make the tables, and fill them\nother: x", "./schema.md"]
)
def test_a_dependency_may_be_a_file_name_or_a_title(drop, written):
    files = {
        "api.md": f"---\ndepends_on: {written}\n---\n",
        "schema.md": "# Make the tables, and fill them\n",
    }
    assert set(drop(files)["001"].task.depends_on) == ({"002", "007"} if "7" in written else {"002"})


def test_a_file_waits_until_the_name_that_it_depends_on_is_clear(drop):
    store = drop({"a.md": "---\ndepends_on: b.md\n---\n", "b.md": "---\ndepends_on: Same\n---\n"})
    assert (store.entries, len(store.describe_problems())) == ({}, 2)
    assert "could mean c.md and d.md" in drop({"c.md": "# Same\n", "d.md": "# Same\n"}).describe_problems()[0]
    store = drop({"d.md": "# Other\n"})
    assert [entry.task.depends_on for entry in store.listed()] == [(), (), ("004",), ("001",)]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda folder: os.mkfifo(folder / "x.md"), "not a regular file"),
        (lambda folder: (folder / "x.md").mkdir(), "not a regular file"),
        (lambda folder: (folder / "x.md").symlink_to("x.md"), "cannot be read"),
        (lambda folder: (folder / "x.md").symlink_to("gone"), "cannot be read"),
        (lambda folder: (folder / os.fsdecode(b"caf\xe9.md")).write_text("# A\n"), "is not UTF-8"),
        (lambda folder: (folder / os.fsdecode(b"caf\xe9.txt")).write_text("A\n"), "not read as a task"),
    ],
)
def test_a_strange_file_is_named_and_stops_no_other(project, drop, make, words):
    make(project.team.tasks)
    store = drop({"good.md": READY})
    [problem] = store.describe_problems()
    assert words in problem.encode().decode()
    assert store["001"].status is Status.READY


def test_a_title_loses_its_terminal_escapes(project, drop):
    assert drop({"a.md": "# \x1b[31mRed\x1b[0m\x07 text\n"})["001"].task.title == "Red text"
    with edit_tasks(project.team) as store:
        entry = store.add(Task(title="\x1b]0;window\x07Plain"), "", Status.DRAFT)
    assert entry.task.title == "Plain"


@pytest.mark.parametrize("name", ["2027 roadmap.md", "2027-q1.md", "20270131_notes.md", "404 page.md"])
def test_a_year_or_a_word_of_the_title_is_no_id(project, drop, name):
    assert list(drop({name: "# A\n", "12 setup.md": "# B\n"}).entries) == ["012", "013"]
    archive_task_file(project.team, name)
    assert drop({}).next_number() == 14


def test_an_id_that_looks_like_a_year_is_kept_among_its_neighbours(project, drop):
    store = drop({f"{number}-task.md": "# A\n" for number in (1899, 1900, 1901, 2500)})
    assert sorted(store.entries) == ["1899", "1900", "1901", "2500"]


def test_an_archived_id_that_looks_like_a_year_stays_taken(project, drop):
    project.write({".team/tasks/archived/1900-old.md": "# Old\n"})
    assert drop({"1899-a.md": "# A\n"}).next_number() == 1901


def test_what_is_not_a_task_is_named_once_with_the_import_command(project, drop):
    project.write({f".team/tasks/{name}": "A\n" for name in ("later/a.md", "later/b.md", "shots/a.png")})
    store = drop({"TODO.md": "- [ ] One\n- [ ] Two\n", "my ideas.txt": "One\n"})
    assert store.entries == {}
    assert [problem.split("`")[1] for problem in store.describe_problems()] == [
        "cmux-team import .team/tasks/TODO.md",
        "cmux-team import .team/tasks/later",
        "cmux-team import '.team/tasks/my ideas.txt'",
    ]


def test_an_edit_from_the_previous_store_leaves_it_alone_and_sees_what_others_saved(project, drop):
    first = drop({"001-a.md": READY})
    with edit_tasks(project.team, previous=first) as second:
        second.move(second["001"], Status.ASSIGNED)
    assert (first["001"].status, drop({})["001"].status) == (Status.READY, Status.ASSIGNED)
    with edit_tasks(project.team) as other:
        other.move(other["001"], Status.CLOSED)
    with edit_tasks(project.team, previous=second) as third:
        assert third["001"].status is Status.CLOSED
    (project.team.tasks / "002-b.md").write_text("# B\n")
    with edit_tasks(project.team, previous=third) as fourth:
        assert list(fourth.entries) == ["001", "002"]


def test_an_edit_from_the_previous_store_reads_and_encodes_only_what_changed(project, drop, monkeypatch):
    store = drop({f"{number:03}-a.md": READY for number in range(1, 21)})
    looked_at, encoded = [], []
    stat, encode = os.stat, msgspec.json.encode
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **more: looked_at.append(str(path)) or stat(path, **more))
        patch.setattr(msgspec.json, "encode", lambda value: encoded.append(value) or encode(value))
        with edit_tasks(project.team, previous=store) as store:
            store.move(store["007"], Status.ASSIGNED)
    assert [path for path in looked_at if path.endswith(".md")] == []
    assert [value.id for value in encoded if isinstance(value, TaskEntry)] == ["007"]
    assert drop({}).entries == store.entries
