"""Comments on lines go back to the lead with the code that they point at."""

import pytest

from cmux_team.actions.review import LineComment, parse_comment, quote_comments
from cmux_team.errors import TeamError
from cmux_team.model.events import Rejected
from cmux_team.store.history import History
from cmux_team.views.diff import find_comparison


@pytest.mark.parametrize(
    ("given", "comment"),
    [
        ("app.py:12:Rename this", LineComment("app.py", 12, "Rename this")),
        (" my file.py: 3: As in b.py:7: no\nmore ", LineComment("my file.py", 3, "As in b.py:7: no\nmore")),
        ("a:b.py:-4:Keep it", LineComment("a:b.py", 4, "Keep it", is_on_old_side=True)),
    ],
)
def test_a_comment_is_read_as_people_type_it(given, comment):
    assert parse_comment(given) == comment


@pytest.mark.parametrize("given", ["", "Rename this", "app.py:12", "app.py:twelve:No", ":1:No"])
def test_what_is_no_comment_is_refused_with_the_form(given):
    with pytest.raises(TeamError, match="FILE:LINE:TEXT"):
        parse_comment(given)


@pytest.mark.slow(forked=True)
def test_comments_are_checked_and_quoted_and_reach_the_lead_after_a_kill(project):
    project.commit({"old.txt": "gone\n", "numbers.txt": "nought\n"})
    script = r"""
        first || { heard 'Not nine'; echo fixed > numbers.txt; exit; }
        seq 20 > numbers.txt; rm old.txt; printf 'a\r\n```\r\n' > 'ä b.md'; printf '\0' > image
    """
    task = project.start(approve=True).task(script)
    project.attention("approval")

    def quote(given):
        return quote_comments(project.team, task, [parse_comment(given)])

    assert quote("b/ä b.md:1:Why?") == "ä b.md:1\n\n```\n> 1 | a\n  2 | ```\n```\n\nWhy?"
    assert "old.txt:1 before the change\n\n```\n> 1 | gone\n" in quote("./old.txt:1:Keep it")
    assert "> 1 | nought" in quote("numbers.txt:-1:Keep it")
    for given, problem in {
        "README.md:1:No": "did not change 'README.md'. It changed image, numbers.txt",
        "numbers.txt:21:No": "no line 21: it has 20",
        "numbers.txt:0:No": "no line 0",
        "ä b.md:-1:No": "no line 1 before the change",
        "numbers.txt:1: ": "is empty",
        "image:1:No": "not text",
    }.items():
        with pytest.raises(TeamError, match=problem):
            quote(given)
    comment = ("--comment", "numbers.txt:9:Not nine")
    assert "--reject" in project.run("approve-task", task, *comment, code=64).stderr
    with pytest.raises(TeamError, match="has changed since"):
        project.arrange("approve-task", task, "--reject", "", "--revision", 99, *comment)

    project.kill_manager()
    project.run("approve-task", task, "--reject", "Nearly", *comment)
    project.run("await-task", task, "--until-attention", "--timeout", 90, code=3)
    told = project.prompts(f"{task}-implementer")[-1]
    assert (
        "Nearly\n\nnumbers.txt:9\n\n```\n   7 | 7\n   8 | 8\n>  9 | 9\n  10 | 10\n  11 | 11\n```\n\nNot nine"
        in told
    )
    project.arrange("approve-task", task)
    project.run("await-task", task, "--until-attention", "--timeout", 90)
    assert "> 1 | fixed" in quote("numbers.txt:1:And after it has landed")


@pytest.mark.slow(forked=True)
def test_a_comment_stays_with_the_code_that_was_read_after_a_rename_and_a_newer_base(project):
    numbers = "".join(f"line {number}\n" for number in range(1, 31))
    project.commit({"kept.txt": numbers, "old.txt": numbers.upper()})
    script = "sed -i 's/^line 20/twenty/' kept.txt; git mv old.txt new.txt; sed -i /20/d new.txt"
    task = project.start(approve=True).task(script)
    project.attention("approval")
    project.run("diff", task)
    read = find_comparison(project.team, task)
    project.commit({"kept.txt": "one more\n" * 5 + numbers})
    project.run("take-task", task)
    project.attention("taken")
    project.run("submit-task", task)
    project.attention("approval")
    assert find_comparison(project.team, task).old != read.old

    project.run(
        "approve-task", task, "--reject", "", "--comment", "kept.txt:20:Why?", "--comment", "new.txt:-20:Keep"
    )
    told = History(project.team).events(task, kinds=(Rejected,))[-1].reason
    assert "kept.txt:20, as it was when it was read" in told
    assert "> 20 | twenty\n" in told
    assert "old.txt:20 before the change\n" in told
    assert "> 20 | LINE 20\n" in told
