"""Finds what became of each old test, allowing for renames, moves, merges and splits."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable

from cmux_team.analysis.tests.languages import ASSERTION_CALLEE
from cmux_team.analysis.tests.outline import Definition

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
