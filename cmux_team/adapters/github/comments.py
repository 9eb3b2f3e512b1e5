"""Comments on issues and pull requests: whose to take, and adding ours."""

from collections.abc import Iterable

from cmux_team.adapters.github.idempotency import OURS, with_marker
from cmux_team.adapters.github.session import (
    PAGE_INFO,
    Actor,
    Connection,
    GraphQLModel,
    Session,
    mutation,
    node_query,
)

_PAGE = f"{{ {PAGE_INFO} nodes {{ id body author {{ login }} viewerDidAuthor isMinimized }} }}"
COMMENTS = f"comments(first: 100) {_PAGE}"
_ADD = mutation("addComment", "subject { id }")


class Comment(GraphQLModel):
    id: str
    body: str
    author: Actor | None  # None for a deleted account
    viewer_did_author: bool
    is_minimized: bool

    def bears(self, mark: str) -> bool:
        """Anyone can copy a mark, so it counts only under our own login."""
        return self.viewer_did_author and self.body.startswith(mark)

    def __str__(self) -> str:
        return f"{self.author.login if self.author else 'Someone'} wrote:\n{self.body.strip()}"


def all_comments(session: Session, kind: str, subject_id: str, first: Connection[Comment]) -> list[Comment]:
    query = node_query("MoreComments", kind, f"comments(first: 100, after: $after) {_PAGE}")
    return session.paginate(query, "node.comments", Comment, first, id=subject_id)


def from_writers(session: Session, comments: Iterable[Comment]) -> list[Comment]:
    """What people with write access said. The user is one of them, under the same login as we are."""
    return [
        comment
        for comment in comments
        if not (comment.is_minimized or comment.body.startswith(OURS))
        and session.has_write_access(comment.author)
    ]


def add_comment(session: Session, subject_id: str, mark: str, text: str) -> None:
    session.mutate(_ADD, "addComment.subject.id", str, subjectId=subject_id, body=with_marker(mark, text))
