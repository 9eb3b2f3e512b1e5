"""A Markdown file is read at the level where an item is one piece of work."""

import pytest

from cmux_team.backlog.item import ItemState
from cmux_team.backlog.outline import read_outline

PLAN = """# Exports
## Chunk 1: Writing
### Task 1: Write rows
- [ ] **Step 1: Test it**

An empty note gives an empty row.

- [ ] **Step 2: Build it**
### Task 2: Add the button
- [ ] **Step 1: Test it**
## Chunk 2: Reading
### Task 3: Read rows
- [x] **Step 1: Test it**
"""
ROADMAP = """# Notes app
## Overview
- [x] **Phase 1: Editing**
- [ ] **Phase 2: Tags** - find a note again
- [ ] **Phase 3: Sharing**
## In detail
### Phase 2: Tags
A note can have several.
- [ ] 02-01 Store them
"""
TICKETS = """# Work
## Soon
### APP-3 Slow start
Blocked by APP-9
- [ ] It starts in a second
### Blurry icon
### APP-5 Wrong date
**Status:** Done
## One day
### APP-9 Load lazily
"""
BY_PRIORITY = """# Backlog
## High priority
### A bot
It comes in phases.
#### Phase 1: Answer
#### Phase 2: Ask
### Alerts - SHIPPED
### Export
## Low priority
### Search
## Completed
- [x] Phase 1: Storage
"""
PHASES = "## Phase 1\n{0}- [ ] A\n- [ ] B\n## Phase 2\n{0}- [ ] C\n"


def read(text, format_name=""):
    return read_outline(text, "a.md", None, format_name)


def titles(backlog):
    return [item.task.title for item in backlog.items if item.state is ItemState.OPEN]


@pytest.mark.parametrize(
    ("text", "wanted", "in_order"),
    [
        (PLAN, ["Task 1: Write rows", "Task 2: Add the button"], True),
        (ROADMAP, ["Phase 2: Tags", "Phase 3: Sharing"], True),
        (TICKETS, ["APP-3 Slow start", "Blurry icon", "APP-9 Load lazily"], False),
        (
            "## Étape 1 : Lire\nUn.\n## Étape 2 : Écrire\nDeux.\n",
            ["Étape 1 : Lire", "Étape 2 : Écrire"],
            True,
        ),
        (
            "# Ideas\n## Editor\n### Undo\nText.\n### Redo\n## Sync\n### Retry\n",
            ["Undo", "Redo", "Retry"],
            False,
        ),
        (
            "## Undo\nDone when:\n- [ ] A\n## Redo\n### Acceptance criteria\n- [ ] B\n",
            ["Undo", "Redo"],
            False,
        ),
        ("## Phase 1\n- [ ] APP-1 A\n## Phase 2\n- [ ] APP-2 B\n", ["APP-1 A", "APP-2 B"], False),
        ("## UTF-8 names\nText.\n## Undo\nText.\n", ["UTF-8 names", "Undo"], False),
        (
            "## High priority\n- A\n- B\n## Bugs\n- C\n  - Why\n## Recently completed\n- D\n",
            list("ABC"),
            False,
        ),
        ("## Later\n- A\n## Undo\nText.\n## Redo\nText.\n", ["A", "Undo", "Redo"], False),
        (BY_PRIORITY, ["A bot", "Export", "Search"], False),
    ],
)
def test_the_level_is_found(text, wanted, in_order):
    backlog = read(text)
    assert (titles(backlog), backlog.in_order, backlog.warnings) == (wanted, in_order, [])


def test_an_item_keeps_all_that_is_below_it_and_its_line_in_the_overview():
    assert "An empty note gives an empty row.\n\n- [ ] **Step 2" in read(PLAN).items[0].body
    tags = read(ROADMAP).items[1]
    assert all(text in tags.body for text in ("find a note again", "A note can have several.", "02-01"))


def test_a_listed_section_that_is_in_no_phase_is_named():
    [warning] = read(f"{ROADMAP}## Later\n### Undo\nText.\n").warnings
    assert "'Undo' is in no phase" in warning


def test_a_ticket_waits_for_the_tickets_that_it_names():
    assert read(TICKETS).items[0].waits_for == ["app-9"]


@pytest.mark.parametrize(
    "words",
    [
        "Depends on: Add a `--café` flag",
        "Depends on: add a `--cafe\u0301` flag.",
        "**Blocked\xa0by:**\xa0Add\xa0a --café flag; ask first",
    ],
)
def test_a_title_is_recognised_however_it_is_typed(words):
    backlog = read(f"- [ ] Add a `--café` flag\n- [ ] Describe it\n  {words}\n")
    assert (backlog.items[1].waits_for, backlog.warnings) == (["Add a `--café` flag"], [])


def test_a_dependency_that_names_no_item_is_reported_unless_it_is_prose():
    text = "- [ ] A\n  Depends on: the flag\n- [ ] B\n  It depends on luck.\n- [ ] C\n  Depends on: none\n"
    [warning] = read(text).warnings
    assert warning.startswith("'A' depends on 'the flag', which is no item's")


@pytest.mark.parametrize(
    ("text", "first", "other", "second"),
    [
        (PHASES.format(""), ["A", "B", "C"], "headings", ["Phase 1", "Phase 2"]),
        (PHASES.format("Its goal.\n"), ["Phase 1", "Phase 2"], "checklist", ["A", "B", "C"]),
        ("## API\n- A\n- B\n## CLI\n- C\n", ["API", "CLI"], "checklist", ["A", "B", "C"]),
        ("## API\nText.\n### A\n### B\n## CLI\nText.\n", ["API", "CLI"], "h3", ["A", "B"]),
    ],
)
def test_a_second_likely_reading_is_named_with_its_flag(text, first, other, second):
    [warning] = read(text).warnings
    assert f"`--format {other}`" in warning
    assert (titles(read(text)), titles(read(text, other))) == (first, second)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Add `--all`\n  It lists hidden notes too.", "Add `--all`"),
        ("**#7** See [the docs](https://a.org)", "#7 See the docs"),
        ("**Keep\n  Both** halves", "Keep Both halves"),
        ("**Lint** a/**/b and c/**/d in __init__.py", "Lint a/**/b and c/**/d in __init__.py"),
        ("**Short name**: " + "words " * 30, "Short name"),
        ("Run `" + "x" * 200 + "`", "Run " + "x" * 114 + "…"),
    ],
)
def test_a_title_is_the_first_line_with_no_half_of_a_mark(text, title):
    assert titles(read(f"- [ ] {text}\n")) == [title]
