"""One round of talk with GitHub: typed replies, long lists, write access and the rate limit."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from cmux_team.adapters.github.remote import Remote, Repo
from cmux_team.errors import TeamError, ToolError
from cmux_team.model.settings import Settings
from cmux_team.store.github import edit_sync_state, github_write_lock, read_sync_state
from cmux_team.store.team import Team
from cmux_team.system.gh import Gh, NotFound, RateLimited

T = TypeVar("T")

MAX_PAGES = 500
BURST = 20  # writes; after these, one a second keeps under GitHub's limit of 80 a minute
PAGE_INFO = "pageInfo { hasNextPage endCursor }"


class Shape(Struct, rename="camel"):
    """Part of a reply, named as GitHub's schema names it."""


class PageInfo(Shape):
    has_next_page: bool
    end_cursor: str | None


class Page(Shape, Generic[T]):
    nodes: list[T | None]
    page_info: PageInfo

    @property
    def items(self) -> list[T]:
        return [node for node in self.nodes if node is not None]


class Actor(Shape):
    login: str


class _Access(Shape):
    permission: str


def in_repository(name: str, parameters: str, selection: str) -> str:
    return (
        f"query {name}($owner: String!, $name: String!{parameters and ', '}{parameters}) "
        f"{{ repository(owner: $owner, name: $name) {{ {selection} }} }}"
    )


def on_node(name: str, kind: str, selection: str) -> str:
    """A query for a further page of something that an earlier reply named."""
    return f"query {name}($id: ID!, $after: String) {{ node(id: $id) {{ ... on {kind} {{ {selection} }} }} }}"


def mutation(field: str, selection: str) -> str:
    name = field[0].upper() + field[1:]
    return f"mutation {name}($input: {name}Input!) {{ {field}(input: $input) {{ {selection} }} }}"


class Session:
    """Short-lived, so that what it remembers of people's access is fresh. Every call blocks."""

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.settings = team, settings
        self.remote = Remote(team, settings)
        self.repo = self.remote.repo
        self._gh = Gh(self.repo.host)
        self._may_write: dict[str, bool] = {}
        self.calls = self._writes = 0

    @cached_property
    def repo_id(self) -> str:
        return self.id_of(self.repo)

    def id_of(self, repo: Repo) -> str:
        query = in_repository("RepositoryId", "", "id")
        return self.ask(query, "repository.id", str, owner=repo.owner, name=repo.name)

    def ask(self, query: str, path: str, kind: type[T], /, **variables: object) -> T:
        """The part of the reply at `path`. `$owner` and `$name` are this repository's unless given."""
        ours = {"owner": self.repo.owner, "name": self.repo.name} if "$owner" in query else {}
        found = self._call(lambda: self._gh.graphql(query, ours | variables))
        for key in path.split("."):
            if not isinstance(found, dict) or (found := found.get(key)) is None:
                raise NotFound(f"GitHub has no such {key}, or this login may not see it.")
        try:
            return msgspec.convert(found, kind)
        except msgspec.ValidationError as error:
            raise ToolError(f"GitHub's reply is not as its schema says: {error}.") from None

    def every(
        self, query: str, path: str, kind: type[T], first: Page[T] | None = None, /, **variables: object
    ) -> list[T]:
        """A whole list. `first` is its first page, where that came as part of another reply."""
        shape: type[Page[T]] = Page[kind]  # type: ignore[valid-type]
        page = first or self.ask(query, path, shape, **variables)
        found = page.items
        for _ in range(MAX_PAGES):
            if not page.page_info.has_next_page:
                return found
            page = self.ask(query, path, shape, after=page.page_info.end_cursor, **variables)
            found += page.items
        raise TeamError(f"A list on GitHub is longer than the limit of {MAX_PAGES} pages. Narrow it down.")

    def get(self, path: str) -> str:
        """A REST resource of this repository."""
        return self._call(lambda: self._gh.get(f"repos/{self.repo}/{path}"))

    def may_write(self, author: Actor | None) -> bool:
        """Asked of GitHub, since a comment's `authorAssociation` says MEMBER of mere readers too."""
        if author and author.login not in self._may_write:
            try:
                reply = self.get(f"collaborators/{quote(author.login, safe='')}/permission")
                level = msgspec.json.decode(reply, type=_Access).permission
            except NotFound:  # a bot
                level = "none"
            except msgspec.DecodeError as error:
                raise ToolError(f"GitHub's reply is not as its schema says: {error}.") from None
            self._may_write[author.login] = level in ("admin", "write")
        return author is not None and self._may_write[author.login]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Look for an earlier write's mark and then `write`, both in here, and nothing is written twice."""
        with github_write_lock(self.team) as lock:
            self._gh.held_locks = [lock]
            try:
                yield
            finally:
                self._gh.held_locks = []

    def write(self, query: str, path: str, kind: type[T], /, **fields: object) -> T:
        assert self._gh.held_locks, "only within `writing`"
        self._writes += 1
        if self._writes > BURST:
            time.sleep(1)
        return self.ask(query, path, kind, input=fields)

    def _call(self, call: Callable[[], T]) -> T:
        """Calling on through a rate limit can get a login banned, so every process of ours holds off."""
        if (until := read_sync_state(self.team).limited_until) > time.time():
            raise RateLimited(until)
        self.calls += 1
        try:
            return call()
        except RateLimited as limit:
            with edit_sync_state(self.team) as ledger:
                ledger.limited_until = limit.until
            raise
