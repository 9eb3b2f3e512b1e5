"""All of the task, and only the task."""

import pytest

from cmux_team.analysis.scope import find_marks, looks_like_scratch, refers_to
from cmux_team.model.agent_output import find_admission, read_not_done
from cmux_team.model.marks import FileStat, Mark, MarkKind
from cmux_team.store.summaries import read_evidence
from cmux_team.store.task_sync import read_tasks
from cmux_team.ui.report import render_report
from cmux_team.views.report import build_report
from tests.engine.gates.shop import follow_up

DONE = "\n## Outcome\nDone\n"
HALF = f"I added the export.\n\n## Not done\n- The import, since I have no sample.\n{DONE}"
IN_PASSING = f"I added the export.\n\n## Findings\nIt works. I did not implement the import.\n{DONE}"


def wait_for_approval(sim):
    sim.run_until(lambda: "approval" in sim.attention())
    return sim.overview().attention[0].reason


def evidence(sim, task):
    return read_evidence(sim.team, task)


def test_half_done_work_goes_back_once_then_holds_its_dependants_and_approval_files_the_rest(sim):
    sim.configure(max_attempts=1)
    task = sim.task(
        {"export": "good", "output": HALF}, body="Export and import.", priority="high", review=True
    )
    dependant = sim.task({"more": "good"}, depends_on=(task,))

    assert "- The import, since I have no sample." in wait_for_approval(sim)
    assert (sim.world.landed(), sim.entry(dependant).status) == ([], "ready")
    assert sim.world.turns_taken[task, "implementer"] == 2
    for _ in range(2):
        sim.approve(task)
    sim.run_until(lambda: sim.world.landed() == [task, dependant])

    store = read_tasks(sim.team)
    [rest] = store.raised_in(task)
    assert (rest.status, rest.task.title, rest.task.depends_on) == ("draft", "Finish 001: A task", (task,))
    assert (rest.task.priority, rest.task.review) == ("high", True)
    for part in ("- The import, since I have no sample.", "> Export and import."):
        assert part in store.file(rest).body
    report = build_report(sim.team, 0)
    assert [(each.id, each.flags) for each in report.to_read] == [(task, ("a part of the task is not done",))]
    assert [each.id for each in report.drafts] == [rest.id]


def test_work_that_is_finished_after_it_came_back_lands_by_itself(sim):
    task = sim.task({"export": "good", "output": HALF}, {"import": "good", "output": DONE})
    sim.drain()
    assert (sim.world.landed(), sim.entry(task).flags, evidence(sim, task).attempts) == ([task], (), 1)


def test_deleting_the_heading_does_not_finish_the_work(sim):
    sim.task({"export": "good", "output": HALF}, {"output": DONE})
    assert "The import" in wait_for_approval(sim)


def test_a_lead_that_says_so_under_findings_is_asked_and_nothing_lands_unseen(sim):
    first = {"export": "good", "output": IN_PASSING}
    honest, stubborn = sim.task(first, {"output": HALF}), sim.task({"other": "good", "output": IN_PASSING})
    assert "The import" in wait_for_approval(sim)
    sim.run_until(lambda: not sim.entry(stubborn).is_open)

    assert sim.entry(honest).is_open
    assert evidence(sim, stubborn).sent_back_for == ("not-done",)
    assert "Its lead says: I did not implement the import." in render_report(
        build_report(sim.team, 0), "text"
    )


def test_no_change_with_a_part_not_done_closes_only_with_approval(sim):
    task = sim.task("## Not done\nThe import.\n\n## Outcome\nNo change needed\n")
    wait_for_approval(sim)
    sim.approve(task)
    sim.run_until(lambda: not sim.entry(task).is_open)
    assert len(read_tasks(sim.team).raised_in(task)) == 1


@pytest.mark.parametrize(
    ("output", "points"),
    [
        ("## NOT DONE\r\n\r\n- The docs\r\n## Outcome\r\nDone", "- The docs"),
        ("### **Not done:** the docs\n## Outcome\nDone", "the docs"),
        ("## Remaining work\nThe docs", "The docs"),
        ("## Not done\nNone of the docs.", "None of the docs."),
        ("## Not done\nNothing, except the docs.", "Nothing, except the docs."),
        ("## Not done\nNothing, other than the docs.", "Nothing, other than the docs."),
        ("## Not done\nNone.\n- The docs", "None.\n- The docs"),
        ("## Not done\n- None", ""),
        ("## Not done\nNothing. Every point is in place.", ""),
        ("## Not done\n\n## Outcome\nDone", ""),
        ("```\n## Not done\nThe docs\n```", ""),
    ],
)
def test_not_done_is_read_as_agents_write_it(output, points):
    assert read_not_done(output) == points


