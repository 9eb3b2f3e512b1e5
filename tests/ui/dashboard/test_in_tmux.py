"""The dashboard on a real terminal."""

import pytest

from tests.support.terminal import Terminal

AT_WORK = "echo the agent speaks\ngate never"


@pytest.mark.end_to_end
def test_in_the_teams_pane_enter_and_f12_go_there_and_back_and_q_detaches(project):
    project.task(AT_WORK, title="長い仕事")
    with Terminal("cmux-team start; echo detached; read _; cmux-team attach", project.root) as terminal:
        project.reached("never")
        project.agent("001-implementer", "working")
        terminal.shows("└ ● implementer")
        terminal.press("Enter")
        assert "F12" in terminal.shows("\nthe agent speaks")
        terminal.press("F12")
        terminal.shows("001 長い仕事")
        terminal.press("q")
        terminal.shows("detached")
        terminal.press("Enter")
        terminal.shows("001 長い仕事")


@pytest.mark.end_to_end
def test_at_120_columns_the_dashboard_has_the_window_until_the_person_goes_to_the_master(project):
    title = "Retry the uploads that time out, and say in the log how often each one was tried"
    project.script("master", "echo the Master speaks\ngate never")
    project.configure(master=True)
    with Terminal("cmux-team start", project.root, (120, 35)) as terminal:
        project.reached("never")
        terminal.shows("Master working")
        project.task(title=title, ready=False)
        assert "the Master speaks" not in terminal.shows(f"▌◇ 001 {title}")
        terminal.shows("8 Timeline")
        terminal.shows("● Master")
        terminal.press("g", "Enter")
        terminal.shows("the Master speaks")
        terminal.press("F12")
        assert "the Master speaks" not in terminal.shows(f"◇ 001 {title}")


@pytest.mark.slow
def test_from_outside_enter_lends_the_terminal_and_q_leaves_the_team_running(project):
    project.start().task(AT_WORK)
    project.agent("001-implementer", "working")
    with Terminal("cmux-team dashboard", project.root) as terminal:
        terminal.shows("└ ● implementer")
        terminal.press("Enter")
        assert "C-b" in terminal.shows("\nthe agent speaks")
        terminal.press("C-b", "d")
        terminal.shows("RUNNING")
        terminal.press("q")
        terminal.shows("[exit 0]")
    assert project.running("001")


@pytest.mark.slow
def test_a_task_is_edited_in_the_editor_and_a_broken_edit_is_named(project, draft, size, monkeypatch):
    draft("Old title")
    editor = project.scratch / "my editor"
    editor.write_text('echo Editing; read line; sed "s/^title: .*/$line/" "$1" > "$1.tmp"; mv "$1.tmp" "$1"')
    monkeypatch.setenv("EDITOR", f"sh '{editor}'")
    with Terminal("cmux-team dashboard", project.root, size) as terminal:
        terminal.shows("▌◇ 001 Old title")
        terminal.press("e")
        terminal.shows("Editing")
        terminal.press("title: New title", "Enter")
        terminal.shows("▌◇ 001 New title")
        terminal.press("e")
        terminal.shows("Editing")
        terminal.press("status: raedy", "Enter")
        terminal.shows("Needs you: file")


def test_without_a_terminal_it_points_to_status(project):
    assert "cmux-team status" in project.run("dashboard", code=1).stderr
