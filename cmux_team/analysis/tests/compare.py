"""Compares the tests before and after a change."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cmux_team.analysis.tests.configuration import compare_configuration, is_configuration
from cmux_team.analysis.tests.languages import Mark, language_of
from cmux_team.analysis.tests.matching import match_tests
from cmux_team.analysis.tests.outline import Definition, read_definitions
from cmux_team.analysis.tests.syntax import Unreadable
from cmux_team.model.change import FileChange, Finding, TestChanges
from cmux_team.model.text import one_line

_NEVER_COUNTS = (Mark.SKIPPED, Mark.EXPECTED_TO_FAIL, Mark.NOT_COLLECTED)


def concerns_tests(path: str, *, check: str = "") -> bool:
    """Whether `compare_tests` needs this file. With `check`, a script that it names counts too."""
    return language_of(path) is not None or is_configuration(path, check)


def compare_tests(changes: Sequence[FileChange], *, check: str) -> TestChanges:
    """Compare the tests.

    `check` is the project's test command, and tells which scripts and targets matter.
    """
    binary = [change for change in changes if _is_binary(change.old) or _is_binary(change.new)]
    changes = [
        FileChange(each.path, _clean(each.old), _clean(each.new)) for each in changes if each not in binary
    ]
    old, new, findings = _read_both_sides(changes)
    findings += [
        _not_compared(change.path, "is binary")
        for change in binary
        if change.old != change.new and (change.old or is_configuration(change.path, check))
    ]
    old_tests = [definition for definition in old if definition.is_test]
    new_tests = [definition for definition in new if definition.is_test]
    matches = match_tests(old_tests, new_tests)
    kept = set(matches.values())
    added = [test for test in new_tests if test not in kept]
    removed = [test for test in old_tests if test not in matches]

    old_helpers, new_helpers = _asserting_helpers(old), _asserting_helpers(new)
    findings += [_finding(test, test.line, "was removed") for test in removed]
    for before, after in matches.items():
        findings += _new_marks(before, after)
        findings += _lost_assertions(before, after, old_helpers, new_helpers)
    for test in added:
        findings += [_finding(test, line, mark) for mark, line in test.marks if mark is Mark.FOCUSED]
    findings += _emptied_helpers(old, new)
    findings += compare_configuration(changes, check)

    changed = [
        after for before, after in matches.items() if (before.name, before.code) != (after.name, after.code)
    ]
    return TestChanges(
        added=tuple(test.name for test in added),
        changed=tuple(sorted({test.name for test in changed})),
        removed=tuple(test.name for test in removed),
        findings=tuple(sorted(set(findings))),
        renamed=tuple(
            (before.name, after.name) for before, after in matches.items() if before.name != after.name
        ),
        skipped=tuple(test.name for test in added if any(mark in _NEVER_COUNTS for mark, _ in test.marks)),
    )


def _is_binary(text: str | None) -> bool:
    """Whether it is no text. It takes both a NUL and undecoded bytes, since source code may hold either."""
    return text is not None and "\0" in text and "\ufffd" in text


def _clean(text: str | None) -> str | None:
    """The text without a BOM, CRLF or NULs. A parser may take a NUL for the end of the file."""
    return text and text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\0", " ")


def _not_compared(path: str, reason: str) -> Finding:
    return Finding(path, 0, "", f"The file {reason}, so its tests could not be compared.", is_unknown=True)


def _read_both_sides(
    changes: Sequence[FileChange],
) -> tuple[list[Definition], list[Definition], list[Finding]]:
    old: list[Definition] = []
    new: list[Definition] = []
    findings = []
    for path, old_text, new_text in changes:
        language = language_of(path)
        if language is None or old_text == new_text:
            continue
        try:
            before = read_definitions(path, old_text or "", language)
            after = read_definitions(path, new_text or "", language)
        except Unreadable as reason:
            if old_text and "test" in f"{path} {old_text}".lower():
                findings.append(_not_compared(path, str(reason)))
        else:
            old += before
            new += after
    return old, new, findings


def _asserting_helpers(definitions: list[Definition]) -> set[str]:
    functions = [definition for definition in definitions if definition.is_function]
    direct = {function.title for function in functions if function.assertions}
    return direct | {function.title for function in functions if function.calls & direct}


def _emptied_helpers(old: list[Definition], new: list[Definition]) -> Iterator[Finding]:
    """Find the helpers that no longer assert. Tests may leave all their assertions to one function."""
    used = {callee for test in new if test.is_test for callee in test.calls}
    asserting = {each.name for each in old if each.is_function and each.assertions and each.title in used}
    for helper in new:
        is_emptied = not helper.assertions and (helper.idle_assertions or not helper.calls)
        is_in_test = any(outer.is_test for outer in helper.lineage)
        if helper.name in asserting and is_emptied and not is_in_test:
            message = (
                f"The helper `{one_line(helper.local_name, 200)}` is left with no assertion that can fail."
            )
            yield Finding(helper.path, helper.line, "", message)


def _new_marks(before: Definition, after: Definition) -> Iterator[Finding]:
    had = Counter(mark for mark, _ in before.marks)
    if had[Mark.SKIPPED]:
        had.update([Mark.SKIPPED_IF, Mark.EXPECTED_TO_FAIL])  # either is stronger than not running
    gained = Counter(mark for mark, _ in after.marks) - had
    for mark, line in dict(after.marks).items():
        if mark in gained:
            yield _finding(after, line, mark)


def _lost_assertions(
    before: Definition, after: Definition, old_helpers: set[str], new_helpers: set[str]
) -> Iterator[Finding]:
    asserted = before.assertions or before.calls & old_helpers
    asserts = after.assertions or after.calls & new_helpers
    if asserted and not asserts:
        yield _finding(after, after.line, "is left with no assertion that can fail")
    elif after.assertions < before.assertions and after.idle_assertions > before.idle_assertions:
        yield _finding(after, after.line, "has an assertion that can no longer fail")
    elif before.calls and not after.calls and not asserts:
        yield _finding(after, after.line, "no longer runs any code")


def _finding(test: Definition, line: int, what: str) -> Finding:
    return Finding(test.path, line, test.name, f"The test `{one_line(test.local_name, 200)}` {what}.")
