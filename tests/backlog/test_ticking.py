"""`import --tick` ticks what has landed, and changes nothing else."""

import pytest

from cmux_team.actions.backlog import import_backlog
from cmux_team.backlog.ticking import Tick, tick_boxes, tick_notices
from cmux_team.errors import TeamError
from cmux_team.model.events import Approved
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Deliverable, Status, Task
from cmux_team.store.task_sync import edit_tasks, read_tasks

LANDED = Deliverable("merged", "main", "abc")


def close(project, task_id, deliverable=LANDED, reverted_by=""):
    with edit_tasks(project.team) as store:
        store.move(store[task_id], Status.CLOSED, deliverable=deliverable)
        store[task_id].reverted_by = reverted_by


def test_only_the_boxes_of_landed_items_change(project):
    path = project.root / "my list.md"
    text = "\ufeff- [{0}] Read a[ ] \r\n\t* [{0}] Part\r\n\t* [ ] SKIPPED\n- [ ] B\r- [ ] C\r\n- [ ] D"
    path.write_bytes(text.format(" ").encode())
    path.chmod(0o664)
    import_backlog(project.team, PERSON, [path])
    close(project, "001")
    close(project, "002", reverted_by="005")
    close(project, "003", Deliverable("branch", "task-003", "abc"))
    close(project, "004", None)
    import_backlog(project.team, PERSON, [path])
    assert len(import_backlog(project.team, PERSON, [path], tick=True, dry_run=True).ticks) == 1
    assert (
        "1 landed item is not ticked yet. Run `cmux-team import 'my list.md' --tick`."
        in project.json("report")["notices"]
    )
    import_backlog(project.team, PERSON, [path], tick=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (text.format("x").encode(), 0o664)
    assert tick_notices(read_tasks(project.team)) == []


def test_a_phase_is_ticked_in_the_overview_too(project, load):
    text = "- [{0}] Phase 1: A\n- [ ] Phase 2: B\n## Phase 1: A\n- [{0}] One\n## Phase 2: B\n- [ ] Two\n"
    load({"a.md": text.format(" ")})
    close(project, "001")
    load({"a.md": text.format(" ")}, tick=True)
    assert (project.root / "a.md").read_text() == text.format("x")


def test_a_box_that_was_added_after_the_landing_is_not_ticked(project, load):
    load({"a.md": "- [ ] Translate\n  - [ ] German\n"})
    close(project, "001")
    assert load({"a.md": "- [ ] Translate\n  - [ ] German\n  - [ ] French\n"}, tick=True).ticks == []


def test_an_item_is_not_ticked_until_what_its_task_left_undone_is_done(project, load):
    files = {"a.md": "- [ ] Export and import\n"}
    load(files)
    with edit_tasks(project.team) as store:
        rest = store.add(Task(title="Finish 001"), "The import.", Status.DRAFT, "person")
        store.record(Approved(1, "change", ("not done",), rest=rest.id, task_id="001"))
    close(project, "001")
    assert (tick_notices(read_tasks(project.team)), load(files, tick=True).ticks) == ([], [])
    close(project, rest.id)
    assert [tick.task_id for tick in load(files, tick=True).ticks] == ["001"]


def test_what_has_no_box_is_named(project, load):
    load({"a.csv": "id,title\n1,A\n"})
    close(project, "001")
    assert "no checkbox to tick: 1" in load({"a.csv": "id,title\n1,A\n"}, tick=True).warnings[0]
    with pytest.raises(TeamError, match="Standard input cannot be ticked"):
        load({}, text="- [ ] A", tick=True)


def test_a_file_that_changed_meanwhile_is_left_alone(tmp_path):
    (path := tmp_path / "a.md").write_text("- [ ] New\n- [ ] Old\n")
    with pytest.raises(TeamError, match="changed while it was read"):
        tick_boxes([Tick("001", "Old", str(path), [(0, "- [ ] Old")])])
    assert path.read_text() == "- [ ] New\n- [ ] Old\n"