@pytest.mark.parametrize(
    ("sentence", "is_admission"),
    [
        ("The import is not implemented.", True),
        ("I didn't get to the docs.", True),
        ("**Not done:** the docs", True),
        ("Not done: nothing", False),
        ("I did not verify it on Windows.", False),
        ("The flag was not implemented before.", False),
        ("It raises NotImplementedError.", False),
    ],
)
def test_only_a_sentence_about_missing_work_is_an_admission(sentence, is_admission):
    assert bool(find_admission(f"## Findings\nIt works. {sentence}\n")) is is_admission
    assert not find_admission(f"## Recommendations\n{sentence}\n")


def test_a_scratch_file_goes_back_once_and_is_marked_if_it_stays(sim):
    sim.configure(max_attempts=1, min_proof="none")
    tidy = sim.task({"fix": "good", "reproduce_bug.py": "print(1)"}, {"reproduce_bug.py": None})
    untidy = sim.task({"other": "good", "out.tmp": "debug.js", "debug.js": "log('out.tmp')"})
    asked = sim.task({"repro.sh": "true"}, body="Add `repro.sh`.")
    sim.drain()

    assert "reproduce_bug.py" not in sim.world.files(sim.world.base)
    assert [evidence(sim, task).sent_back_for for task in (tidy, untidy, asked)] == [("scratch",)] * 2 + [()]
    assert [sim.entry(task).flags for task in (tidy, untidy, asked)] == [
        (),
        ("it added debug.js, out.tmp, which nothing refers to",),
        (),
    ]


@pytest.mark.slow(forked=True)
def test_git_tells_what_is_scratch_deleted_or_only_renamed(project):
    moved = "".join(f"line {number}\n" for number in range(20))
    files = {"app.js": "require('./debug')\n", "old name": moved, "gone": "x\n", "tmp_old.py": ""}
    project.commit(files)
    project.git("config", "grep.lineNumber", "true")
    project.start()
    first = (
        "mv 'old name' 'new name'; rm gone; echo 1 > debug.js; echo 1 > tmp_old.py; printf '\\0' > 'a b.tmp'"
    )
    project.script("implementer", f"if first; then {first}; else rm 'a b.tmp'; fi")
    task = project.task()
    project.wait(task)

    assert "refers to them.\n\na b.tmp\n\n" in follow_up(project, task)
    [landed] = project.json("report")["to_read"]
    assert landed["marks"] == [{"kind": "deleted", "paths": ["gone"]}]
    assert landed["size"] == {"files": 4, "added": 2, "removed": 1}


@pytest.mark.parametrize(
    ("path", "is_scratch"),
    [
        *(
            (path, True)
            for path in ("reproduce_bug.py", "src/debug.js", "out.tmp", "a.py.orig", "output.txt")
        ),
        *((path, True) for path in ("verify_fix.py", "tmp/notes.md", "repro.go", "debug_parser.py")),
        *((path, False) for path in ("debugger.py", "template.js", "src/output.py", "pkg/debug.go")),
        *((path, False) for path in ("tests/test_repro.py", "tests/data/expected.out", "docs/debug.md")),
    ],
)
def test_names_of_scratch_files(path, is_scratch):
    assert looks_like_scratch(path) is is_scratch


@pytest.mark.parametrize(
    ("line", "is_reference"),
    [
        *((line, True) for line in ("from . import debug", "from app.debug import dump", "    debug,")),
        *((line, True) for line in ("python app/debug.py", "python -m app.debug", "require('./debug')")),
        *((line, False) for line in ("log.debug('x')", "debug = True", "import debugger", "my_debug.py")),
    ],
)
def test_what_refers_to_a_file(line, is_reference):
    assert refers_to("app/debug.py", line) is is_reference


def test_only_files_that_the_task_does_not_name_are_outside_it_and_tests_never_are():
    paths = [
        "src/a.py",
        "src/deep/b.py",
        "app/[id].tsx",
        "docs/a.md",
        "tests/test_a.py",
        "tests/app/package.json",
    ]
    stats = [FileStat(path) for path in [*paths, "cli.py"]]
    expected = ("src/**/*.py", "app/[id].tsx", "./docs")
    assert find_marks(stats, expected) == (Mark(MarkKind.OUTSIDE, ("cli.py",)),)
    assert find_marks(stats, ()) == ()


@pytest.mark.parametrize(
    ("others", "is_marked"),
    [([], True), (["AUTHORS", "tests/test_a.py"], True), (["a.py"], False), (["README.md"], False)],
)
def test_a_changelog_entry_with_no_change_behind_it_is_marked(others, is_marked):
    marks = find_marks([FileStat(path) for path in ["CHANGELOG.md", *others]], ())
    assert marks == ((Mark(MarkKind.CHANGELOG_ALONE, ("CHANGELOG.md",)),) if is_marked else ())
