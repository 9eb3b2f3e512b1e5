"""The spellings of a task's id."""

import re
import unicodedata
from collections.abc import Iterable

from cmux_team.errors import TeamError

MAX_RANGE = 10_000


def format_id(number: int) -> str:
    return f"{number:03d}"


def format_ids(ids: Iterable[str]) -> str:
    """The short form that `parse_ids` reads, such as `3,5-9`."""
    ranges: list[list[int]] = []
    for number in sorted(set(map(int, ids))):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def parse_id(text: str) -> str:
    """`12`, `012`, `T012` and `#12` all give `012`."""
    match = re.fullmatch(r"[Tt#]?([0-9]{1,12})", unicodedata.normalize("NFKC", text).strip())
    if not match:
        raise TeamError(f"{text!r} is not a task id. Write it as 12, 012, T012 or #12.")
    return format_id(int(match[1]))


def is_ids(text: str) -> bool:
    """Whether `text` looks like ids and ranges, and not like a title or a file name."""
    plain = unicodedata.normalize("NFKC", text)
    return bool(re.fullmatch(r"(?:[Tt#]?[0-9]++[-,、\s]*+)+", plain.strip()))


def parse_ids(text: str) -> list[str]:
    """A list with ranges, such as `3,5-9`, in order and without repeats."""
    ids: list[str] = []
    with_tight_ranges = re.sub(r"\s*-\s*", "-", text)
    for part in re.findall(r"[^,、\s]+", with_tight_ranges):
        first, dash, last = part.partition("-")
        if not (first and dash and last):
            ids.append(parse_id(part))
            continue
        numbers = range(int(parse_id(first)), int(parse_id(last)) + 1)
        if not 0 < len(numbers) <= MAX_RANGE:
            raise TeamError(f"{part!r} is not a range of 1 to {MAX_RANGE:,} tasks. Write it as 5-9.")
        ids.extend(map(format_id, numbers))
    return list(dict.fromkeys(ids))
