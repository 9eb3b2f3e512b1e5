"""Reads what real test runners write."""

import shutil
import subprocess
import sys
from xml.sax.saxutils import quoteattr

import pytest

from cmux_team.analysis.junit import compare_reports, read_report
from cmux_team.analysis.tests import compare_tests
from cmux_team.errors import TeamError
from cmux_team.model.change import FileChange

NO_CHANGES = compare_tests([], check="")
PYTHON = """import pytest
@pytest.mark.parametrize("n", [1, 2])
def test_cases(n): assert n
def test_old_name(): assert len("ab") == 2
def test_fails(): assert not object()
def test_hidden(): assert int("3")
@pytest.mark.skip
def test_skipped(): pass
"""
JAVASCRIPT = """import { describe, it, test } from "node:test";
test("outside a suite", () => {});
describe("cart", () => { it("adds up", () => { throw new Error("no") }); it.skip("later", () => {}) });
"""


def run_pytest(folder, text, *options):
    (folder / "test_a.py").write_text(text)
    command = [sys.executable, "-B", "-m", "pytest", "--junitxml=out.xml", *options]
    subprocess.run(command, cwd=folder, capture_output=True, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    return read_report([(folder / "out.xml").read_bytes()])


def test_of_pytests_changes_only_the_test_that_stopped_running_is_found(tmp_path):
    base = run_pytest(tmp_path, PYTHON)
    assert [base[f"test_a::test_{name}"] for name in ("cases[1]", "fails", "skipped")] == [
        "passed",
        "failed",
        "skipped",
    ]
    new = PYTHON.replace("[1, 2]", "[3, 4]").replace("old_name", "length").partition("@pytest.mark.skip")[0]
    changes = compare_tests([FileChange("test_a.py", PYTHON, new)], check="")
    [finding] = compare_reports(base, run_pytest(tmp_path, new, "-k", "not hidden"), changes)
    assert finding.message == "The test `test_a::test_hidden` ran on the base branch and no longer runs."


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_nodes_report_is_read(tmp_path):
    (tmp_path / "a.test.mjs").write_text(JAVASCRIPT)
    result = subprocess.run(["node", "--test", "--test-reporter=junit"], cwd=tmp_path, capture_output=True)
    report = {name.rpartition("::")[2]: status for name, status in read_report([result.stdout]).items()}
    assert report == {"outside a suite": "passed", "adds up": "failed", "later": "skipped"}


def test_a_case_taken_out_of_a_table_and_a_failure_that_the_check_hides_are_found():
    base = {"a::test_x[1]": "passed", "a::test_x[2]": "passed", "a::test_y": "passed"}
    findings = compare_reports(base, {"a::test_x[1]": "passed", "a::test_y": "failed"}, NO_CHANGES)
    assert [finding.message for finding in findings] == [
        "The test `a::test_y` ran on the base branch and now fails, though the check passes.",
        "The test `a::test_x` ran on the base branch and now has 1 of its 2 cases.",
    ]


def test_a_moved_test_passes_and_a_newly_skipped_one_does_not():
    base = {"a::test_x": "passed", "a::test_y[1]": "failed", "a::test_y[2]": "passed"}
    candidate = {"b::test_x": "passed", "a::test_y[1]": "skipped", "a::test_y[2]": "passed"}
    assert [finding.test for finding in compare_reports(base, candidate, NO_CHANGES)] == ["a::test_y[1]"]


def test_a_renamed_test_must_run_under_its_new_name():
    changes = NO_CHANGES._replace(renamed=(("a.test.js::cart::adds up", "a.test.js::cart::sums"),))
    assert compare_reports({"cart adds up": "passed"}, {"cart sums": "passed"}, changes) == []
    assert len(compare_reports({"cart adds up": "passed"}, {}, changes)) == 1


def test_a_subtest_in_go_is_a_parameter():
    assert compare_reports({"a/b::TestA/one": "passed"}, {"a/b::TestA/two": "passed"}, NO_CHANGES) == []


def test_a_table_of_cases_may_change():
    changes = NO_CHANGES._replace(changed=("a.test.js::doubles %d to %d",))
    assert compare_reports({"doubles 1 to 2": "passed"}, {"doubles 3 to 6": "passed"}, changes) == []


def test_what_the_diff_shows_is_not_reported_twice():
    changes = compare_tests([FileChange("test_a.py", "def test_x(): assert f()", "")], check="")
    assert compare_reports({"test_a::test_x": "passed"}, {}, changes) == []


def test_tests_with_one_name_are_all_kept():
    document = (
        b'\xef\xbb\xbf<testsuite><testcase name="a"/><testcase name="a"><error/></testcase></testsuite>'
    )
    assert read_report([document]) == {"a": "passed", "a[2]": "failed"}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"", "not valid XML"),
        (b"<testsuite><testcase>", "not valid XML: no element found: line 1"),
        (b"<html/>", "neither <testsuites>"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "declares XML entities"),
    ],
)
def test_a_bad_report_is_refused_with_its_cause(document, cause):
    with pytest.raises(TeamError, match=cause):
        read_report([document])


def report_of(*names):
    cases = "".join(f'<testcase classname="shop.CartTest" name={quoteattr(name)}/>' for name in names)
    return read_report([f"<testsuite>{cases}</testsuite>".encode()])


@pytest.mark.parametrize(
    "shape",
    [
        "[{n}] {value}",
        "[{n}] user=User@{address}, tags=[{value}]",
        "{n} ==> {value}",
        "repetition {n} of {total}",
        "adds(String)[{n}]",
        "adds(String) [{n}] {value}",
        "adds{{String}}[{n}]",
        "adds[{n}]({value}, User@{address})",
        "adds up [item: {value}, #{n}]",
        'Shop.CartTest.Adds(item: "{value}")',
        'testAdds with data set "{value}"',
        "Adds/{n}",
        "adds::case_{n}_{value}",
        "adds for User@{address} in turn",
        "is expected to eq #<User:0x0000{address}>",
    ],
)
def test_a_case_may_be_added_in_front_but_not_taken_away(shape):
    def run(values):
        addresses = (f"{0x6D06D69C + 97 * len(values) + n:x}" for n in range(len(values)))
        rows = enumerate(zip(values, addresses, strict=True), 1)
        return report_of(*(shape.format(n=n, value=v, address=a, total=len(values)) for n, (v, a) in rows))

    assert compare_reports(run("ab"), run("zab"), NO_CHANGES) == []
    [finding] = compare_reports(run("ab"), run("b"), NO_CHANGES)
    assert "now has 1 of its 2" in finding.message


def test_a_parameterised_test_that_stops_running_under_gradle_is_not_hidden_by_new_cases():
    base, candidate = report_of("[1] a", "[1] x"), report_of("[1] a", "[2] b", "[3] c")
    [finding] = compare_reports(base, candidate, NO_CHANGES)
    assert "now has 1 of its 2 parameterised tests" in finding.message


def test_a_skipped_case_may_be_renumbered():
    base = {"a::x[1]": "skipped", "a::x[2]": "passed"}
    candidate = {"a::x[1]": "passed", "a::x[2]": "skipped", "a::x[3]": "passed"}
    assert compare_reports(base, candidate, NO_CHANGES) == []
