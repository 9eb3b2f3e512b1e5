"""Compares the tests before and after a change, allowing for renames, moves, merges and splits."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence

from cmux_team.analysis.tests.configuration import compare_configuration, is_configuration
from cmux_team.analysis.tests.languages import ASSERTION_CALLEE, Mark, Unreadable, language_of
from cmux_team.analysis.tests.outline import Definition, read_definitions
from cmux_team.model.change import FileChange, Finding, TestChanges
from cmux_team.model.text import one_line

MAX_COMPARISONS = 100_000  # past this, only tests with the same title or the same code are matched
_SIMILAR = 0.8  # the overlap of the code, plus half the overlap of the titles
_MERGED = 0.85  # the share of an old test's words that the test that replaces it must have
_SPLIT = 0.7  # the same, for the tests that it was split into

_SAME: tuple[Callable[[Definition], Hashable], ...] = (
    lambda test: (test.name, test.code),
    lambda test: test.name,
    lambda test: (test.title, test.code),
    lambda test: test.code,
    lambda test: test.local_name,
    lambda test: _title_words(test),
)

_NEVER_COUNTS = (Mark.SKIPPED, Mark.EXPECTED_TO_FAIL, Mark.NOT_COLLECTED)


def match_tests(old: list[Definition], new: list[Definition]) -> dict[Definition, Definition]:
    """Maps each old test that still exists to its new form."""
    matches: dict[Definition, Definition] = {}
    for key in _SAME:
        candidates: defaultdict[Hashable, deque[Definition]] = defaultdict(deque)
        for test in _unclaimed(new, matches):
            candidates[key(test)].append(test)
        for test in old:
            if test not in matches and (same := candidates[key(test)]):
                matches[test] = same.popleft()

    lost = [test for test in old if test not in matches]
    added = _unclaimed(new, matches)
    edited = {after: before for before, after in matches.items() if before.code != after.code}
    if len(lost) * (len(added) + len(edited)) <= MAX_COMPARISONS:
        matches |= _match_similar(lost, added)
        gains = {test: test.words for test in added}
        gains |= {after: after.words - before.words for after, before in edited.items()}
        matches |= _match_merged([test for test in lost if test not in matches], gains, old)
        matches |= _match_split([test for test in lost if test not in matches], added)
    # A test that only holds other tests lives on in them.
    for before, after in list(matches.items()):
        if before.parent and before.parent.is_test:
            matches.setdefault(
                before.parent, after.parent if after.parent and after.parent.is_test else after
            )
    return matches


def _unclaimed(new: list[Definition], matches: dict[Definition, Definition]) -> list[Definition]:
    claimed = set(matches.values())
    return [test for test in new if test not in claimed]


def _match_similar(lost: list[Definition], added: list[Definition]) -> dict[Definition, Definition]:
    titles = {test: Counter(_title_words(test)) for test in lost + added}
    scored = []
    for before in lost:
        for after in added:
            score = _overlap(before.words, after.words) + _overlap(titles[before], titles[after]) / 2
            if score >= _SIMILAR and not _tests_other_code(before, after):
                scored.append((score, before, after))
    matches: dict[Definition, Definition] = {}
    claimed = set()
    for _, before, after in sorted(scored, key=lambda entry: -entry[0]):
        if before not in matches and after not in claimed:
            matches[before] = after
            claimed.add(after)
    return matches


def _tests_other_code(before: Definition, after: Definition) -> bool:
    """Whether two tests that look alike call different code, and so are not the same test."""
    old_calls, new_calls = (
        {callee for callee in test.calls if not re.search(ASSERTION_CALLEE + "|^to[A-Z]", callee)}
        for test in (before, after)
    )
    if not old_calls or not new_calls or old_calls & new_calls:
        return False
    old_words, new_words = (
        [word for word in re.findall(r"\w+", test.text) if word not in test.calls] for test in (before, after)
    )
    return old_words != new_words


def _match_merged(
    lost: list[Definition], gains: dict[Definition, Counter[str]], old: list[Definition]
) -> dict[Definition, Definition]:
    """Match the old tests that became one with parameters.

    That one has their words, and gained the rare ones.
    """
    tests_with = Counter(word for test in old for word in test.words)
    matches = {}
    for before in lost:
        words = set(before.words)
        rarest = min((tests_with[word] for word in words), default=0)
        rare = {word for word in words if tests_with[word] == rarest}
        for after, gained in gains.items():
            has_most = len(words & after.words.keys()) >= _MERGED * len(words)
            if (
                has_most
                and 2 * len(rare & gained.keys()) > len(rare)
                and not _tests_other_code(before, after)
            ):
                matches[before] = after
                break
    return matches


def _match_split(lost: list[Definition], added: list[Definition]) -> dict[Definition, Definition]:
    """Match an old test that became several. They have titles like its own, and together have its words."""
    titles = {test: set(_title_words(test)) for test in lost + added}
    matches = {}
    for before in lost:
        parts = [after for after in added if 2 * len(titles[before] & titles[after]) > len(titles[before])]
        words = {word for part in parts for word in part.words}
        if len(parts) > 1 and len(words & before.words.keys()) >= _SPLIT * len(before.words):
            matches[before] = max(parts, key=lambda part: _overlap(before.words, part.words))
    return matches


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    """From 0 to 1: the Dice coefficient of the two sets of words."""
    return 2 * len(first.keys() & second.keys()) / (len(first) + len(second) or 1)


def _title_words(test: Definition) -> tuple[str, ...]:
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[^\W_a-z]+", test.title))
    return tuple(word for word in words if word not in ("test", "should"))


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
