"""The `artifacts` command."""

import os

import pytest

AGENT = {"CMUX_TEAM_AGENT_ID": "001-researcher", "CMUX_TEAM_ROLE": "researcher"}


@pytest.fixture
def add(project):
    project.write({".team/tasks/001-a.md": "# A\n", ".team/tasks/002-b.md": "# B\n"})
    return lambda text, *flags, **options: project.run("artifacts", "add", *flags, stdin=text, **options)


def found(project, *args):
    return [each["id"] for each in project.json("artifacts", *args)]


def test_artifacts_are_filtered_searched_by_all_words_and_removed(project, add):
    add("Retry with back-off", "--type", "decision", "--title", "Policy", "--tags", "Net", "--task", "1")
    add("Never retry", "--type", "research", "--title", "Payments")
    assert found(project, "--type", "research") == ["A002"]
    assert found(project, "list", "--task", "T1") == found(project, "list", "--tag", "net") == ["A001"]
    assert found(project, "search", "RETRY policy") == found(project, "search", "back", "retry") == ["A001"]
    assert found(project, "search", "retry", "--task", "2") == []
    assert "no task 009" in project.run("artifacts", "list", "--task", "9", code=1).stderr
    assert "no task 009" in add("Text", "--type", "spec", "--title", "T", "--task", "9", code=1).stderr

    assert "no artifact A007" in project.run("artifacts", "remove", "A1,A7", code=1).stderr
    assert "not from your task" in project.run("artifacts", "remove", "A2", env=AGENT, code=1).stderr
    assert project.run("artifacts", "remove", "a2").stdout == "Removed A002 Payments\n"
    assert found(project) == ["A001"]
    assert "Never retry" in (project.team.artifacts / "archived/A002-payments.md").read_text()
    assert add("New", "--type", "spec", "--title", "T").stdout.startswith("ARTIFACT_ID=A003 ")


def test_front_matter_in_the_text_is_merged_and_not_doubled(project, add):
    add(
        "---\r\nid: A900\r\ntitle: Theirs\r\ntype: Spec\r\ntags: [a]\r\nowner: me\r\n---\r\nText\r\n",
        "--tags",
        "b",
    )
    text = (project.team.artifacts / "A001-theirs.md").read_text()
    assert text.startswith("---\nid: A001\ntype: spec\ntitle: Theirs\n")
    assert text.endswith("tags: [b, a]\nowner: me\n---\n\nText\n")
    add("---\nOnly a rule", "--type", "spec", "--title", "Rule")
    assert (project.team.artifacts / "A002-rule.md").read_text().endswith("\n\n---\nOnly a rule")
    add("No type", "--title", "T", code=64)


def test_an_agent_that_saves_an_artifact_again_makes_no_copy(project, add):
    flags = ("--type", "research", "--title", "Options")
    first, again = add("First", *flags, env=AGENT), add("Better", *flags, env=AGENT)
    assert first.stdout == again.stdout
    assert found(project, "search", "better") == ["A001"]
    add("Another view", *flags, env={"CMUX_TEAM_AGENT_ID": "001-tester"})
    assert found(project) == ["A001", "A002"]


def test_a_strange_file_among_the_artifacts_is_named_and_stops_no_other(project, add):
    add("Text", "--type", "spec", "--title", "Good")
    os.mkfifo(project.team.artifacts / "pipe.md")
    (project.team.artifacts / "loop.md").symlink_to("loop.md")
    (project.team.artifacts / os.fsdecode(b"caf\xe9.md")).write_text("")
    assert [bool(each["problems"]) for each in project.json("artifacts")] == [False, True, True, True]
