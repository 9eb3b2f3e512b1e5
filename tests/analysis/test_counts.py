"""How many tests a check ran and skipped."""

import pytest

from cmux_team.analysis.tests.counts import count_tests

REPORT = b'<testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase></testsuite>'
CARGO = "test result: ok. {} passed; 0 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s\n"


@pytest.mark.parametrize(
    "output",
    [
        "\x1b[32m===== 3 passed, 2 skipped, 1 warning in 0.12s =====\x1b[0m\r\n",
        "Ran 5 tests in 0.001s\n\nOK (skipped=2)\n",
        "# tests 5\n# suites 0\n# pass 3\n# fail 0\n# cancelled 0\n# skipped 2\n# todo 0\n",
        "Test Suites: 1 passed, 1 total\nTests:       2 skipped, 3 passed, 5 total\n",
        " Test Files  1 passed (1)\n      Tests  3 passed | 2 skipped (5)\n",
        "  3 passing (4ms)\n  2 pending\n",
        CARGO.format(1) + CARGO.format(2),
        "[INFO] Tests run: 5, Failures: 0, Errors: 0, Skipped: 2, Time elapsed: 0.1 s -- in ShopTest\n"
        "[INFO] Tests run: 5, Failures: 0, Errors: 0, Skipped: 2\n",
        "5 examples, 0 failures, 2 pending\n",
        "5 runs, 9 assertions, 0 failures, 0 errors, 2 skips\n",
    ],
)
def test_a_runners_summary_is_read(output):
    assert count_tests([], output) == (3, 2)


def test_the_report_counts_unless_the_output_shows_more_tests():
    assert count_tests([REPORT], "") == (1, 1)
    assert count_tests([REPORT], "1 passed, 1 skipped in 0.1s\n  4 passing (1ms)\n") == (5, 1)


def test_no_summary_is_not_the_same_as_no_tests():
    assert count_tests([], "ok  \tshop\t0.002s\n") is None
    assert count_tests([], "Ran 0 tests in 0.000s\n\nOK\n") == (0, 0)
