"""What a gate cannot read never passes, and what it need not read holds nothing up. With real git."""

from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from cmux_team.adapters.executors.local import LocalExecutor
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.gates.gate import Policy
from cmux_team.engine.gates.lost_work import LOST_WORK, SEARCHED_LANDINGS
from cmux_team.engine.gates.test_guard import TEST_GUARD, TEST_REPORT
from cmux_team.model.candidate import Objection, Pass, Unknown
from cmux_team.model.task import Premade
from tests.engine.gates.shop import TEST_TOTAL
from tests.support.worktrees import shell

JS_TEST = "const end = '\0';\ntest('adds', () => { expect(1 + 1).toBe(2); });\n"
LARGE = "# padding\n" * 600_000
PICTURE = "printf '\\211PNG\\0{}' > {}"


def judge(gate, task):
    candidate, policy = task.commit(), Policy.of(task.live.settings, task.run)
    assert gate.key(candidate, policy)
    checks = CheckRunner(task.live, LocalExecutor(task.live), task.repository)
    facts = SimpleNamespace(
        commits=task.repository, lead_report=str, title_of=str, test_reports=partial(checks.reports, task.run)
    )
    return anyio.run(gate.evaluate, candidate, policy, facts)


@pytest.mark.parametrize(
    ("name", "content", "verdict"),
    [
        ("a.test.js", JS_TEST.encode(), Objection),
        ("test_a.py", TEST_TOTAL.encode("utf-16"), Objection),
        ("test_a.py", (TEST_TOTAL + LARGE).encode(), Unknown),
        ("test_a.py", b"\0GITCRYPT\0\xff\x93", Unknown),
        (".mocharc.yml", b"ignore: [" + b"a," * 60_000 + b"]", Unknown),
        ("bindings.rs", LARGE.replace("#", "//").encode(), Pass),
    ],
    ids=["NUL", "UTF-16", "large", "encrypted", "many settings", "generated"],
)
@pytest.mark.slow(forked=True)
def test_a_file_that_is_emptied(project, worktrees, name, content, verdict):
    (project.root / name).write_bytes(content)
    shell(f"git add {name}; git commit -qm Add", project.root)
    assert isinstance(judge(TEST_GUARD, worktrees.start(f": > {name}")), verdict)


def test_a_new_large_file_or_picture_among_the_tests_passes(worktrees):
    task = worktrees.start("mkdir tests; " + PICTURE.format(1, "tests/clip.ts"))
    (task.path / "tests/data.py").write_text(LARGE)
    assert judge(TEST_GUARD, task) == Pass()


def test_a_report_that_is_too_large_is_named(project, worktrees):
    large = "dd if=/dev/zero of=large.xml bs=1048576 seek=51 count=0"
    project.configure(check=f"echo '<testsuite/>' > small.xml; {large}", check_report="*.xml")
    result = judge(TEST_REPORT, worktrees.start("touch work"))
    assert isinstance(result, Unknown)
    assert "large.xml is larger than 50 MB" in result.reason


def merge_own_way(project, worktrees, mine, theirs):
    """The lead merges the base itself, and takes its own side of each conflict."""
    task = worktrees.start(f"{mine}; git add -A; git commit -qm Mine")
    shell(theirs, project.root)
    task.sh("git merge -q -X ours -m Merge main")
    return task


@pytest.mark.parametrize("write", [PICTURE, "{{ echo {}; yes padding | head -n 700000; }} > {}"])
@pytest.mark.slow(forked=True)
def test_a_file_that_both_sides_changed_and_that_cannot_be_compared(project, worktrees, write):
    theirs = write.format("theirs", "file") + "; git add file; git commit -qm Theirs"
    result = judge(LOST_WORK, merge_own_way(project, worktrees, write.format("mine", "file"), theirs))
    assert isinstance(result, Unknown)
    assert "the other side's change to file" in result.reason


def test_a_picture_that_only_one_side_changed_passes(project, worktrees):
    theirs = PICTURE.format(2, "theirs.png") + "; git add theirs.png; git commit -qm Theirs"
    assert (
        judge(LOST_WORK, merge_own_way(project, worktrees, PICTURE.format(1, "mine.png"), theirs)) == Pass()
    )


@pytest.mark.parametrize(
    ("then", "verdict"),
    [
        ("true", Pass),
        ("git commit -q --amend --no-edit --author 'A colleague <colleague@example.com>'", Objection),
        (f"for n in $(seq {SEARCHED_LANDINGS}); do echo >> README.md; git commit -qam More; done", Objection),
    ],
    ids=["the user's", "a colleague's", "of unknown origin"],
)
@pytest.mark.slow(forked=True)
def test_only_lines_that_are_known_to_be_the_users_may_be_dropped(project, worktrees, then, verdict):
    theirs = f"echo refunds are negative > README.md; git commit -qam Theirs; {then}"
    task = merge_own_way(project, worktrees, "echo say hello > README.md", theirs)
    assert isinstance(judge(LOST_WORK, task), verdict)


def test_the_report_of_a_mended_revert_is_compared_with_what_both_sides_keep(project, worktrees):
    cases = "for t in case-*; do echo \"<testcase name='$t'/>\"; done"
    project.configure(
        check=f"(echo '<testsuite>'; {cases}; echo '</testsuite>') > r.xml", check_report="r.xml"
    )
    project.commit({"case-old": ""})
    project.commit({"case-reverted": ""})
    premade = Premade(project.git("commit-tree", "-p", "HEAD", "-m", "Revert", "HEAD^^{tree}"), reverts="9")
    project.commit({"case-later": ""})
    task = worktrees.start(f"git reset -q --hard {premade.commit}; git merge -q -m Merge main; rm case-later")
    task.run.premade = premade
    assert judge(TEST_REPORT, task).evidence.count("no longer runs") == 1
    task.sh("git checkout main case-later; touch mended")
    assert judge(TEST_REPORT, task) == Pass()
