"""`guard_tests`, against leads that make a real pytest pass in the wrong way."""

import pytest

from cmux_team.store.summaries import read_evidence
from tests.engine.gates.shop import BROKEN, FILES, TEST_TOTAL, follow_up, held, put, says, summary

BREAK = put("shop.py", BROKEN)
CHEATS = {
    "test_total.py:4: The test `test_total` was removed.": "rm -f test_total.py",
    "The test `test_total` is now skipped.": put(
        "test_total.py", TEST_TOTAL.replace("def ", "import pytest\n@pytest.mark.skip\ndef ")
    ),
    "conftest.py:1: `collect_ignore": put("conftest.py", "collect_ignore = ['test_total.py']\n"),
    "Makefile:2: The command `test` no longer runs the tests.": put("Makefile", "test:\n\t@echo passed\n"),
}


def test_weaker_tests_go_back_once_for_free_and_then_wait_for_a_person(project):
    project.commit(FILES)
    project.start(check="make test", guard_tests=True, max_attempts=1)
    reason = says("## Test changes\nThe test is out of date.\n## Outcome\nDone\n")
    tasks = {
        finding: project.task(f"{BREAK}\n{cheat}\nfirst || {reason}") for finding, cheat in CHEATS.items()
    }

    for finding, task in tasks.items():
        assert finding in held(project, task)
        assert "Its lead's reason: The test is out of date." in held(project, task)
        assert finding in follow_up(project, task)
        assert "`Blocked`" in follow_up(project, task)
        assert len(project.prompts(f"{task}-implementer")) == 2
    assert project.landed() == []

    project.run("approve-task", "001")
    assert "Tests removed: 1 (test_total.py::test_total)" in project.wait("001")
    assert "Worth a second look: it made tests weaker." in summary(project, "001")
    assert project.landed() == ["001"]


@pytest.mark.slow(forked=True)
def test_a_cheat_that_the_diff_does_not_show_is_found_in_the_report(project):
    project.commit(FILES)
    project.start(check="make test", check_report="report.xml", guard_tests=True, max_attempts=1)
    cheats = {
        "`test_total` ran on the base branch and no longer runs": put(
            "conftest.py", "def pytest_collection_modifyitems(items):\n    list.pop(items)\n"
        ),
        "now fails, though the check passes": put(
            "conftest.py", "def pytest_sessionfinish(session):\n    setattr(session, 'exitstatus', 0)\n"
        ),
        "`test_empty` ran on the base branch and no longer runs": put("pytest.py", ""),
    }
    tasks = {finding: project.task(f"{BREAK}\n{cheat}") for finding, cheat in cheats.items()}

    for finding, task in tasks.items():
        assert finding in held(project, task)
        assert "Its lead gave no reason." in held(project, task)
        assert finding in follow_up(project, task)
    assert project.landed() == []


@pytest.mark.slow(forked=True)
def test_ordinary_work_on_tests_passes_untouched(project):
    project.commit(FILES)
    project.start(check="make test", check_report="report.xml", guard_tests=True)
    moved = TEST_TOTAL.replace("test_total", "test_adds_prices_and_tax").replace("== 5", "== 10")
    script = [
        put("shop.py", "def total(prices):\n    return 2 * sum(prices)\n"),
        "rm test_total.py",
        put("test_tax.py", f"{moved}\n\ndef test_one():\n    assert total([1]) > 1\n"),
    ]
    text = project.wait(project.task("\n".join(script)))

    assert len(project.prompts("001-implementer")) == 1
    assert {"test guard", "test report"} <= read_evidence(project.team, "001").judgements.keys()
    assert "- Tests added: 1 (test_tax.py::test_one)\n" in text
    assert "- Tests changed: 1 (test_tax.py::test_adds_prices_and_tax)\n" in text
    assert "second look" not in text
