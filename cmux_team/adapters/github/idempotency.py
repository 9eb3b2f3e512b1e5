"""Prepares text that goes to GitHub or comes from it.

Everything that we write starts with a marker: a hidden line that identifies it. We look for the marker
before we write, so a retry never writes the same thing twice.
"""

import hashlib
import re

MARKER_PREFIX = "<!-- cmux-team "
MAX_BODY = 60_000  # GitHub accepts 65,536 characters
_CLOSING_KEYWORD = re.compile(
    r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?=[\w./-]*#\d|GH-\d|https?://)", re.IGNORECASE
)


def marker_for(kind: str, *identity: object) -> str:
    """The marker for one comment, issue or pull request. The same arguments give the same marker."""
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    return f"{MARKER_PREFIX}{kind} {digest[:16]} -->"


def with_marker(marker: str, text: str) -> str:
    """The marker goes first: cutting the text keeps it, and a reply that quotes it does not start with it."""
    if len(text) > MAX_BODY:
        text = text[:MAX_BODY] + " [cut]"
    return f"{marker}\n\n{text}"


def without_closing_words(text: str) -> str:
    """In a pull request, an agent's "fixes #7" would close that issue."""
    return _CLOSING_KEYWORD.sub(r"\1 issue ", text)
