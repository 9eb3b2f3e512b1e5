"""Counts the tests of a check, from its reports or from the summaries that test runners print."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cmux_team.analysis.junit import read_report
from cmux_team.model.change import TestStatus
from cmux_team.model.text import without_terminal_escapes

# Each has the group `skipped`, and either `ran` or a `total` that includes the skipped tests.
_SUMMARIES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # pytest
        r"^(?:=+ )?(?=\d+ (?:passed|skipped))(?:(?P<ran>\d+) passed(?:, )?)?"
        r"(?:(?P<skipped>\d+) skipped)?.* in \d",
        # unittest
        r"^Ran (?P<total>\d+) tests? in .*\n\n.*?(?:skipped=(?P<skipped>\d+).*)?$",
        # Node.js
        r"^[#\u2139] tests (?P<total>\d+)\n(?:.*\n){1,5}?[#\u2139] skipped (?P<skipped>\d+)",
        # Jest
        r"^Tests: +(?:(?P<skipped>\d+) skipped, )?.*?(?P<total>\d+) total",
        # Vitest
        r"^ +Tests +(?:\d+ passed[ |]*)?(?:(?P<skipped>\d+) skipped)?.*\((?P<total>\d+)\)",
        # Mocha
        r"^ +(?P<ran>\d+) passing .*(?:\n +(?P<skipped>\d+) pending)?",
        # Cargo
        r"^test result: ok\. (?P<ran>\d+) passed; \d+ failed; (?P<skipped>\d+) ignored",
        # Maven
        r"Tests run: (?P<total>\d+), Failures: \d+, Errors: \d+, Skipped: (?P<skipped>\d+)$",
        # RSpec
        r"^(?P<total>\d+) examples?, \d+ failures?(?:, (?P<skipped>\d+) pending)?",
        # Minitest
        r"^(?P<total>\d+) runs, .* (?P<skipped>\d+) skips",
    )
]


class Counts(NamedTuple):
    ran: int
    skipped: int


def count_tests(reports: Iterable[bytes], output: str) -> Counts | None:
    """For a check that passed. None if neither the reports nor the output tell."""
    found = filter(None, (_in_reports(list(reports)), _in_output(output)))
    # Of several runners in one check, only some may write a report, and only some a known summary.
    return max(found, key=sum, default=None)


def _in_reports(reports: list[bytes]) -> Counts | None:
    statuses = list(read_report(reports).values())
    skipped = statuses.count(TestStatus.SKIPPED)
    return Counts(len(statuses) - skipped, skipped) if reports else None


def _in_output(output: str) -> Counts | None:
    text = "\n".join(line[:300] for line in without_terminal_escapes(output).splitlines())
    matches = [match for summary in _SUMMARIES for match in summary.finditer(text)]
    ran = skipped = 0
    for match in matches:
        numbers = {name: int(digits) for name, digits in match.groupdict("0").items()}
        # unittest counts a class that it skips whole as one skip and no test.
        ran += numbers["ran"] if "ran" in numbers else max(numbers["total"] - numbers["skipped"], 0)
        skipped += numbers["skipped"]
    return Counts(ran, skipped) if matches else None
