"""Resolving a conflict may not erase what another task has landed."""

import pytest

from tests.engine.gates.shop import follow_up, held, put, says

THEIRS = "def refund(order):\n    return -order.total\n"
MINE = "def greet(name):\n    print('Hello', name)\n"


def land_refunds(project):
    """While the tasks filed before it wait at the gate `go`."""
    project.reached("go")
    script = put("shop.py", THEIRS) + "; " + says("## Summary\nRefunds are negative.\n")
    project.wait(task := project.task(script, title="Add refunds"))
    project.open_gate("go")
    return task


def test_a_resolution_that_drops_landed_work_goes_back_and_may_be_fixed(project):
    project.commit({"shop.py": ""})
    project.start(max_attempts=1)
    mine, both = put("shop.py", MINE), put("shop.py", THEIRS + MINE)
    steps = f"1) {mine}; gate go;; 2) git checkout --ours shop.py;; 3) {both};;"
    task = project.task(f"case $LAUNCH in {steps} esac")
    other = land_refunds(project)
    project.wait(task)

    assert f"task {other}, which must stay: Add refunds\nRefunds are negative." in follow_up(project, task)
    last_prompt = project.prompts(f"{task}-implementer")[2]
    assert f"Task {other}: Add refunds\nshop.py:1: def refund(order):\nshop.py:2:" in last_prompt
    assert (project.root / "shop.py").read_text() == THEIRS + MINE


@pytest.mark.slow(forked=True)
def test_a_lead_that_merges_the_base_itself_and_insists_needs_a_person(project):
    project.commit({"shop.py": ""})
    project.start()
    merge = f"{put('shop.py', MINE)}; gate go; git commit -qam Greet; git merge -X ours -m Merge main"
    insist = says("## Summary\nRefunds are gone.\n")
    task = project.task(f"if first; then {merge}; else {insist}; fi")
    other = land_refunds(project)

    assert f"Task {other}: Add refunds\nshop.py:1: def refund(order):" in held(project, task)
    assert "Its lead's words: Refunds are gone." in held(project, task)
    assert project.landed() == [other]


@pytest.mark.slow(forked=True)
def test_lines_that_plain_code_kept_in_a_changelog_pass_and_a_lead_may_not_drop_them(project):
    project.commit({"shop.py": "", "CHANGELOG.md": "- Old\n"})
    project.start(max_attempts=1)
    mine = f"{put('shop.py', MINE)}; echo '- Greetings' >> CHANGELOG.md; gate go"
    drop = (
        f"{put('shop.py', THEIRS + MINE)}; cp CHANGELOG.md ../kept; git show HEAD:CHANGELOG.md > CHANGELOG.md"
    )
    task = project.task(f"case $LAUNCH in 1) {mine};; 2) {drop};; 3) cp ../kept CHANGELOG.md;; esac")
    project.reached("go")
    project.wait(project.task(f"{put('shop.py', THEIRS)}; echo '- Refunds' >> CHANGELOG.md"))
    project.open_gate("go")
    project.wait(task)

    assert "CHANGELOG.md:2: - Refunds" in project.prompts(f"{task}-implementer")[2]
    assert (project.root / "CHANGELOG.md").read_text() == "- Old\n- Refunds\n- Greetings\n"
