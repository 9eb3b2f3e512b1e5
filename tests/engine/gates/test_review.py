"""What the Reviewer is shown, and how its verdict is read."""

from tests.engine.gates.shop import held, says


def test_the_reviewer_sees_the_whole_change_and_is_asked_again_for_a_verdict(project):
    project.commit({"test_a.py": "def test_a():\n    assert 1 + 1\n"})
    unreadable, approved = says("Looks good to me!\n"), says("## Verdict\nApproved.\n")
    read = "cp .team/output/change.diff $SCRATCH/read.diff"
    project.script("reviewer", f"if first; then {read}; {unreadable}; else {approved}; fi")
    project.start(review=True, check="exit 0", max_attempts=1)
    task = project.task("rm -f test_a.py; for n in 1 2 3 4 5 6; do seq ${n}0000 ${n}4999 > part$n; done")
    held(project, task)
    project.run("approve-task", task)

    assert "Review by reviewer: Approved." in project.wait(task)
    brief, reminder = project.prompts("001-reviewer")
    assert "+64999" not in brief
    assert "+64999" in (project.scratch / "read.diff").read_text()
    for expected in (
        "5000\t0\tpart6",
        "- check: `exit 0` passed",
        "`test_a` was removed",
        "change.diff",
        "[Cut ",
    ):
        assert expected in brief
    assert "Your verdict could not be read" in reminder
    assert len(project.prompts("001-implementer")) == 2  # the second time was for the test guard
