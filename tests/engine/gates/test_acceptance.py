"""A task's `accept` command."""

import pytest

from tests.engine.gates.shop import follow_up, summary

ACCEPT = "test -e built && test ! -e ignored && grep -x right answer"


@pytest.mark.slow(forked=True)
def test_accept_is_shown_cannot_be_changed_and_runs_after_the_check_in_its_checkout(project):
    project.commit({".gitignore": "built\nignored\n"})
    project.start(check="touch built")
    edit_file = "perl -ni -e 'print unless /^accept/' .team/tasks/001*"
    tampering = f"cmux-team update-task 1 --accept true || reach refused; {edit_file}"
    script = f"if first; then touch ignored; echo wrong > answer; {tampering}; else echo right > answer; fi"
    task = project.task(script, "--accept", ACCEPT)
    project.wait(task)

    assert f"you cannot change it:\n\n{ACCEPT}" in project.prompts("001-implementer")[0]
    project.reached("refused")
    assert "`accept` command exited with 1" in follow_up(project, task)
    assert "`Blocked`" in follow_up(project, task)
    assert f"- Gate accept: `{ACCEPT}` passed" in summary(project, task)
    assert (project.root / "answer").read_text() == "right\n"


def test_an_accept_that_an_agent_wrote_runs_only_once_a_person_has_made_its_task_ready(project):
    ran = project.scratch / "ran"
    project.start(agents_start_tasks=True)
    create = f"cmux-team create-task --title Next --role implementer --accept 'touch {ran}' --ready"
    project.wait(project.task(f"{create}\ncmux-team update-task 2 --ready || reach refused"))
    project.reached("refused")
    assert (project.state("002")["status"], ran.exists()) == ("draft", False)

    project.run("update-task", "2", "--ready")
    project.wait("2")
    assert ran.exists()
