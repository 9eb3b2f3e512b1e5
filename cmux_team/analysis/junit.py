"""Reads JUnit XML, and finds the tests that ran on the base but no longer run."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from xml.parsers import expat

from junitparser import Error, Failure, JUnitXml, JUnitXmlError, Skipped, TestCase

from cmux_team.errors import TeamError
from cmux_team.model.change import Finding, TestChanges, TestStatus
from cmux_team.model.text import one_line

MAX_REPORT_BYTES = 100_000_000
_REMEDY = "Set `check_report` to the JUnit XML that `check` writes."
_UNNAMED = "*"  # stands for a class's parameterised tests, where the report does not name their methods
_FIRST_UNNAMED_CASE = re.compile(r"(.*?::)\[1\] ")
# How runners name one case of a test, and what is left without the parameters. Each is applied in turn.
_PARAMETERS = [
    (re.compile(pattern, re.DOTALL), replacement)
    for pattern, replacement in (
        (r"::(\[\d+\] |\d+(:| [-=]+>) |repetition \d+ of \d+).*", f"::{_UNNAMED}"),  # Gradle
        (r"(::[\w.+<>]+) ?[({\[](.*[)}\]]|.*\[\d+\] .*)$", r"\1"),  # Maven, TestNG, xUnit.net, NUnit
        (r" ?\[.*\]$|(?<=\w)\([\w, .\[\]]*\)(\[\d+\])?$", ""),  # pytest, Spock
        (r"(::Test\w*)/.*", r"\1"),  # a subtest in Go
        (r"(::\w+)/\d+$", r"\1"),  # GoogleTest
        (r" with data set [#\"].*", ""),  # PHPUnit
        (r"::case_\d+\w*$", "::case"),  # rstest
        (r"(?<=[\w;]@)[0-9a-f]{5,8}\b|(?<=0x)[0-9a-f]{8,}\b", ""),  # an object's address, new in each run
    )
]
_PLACEHOLDER = re.compile(r"%[a-z#]|[$#]\{[^}]*\}|\$[\w.]+")


_WORSE = {TestStatus.SKIPPED: "is now skipped", TestStatus.FAILED: "now fails, though the check passes"}


def read_report(xml_documents: Iterable[bytes]) -> dict[str, TestStatus]:
    """Each test as `class::name`. Of several tests with one name, the second is `name[2]`, and so on."""
    report = {}
    seen: Counter[str] = Counter()
    for document in xml_documents:
        for case in _read_cases(document):
            name = "::".join(dict.fromkeys(filter(None, (case.classname, case.name))))
            seen[name] += 1
            report[name if seen[name] == 1 else f"{name}[{seen[name]}]"] = _status(case)
    return report


def _read_cases(document: bytes) -> list[TestCase]:
    if len(document) > MAX_REPORT_BYTES:
        raise TeamError(f"The test report is larger than {MAX_REPORT_BYTES // 1_000_000} MB. {_REMEDY}")
    document = document.lstrip()
    try:
        _refuse_entities(document)
        root = JUnitXml.fromstring(document)
    except (expat.ExpatError, SyntaxError, ValueError, LookupError) as error:
        raise TeamError(f"The test report is not valid XML: {error}. {_REMEDY}") from None
    except JUnitXmlError:
        raise TeamError(
            f"The test report starts with neither <testsuites> nor <testsuite>. {_REMEDY}"
        ) from None
    # Iterating over suites would miss the cases that Node's runner writes outside any suite.
    elements = root._elem.iter("testcase")
    return [TestCase.fromelem(element) for element in elements]  # type: ignore[no-untyped-call]


def _refuse_entities(document: bytes) -> None:
    """Refuse XML that declares entities. They can expand to gigabytes, and no test runner writes them."""

    def refuse(*_: object) -> None:
        raise TeamError(f"The test report declares XML entities, which are not read. {_REMEDY}")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = refuse
    parser.Parse(document, True)


def _status(case: TestCase) -> TestStatus:
    if any(isinstance(result, Skipped) for result in case.result):
        return TestStatus.SKIPPED
    failed = any(isinstance(result, Failure | Error) for result in case.result)
    return TestStatus.FAILED if failed else TestStatus.PASSED


def statuses_of(source_names: Iterable[str], report: Mapping[str, TestStatus]) -> dict[str, TestStatus]:
    """For each of these tests that the report has. It failed if any case did, and was skipped if all were."""
    titles, found = _Titles(source_names), defaultdict(set)
    for report_name, status in report.items():
        for name in titles.find(_without_parameters(report_name)):
            found[name].add(status)
    order = (TestStatus.FAILED, TestStatus.PASSED, TestStatus.SKIPPED)
    return {name: min(statuses, key=order.index) for name, statuses in found.items()}


def merge_reports(
    ancestor: Mapping[str, TestStatus], ours: Mapping[str, TestStatus], theirs: Mapping[str, TestStatus]
) -> dict[str, TestStatus]:
    """What a merge of the two sides should report: for each test, what the side that changed it reports."""
    sides = {name: theirs if ours.get(name) == ancestor.get(name) else ours for name in (*ours, *theirs)}
    return {name: side[name] for name, side in sides.items() if name in side}


def compare_reports(
    base: Mapping[str, TestStatus], candidate: Mapping[str, TestStatus], changes: TestChanges
) -> list[Finding]:
    """Find the tests that no longer run, after a check that passed. `changes` names those that moved.

    What `changes` reports already is not repeated.
    """
    cases_before, cases_now = _running(base), _running(candidate)
    ran_before, runs_now = set(cases_before), set(cases_now)
    problems = _worse_cases(base, candidate)
    named = {_without_parameters(name) for name in problems}
    new_titles = Counter(_title(test) for test in runs_now - ran_before)
    replaced = _Titles(_replaced_tests(changes, runs_now))
    for test in sorted(ran_before - runs_now - named):
        if new_titles[_title(test)] > 0:  # it moved to another file or class
            new_titles[_title(test)] -= 1
        elif not replaced.find(test):
            problems[test] = "no longer runs"
    if cases_now.total() < cases_before.total():  # otherwise the cases may have gone to another test
        for test in sorted(((cases_before - cases_now).keys() & runs_now) - named):
            problems[test] = f"now has {cases_now[test]} of its {cases_before[test]} cases"
    unnamed_before, unnamed_now = _unnamed_tests(base), _unnamed_tests(candidate)
    if unnamed_now.total() < unnamed_before.total():
        for test in sorted(((unnamed_before - unnamed_now).keys() & runs_now) - named):
            problems[test] = f"now has {unnamed_now[test]} of its {unnamed_before[test]} parameterised tests"

    reported = _Titles(finding.test for finding in changes.findings)
    return [
        Finding("", 0, name, f"The test `{one_line(name, 200)}` ran on the base branch and {problem}.")
        for name, problem in problems.items()
        if not reported.find(_without_parameters(name))
    ]


def _worse_cases(base: Mapping[str, TestStatus], candidate: Mapping[str, TestStatus]) -> dict[str, str]:
    """The cases that fare worse now. A skipped one may only have moved, if a case was added before it."""
    before, now = (
        Counter((_without_parameters(name), status) for name, status in report.items())
        for report in (base, candidate)
    )

    def has_moved(test: str, status: TestStatus) -> bool:
        passed = (test, TestStatus.PASSED)
        return now[passed] > before[passed] and now[test, status] <= before[test, status]

    return {
        name: _WORSE[status]
        for name, status in candidate.items()
        if status in _WORSE
        and base.get(name, status) not in (status, TestStatus.SKIPPED)
        and not has_moved(_without_parameters(name), status)
    }


def _unnamed_tests(report: Mapping[str, TestStatus]) -> Counter[str]:
    """Count the parameterised tests that Gradle leaves unnamed: a class has one for each first case."""
    return Counter(match[1] + _UNNAMED for name in report if (match := _FIRST_UNNAMED_CASE.match(name)))


def _running(report: Mapping[str, TestStatus]) -> Counter[str]:
    """How many cases of each test ran."""
    return Counter(
        _without_parameters(name) for name, status in report.items() if status != TestStatus.SKIPPED
    )


def _replaced_tests(changes: TestChanges, runs_now: set[str]) -> list[str]:
    """The old names of the tests that run under another name now."""
    # A title with a placeholder gives other names when its table of cases changes.
    templates = [(name, name) for name in changes.changed if _PLACEHOLDER.search(name)]
    pairs = [*changes.renamed, *templates]
    new_titles = _Titles(new for _, new in pairs)
    running = {name for test in runs_now for name in new_titles.find(test)}
    return [old for old, new in pairs if new in running]


class _Titles:
    """Connects names in a report to names in the source. Runners differ in what they put before the title."""

    def __init__(self, source_names: Iterable[str]) -> None:
        self._plain: defaultdict[str, list[str]] = defaultdict(list)
        self._templates: dict[str, re.Pattern[str]] = {}
        for name in source_names:
            pieces = [_words(piece) for piece in _PLACEHOLDER.split(_title(name))]
            if len(pieces) == 1:
                self._plain[pieces[0]].append(name)
            elif any(pieces):
                self._templates[name] = re.compile(fnmatch.translate("*".join(["", *pieces])))

    def find(self, report_name: str) -> list[str]:
        """The source names whose title ends this name."""
        text = _words(report_name)
        endings = (text[word.start() :] for word in re.finditer(r"\S+", text))
        found = [name for ending in endings for name in self._plain.get(ending, ())]
        return found + [name for name, template in self._templates.items() if template.match(text)]


def _without_parameters(name: str) -> str:
    name = name if len(name) <= 1000 else name[:999] + name[-1]  # with its closing bracket
    for pattern, replacement in _PARAMETERS:
        name = pattern.sub(replacement, name)
    return name


def _title(name: str) -> str:
    return name.rpartition("::")[2]


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name))
