"""Reads and adds comments on issues and pull requests, marks our own, and decides whose to trust.

Everything that we write starts with a marker: a hidden line that identifies it. We look for the marker
before we write, so a retry never writes the same thing twice.
"""

import hashlib
import re
from collections.abc import Iterable

from cmux_team.adapters.github.session import (
    PAGE_INFO,
    Actor,
    Connection,
    GraphQLModel,
    Session,
    mutation,
    node_query,
)

MARKER_PREFIX = "<!-- cmux-team "
MAX_BODY = 60_000  # GitHub accepts 65,536 characters
_CLOSING_KEYWORD = re.compile(
    r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?=[\w./-]*#\d|GH-\d|https?://)", re.IGNORECASE
)

_COMMENT_PAGE = f"{{ {PAGE_INFO} nodes {{ id body author {{ login }} viewerDidAuthor isMinimized }} }}"
COMMENTS = f"comments(first: 100) {_COMMENT_PAGE}"
_ADD_COMMENT = mutation("addComment", "subject { id }")


def marker_for(kind: str, *identity: object) -> str:
    """The marker for one comment, issue or pull request. The same arguments give the same marker."""
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    return f"{MARKER_PREFIX}{kind} {digest[:16]} -->"


def with_marker(marker: str, text: str) -> str:
    """Put the marker before the text.

    There, cutting keeps it, and a reply that quotes it does not start with it.
    """
    if len(text) > MAX_BODY:
        text = text[:MAX_BODY] + " [cut]"
    return f"{marker}\n\n{text}"


def without_closing_words(text: str) -> str:
    """Defuse words such as "fixes #7", which in a pull request would close that issue."""
    return _CLOSING_KEYWORD.sub(r"\1 issue ", text)


class Comment(GraphQLModel):
    id: str
    body: str
    author: Actor | None  # None for a deleted account
    viewer_did_author: bool
    is_minimized: bool

    def has_marker(self, marker: str) -> bool:
        """Whether our own login wrote a comment with this marker. Anyone else could have copied it."""
        return self.viewer_did_author and self.body.startswith(marker)

    def __str__(self) -> str:
        author = self.author.login if self.author else "Someone"
        return f"{author} wrote:\n{self.body.strip()}"


def all_comments(session: Session, node_type: str, node_id: str, first: Connection[Comment]) -> list[Comment]:
    query = node_query("MoreComments", node_type, f"comments(first: 100, after: $after) {_COMMENT_PAGE}")
    return session.paginate(query, "node.comments", Comment, first, id=node_id)


def from_writers(session: Session, comments: Iterable[Comment]) -> list[Comment]:
    """The comments of people with write access.

    We post under the user's login, so only the marker tells our comments from theirs.
    """
    return [
        comment
        for comment in comments
        if not comment.is_minimized
        and not comment.body.startswith(MARKER_PREFIX)
        and session.has_write_access(comment.author)
    ]


def add_comment(session: Session, subject_id: str, marker: str, text: str) -> None:
    body = with_marker(marker, text)
    session.mutate(_ADD_COMMENT, "addComment.subject.id", str, subjectId=subject_id, body=body)
