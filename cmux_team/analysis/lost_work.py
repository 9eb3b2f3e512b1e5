"""Finds what the resolution of a conflict drops from the base's side of one file."""

import re
from collections import Counter
from typing import NamedTuple

_TOKEN = re.compile(
    r"\w+|[-+*/%<>=!&|^~?]+"
)  # without spaces, brackets, commas and quotes: formatters move those
MAX_COMPARISONS = 500_000  # past this, a line counts as kept only if its tokens are there in order
_SIMILAR = 0.5


class DroppedLine(NamedTuple):
    line: int  # in the base; in the resolved file if `restored`
    text: str
    restored: bool = False  # the base had deleted this line, and the resolution has it again


class _Line(NamedTuple):
    number: int
    text: str
    tokens: tuple[str, ...]


def dropped_lines(
    ancestor: str | None, base: str | None, resolved: str | None, ours: str | None = None
) -> list[DroppedLine]:
    """The base's changes since `ancestor` that `resolved` no longer has. None is an absent file.

    `ours` is the lead's side before the merge. With it, the lead's own lines are not mistaken for the base's.
    """
    ancestor_lines, base_lines, resolved_lines = _lines(ancestor), _lines(base), _lines(resolved)
    gained, deleted = _without(base_lines, ancestor_lines), _without(ancestor_lines, base_lines)
    missing = _counts(base_lines) - _counts(resolved_lines)
    new_in_resolution = _without(resolved_lines, base_lines)
    rewritten = _without(new_in_resolution, deleted)
    lost = _take(gained, missing)
    can_compare = len(lost) * (len(deleted) + len(rewritten)) <= MAX_COMPARISONS

    ancestor_text, base_text, resolved_text = map(_joined, (ancestor_lines, base_lines, resolved_lines))
    replaced_by_ours = _without(_lines(ours), ancestor_lines)
    dropped = []
    for line in lost:
        is_reformatted = can_compare and _occurs(line, resolved_text) >= _occurs(line, base_text)
        if not is_reformatted and not (
            can_compare and _is_combined(line, deleted, rewritten, replaced_by_ours)
        ):
            dropped.append(DroppedLine(line.number, line.text))

    # The old form of a line that the base edited is no separate loss.
    undone = _counts(deleted) - _counts(replaced_by_ours)
    restored = _take(new_in_resolution, undone)
    is_small = len(restored) * (len(gained) + 1) <= MAX_COMPARISONS
    for line in restored:
        was_edited = is_small and dropped and _closest(line, lost)
        was_reformatted = is_small and _occurs(line, base_text) >= _occurs(line, ancestor_text)
        if not was_edited and not was_reformatted:
            dropped.append(DroppedLine(line.number, line.text, restored=True))
    return dropped


def _is_combined(line: _Line, deleted: list[_Line], rewritten: list[_Line], ours: list[_Line]) -> bool:
    """Whether the resolution has the base's edit in a line that the lead edited too."""
    original = _closest(line, deleted)
    tokens = Counter(line.tokens)
    old_tokens = Counter(original.tokens if original else ())
    added, removed = tokens - old_tokens, old_tokens - tokens
    untouched = {each.tokens for each in ours}
    for index, candidate in enumerate(rewritten):
        if _similarity(line, candidate) < _SIMILAR / 2:
            continue
        has = Counter(candidate.tokens)
        if has >= tokens and not any(has[token] > tokens[token] for token in removed):
            return True
        if candidate.tokens in untouched:
            continue
        if original:
            # A formatter may have wrapped the combined line.
            wrapped = Counter(token for each in rewritten[index : index + 12] for token in each.tokens)
            for found in (has, wrapped):
                has_added = all(found[token] >= tokens[token] for token in added)
                if has_added and all(found[token] <= tokens[token] for token in removed):
                    return True
        elif ours and _similarity(line, candidate) >= 0.7:
            return True  # the base's new line, adapted to the lead's change, such as a rename
    return False


def _lines(text: str | None) -> list[_Line]:
    numbered = enumerate((text or "").removeprefix("\ufeff").split("\n"), 1)
    lines = (_Line(number, line.rstrip("\r"), tuple(_TOKEN.findall(line))) for number, line in numbered)
    return [line for line in lines if line.tokens]


def _counts(lines: list[_Line]) -> Counter[tuple[str, ...]]:
    return Counter(line.tokens for line in lines)


def _without(lines: list[_Line], others: list[_Line]) -> list[_Line]:
    """The lines that `others` lacks. Order does not matter, so a moved line is not among them."""
    return _take(lines, _counts(lines) - _counts(others))


def _take(lines: list[_Line], wanted: Counter[tuple[str, ...]]) -> list[_Line]:
    left = wanted.copy()
    taken = []
    for line in reversed(lines):
        if left[line.tokens] > 0:
            left[line.tokens] -= 1
            taken.append(line)
    return taken[::-1]


def _joined(lines: list[_Line]) -> str:
    return "".join(f" {token} " for line in lines for token in line.tokens)


def _occurs(line: _Line, joined: str) -> int:
    return joined.count(_joined([line]))


def _similarity(first: _Line, second: _Line) -> float:
    one, other = set(first.tokens), set(second.tokens)
    return 2 * len(one & other) / (len(one) + len(other))


def _closest(line: _Line, others: list[_Line]) -> _Line | None:
    closest = max(others, key=lambda other: _similarity(line, other), default=None)
    return closest if closest and _similarity(line, closest) >= _SIMILAR else None
