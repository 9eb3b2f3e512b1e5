"""Finds what the resolution of a conflict drops from the base's side of one file."""

import re
from collections import Counter
from typing import NamedTuple

_TOKEN = re.compile(
    r"\w+|[-+*/%<>=!&|^~?]+"
)  # without spaces, brackets, commas and quotes: formatters move those
MAX_COMPARISONS = 2_000_000  # lines in question times lines in the file; past this, only equal lines match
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
    written_by_us = _without(_lines(ours), ancestor_lines)
    not_from_base = _without(resolved_lines, base_lines)
    # If the base moved or copied a line that we deleted, its absence is our own change.
    deleted_by_us = _without(ancestor_lines, _lines(ancestor if ours is None else ours))
    excused = _counts(deleted_by_us) & _counts(gained)
    lost = _take(gained, _counts(base_lines) - _counts(resolved_lines) - excused)
    restored = _take(not_from_base, _counts(deleted) - _counts(written_by_us))

    size = max(len(ancestor_lines), len(base_lines), len(resolved_lines))
    if (len(lost) + len(restored)) * size <= MAX_COMPARISONS:
        ancestor_text, base_text, resolved_text = map(_joined, (ancestor_lines, base_lines, resolved_lines))
        rewritten = _without(not_from_base, deleted)
        # Tokens that are still there in the same order were only wrapped differently.
        lost = [line for line in lost if _occurs(line, resolved_text) < _occurs(line, base_text)]
        restored = [line for line in restored if _occurs(line, base_text) < _occurs(line, ancestor_text)]
        lost = [line for line in lost if not _is_combined(line, deleted, rewritten, written_by_us)]
        # The old form of a line whose edit was dropped is no second loss.
        restored = [line for line in restored if not _closest(line, lost)]
    return [
        *(DroppedLine(line.number, line.text) for line in lost),
        *(DroppedLine(line.number, line.text, restored=True) for line in restored),
    ]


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
