"""The hidden first line by which we know what we wrote to GitHub, and how text crosses either way."""

import hashlib
import re

OURS = "<!-- cmux-team "
MAX_BODY = 60_000  # GitHub takes 65,536 characters
_CLOSING = re.compile(r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?=[\w./-]*#\d|GH-\d|https?://)", re.I)


def mark(kind: str, *identity: object) -> str:
    return f"{OURS}{kind} {hashlib.sha256(repr(identity).encode()).hexdigest()[:16]} -->"


def with_marker(line: str, text: str) -> str:
    """First, so that neither a cut nor a quoting reply changes who has it."""
    return f"{line}\n\n{text if len(text) <= MAX_BODY else text[:MAX_BODY] + ' [cut]'}"


def without_closing_words(text: str) -> str:
    """In a pull request, an agent's "fixes #7" would close that issue."""
    return _CLOSING.sub(r"\1 issue ", text)


def fenced(text: str) -> str:
    """Someone's text, in a block that nothing in it can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    lines = text.replace("\r\n", "\n").replace("\0", "").strip("\n")
    return f"{fence}\n{lines}\n{fence}"
