"""Turns what users and agents wrote into text that is safe and short enough to show."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~])?")
_CODE_BLOCK = re.compile(r"^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^ {0,3}(?P<level>#{1,6})[ \t]+(?P<text>.*)$", re.MULTILINE)


def without_terminal_escapes(text: str) -> str:
    """Drop the codes that set colours or a window's title, or move the cursor."""
    return _TERMINAL_ESCAPE.sub("", text)


def printable(text: str) -> str:
    """Spell out control characters, so that no terminal obeys them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def valid_text(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, so that it can be stored and shown."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def whole_characters(text: str) -> str:
    """Join the UTF-16 halves of a character that came in two pieces, and replace a half that is alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fenced(text: str) -> str:
    """The text in a Markdown code block, with a fence longer than any backticks inside it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    cleaned = text.replace("\r\n", "\n").replace("\0", "").strip("\n")
    return f"{fence}\n{cleaned}\n{fence}"


def headings(markdown: str) -> list[re.Match[str]]:
    """Each heading outside code blocks, with the groups `level` and `text`."""
    return list(HEADING.finditer(_CODE_BLOCK.sub(lambda block: " " * len(block[0]), markdown)))


def one_line(text: str, limit: int | None = None) -> str:
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def last_lines(text: str, count: int, limit: int = 8000) -> str:
    lines = [line.rstrip() for line in text[-limit * 4 :].splitlines() if line.strip()]
    return "\n".join(lines[-count:])[-limit:]


def how_it_ended(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def list_some(items: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def slug(title: str, fallback: str = "task") -> str:
    """A short ASCII form of the title, for the names of files, branches and tmux windows."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:40].rstrip("-") or fallback


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a space in front, that offers the nearest known word or else all of them."""
    from difflib import get_close_matches

    choices = sorted(known)
    same_letters = [choice for choice in choices if sorted(choice) == sorted(word)]
    if nearest := same_letters or get_close_matches(word, choices, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(choices)}." if choices else ""
