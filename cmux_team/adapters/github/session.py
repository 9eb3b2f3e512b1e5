"""Calls to GitHub: typed replies, pagination, write access, the rate limit, and when to poll."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from time import monotonic
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from cmux_team.adapters.github.remote import Remote, Repo
from cmux_team.errors import TeamError, ToolError
from cmux_team.model.settings import Settings
from cmux_team.store.files import file_signature
from cmux_team.store.github import edit_sync_state, github_write_lock, last_poll_request, read_sync_state
from cmux_team.store.team import Team, git_folder
from cmux_team.system.gh import Gh, NotFound, RateLimited

T = TypeVar("T")

MAX_PAGES = 500
WRITE_BURST = 20  # after these, one write a second stays under GitHub's limit of 80 a minute
PAGE_INFO = "pageInfo { hasNextPage endCursor }"

MIN_INTERVAL = 2.0
MAX_INTERVAL = 60.0
SECONDS_PER_CALL = 10  # a poll of many calls gets a longer interval, to stay under the hourly rate limit


class GraphQLModel(Struct, rename="camel"):
    """Part of a reply. Its fields are those of GitHub's schema, in snake case."""


class PageInfo(GraphQLModel):
    has_next_page: bool
    end_cursor: str | None


class Nodes(GraphQLModel, Generic[T]):
    nodes: list[T | None]  # None for one that this login may not see

    @property
    def items(self) -> list[T]:
        return [node for node in self.nodes if node is not None]


class Connection(Nodes[T], Generic[T]):
    """One page of a list."""

    page_info: PageInfo


class Actor(GraphQLModel):
    login: str


class _Access(GraphQLModel):
    permission: str


def repository_query(name: str, parameters: str, selection: str) -> str:
    declared = ", ".join(filter(None, ["$owner: String!, $name: String!", parameters]))
    return f"query {name}({declared}) {{ repository(owner: $owner, name: $name) {{ {selection} }} }}"


def node_query(name: str, node_type: str, selection: str) -> str:
    """A query for a page of a list, in an object whose id came in an earlier reply."""
    node = f"node(id: $id) {{ ... on {node_type} {{ {selection} }} }}"
    return f"query {name}($id: ID!, $after: String) {{ {node} }}"


def mutation(field: str, selection: str) -> str:
    name = field[0].upper() + field[1:]
    return f"mutation {name}($input: {name}Input!) {{ {field}(input: $input) {{ {selection} }} }}"


class Session:
    """A series of blocking calls to GitHub.

    Make one for each poll, because it caches who has write access.
    """

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team = team
        self.settings = settings
        self.remote = Remote(team, settings)
        self.repo = self.remote.repo
        self.calls = 0
        self.forbidden: list[str] = []  # for each reply that was incomplete, the permission that is missing
        self._gh = Gh(self.repo.host)
        self._write_access: dict[str, bool] = {}
        self._writes = 0

    @cached_property
    def repo_id(self) -> str:
        return self.id_of(self.repo)

    def id_of(self, repo: Repo) -> str:
        query = repository_query("RepositoryId", "", "id")
        return self.query(query, "repository.id", str, owner=repo.owner, name=repo.name)

    def query(self, query: str, path: str, model: type[T], /, **variables: object) -> T:
        """The part of the reply at `path`. `$owner` and `$name` default to this repository's."""
        if "$owner" in query:
            variables = {"owner": self.repo.owner, "name": self.repo.name} | variables
        result = self._call(lambda: self._gh.graphql(query, variables))
        value = result.data
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
            if value is None and result.forbidden:
                raise ToolError(result.forbidden)
            if value is None:
                raise NotFound(result.not_found or f"GitHub has no such {key}, or this login may not see it.")
        try:
            converted = msgspec.convert(value, model)
        except msgspec.ValidationError as error:
            raise ToolError(result.forbidden or _unexpected_reply(error)) from None
        if result.forbidden:
            self.forbidden.append(result.forbidden)
        return converted

    def paginate(
        self,
        query: str,
        path: str,
        model: type[T],
        first: Connection[T] | None = None,
        /,
        **variables: object,
    ) -> list[T]:
        """A whole list. `first` is its first page, if that came as part of another reply."""
        page_model: type[Connection[T]] = Connection[model]  # type: ignore[valid-type]
        page = first or self.query(query, path, page_model, **variables)
        items = page.items
        for _ in range(MAX_PAGES):
            if not page.page_info.has_next_page:
                return items
            page = self.query(query, path, page_model, after=page.page_info.end_cursor, **variables)
            items += page.items
        raise TeamError(f"A list on GitHub is longer than the limit of {MAX_PAGES} pages. Narrow it down.")

    def job_log(self, job_id: str) -> str:
        """The log of a GitHub Actions job, as the runner wrote it."""
        return self._call(lambda: self._gh.get_log(f"repos/{self.repo}/actions/jobs/{job_id}/logs"))

    def has_write_access(self, author: Actor | None) -> bool:
        """Whether this login may write. It costs a call: a comment's `authorAssociation` does not tell."""
        if author is None:
            return False
        if author.login not in self._write_access:
            self._write_access[author.login] = self._permission_of(author.login) in ("admin", "write")
        return self._write_access[author.login]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the write lock.

        Look for an earlier marker and then `mutate` inside it, so nothing is written twice.
        """
        with github_write_lock(self.team) as lock:
            self._gh.held_locks = [lock]
            try:
                yield
            finally:
                self._gh.held_locks = []

    def mutate(self, query: str, path: str, model: type[T], /, **fields: object) -> T:
        assert self._gh.held_locks, "only within `writing`"
        self._writes += 1
        if self._writes > WRITE_BURST:
            time.sleep(1)
        return self.query(query, path, model, input=fields)

    def _permission_of(self, login: str) -> str:
        path = f"repos/{self.repo}/collaborators/{quote(login, safe='')}/permission"
        try:
            reply = self._call(lambda: self._gh.get(path))
            return msgspec.json.decode(reply, type=_Access).permission
        except NotFound:  # a bot
            return "none"
        except msgspec.DecodeError as error:
            raise ToolError(_unexpected_reply(error)) from None

    def _call(self, call: Callable[[], T]) -> T:
        """Make one call.

        During a rate limit all our processes wait, since GitHub may ban a login that goes on.
        """
        limited_until = read_sync_state(self.team).limited_until
        if limited_until > time.time():
            raise RateLimited(limited_until)
        self.calls += 1
        try:
            return call()
        except RateLimited as limit:
            with edit_sync_state(self.team) as state:
                state.limited_until = limit.until
            raise


def _unexpected_reply(error: msgspec.DecodeError) -> str:
    return f"GitHub's reply does not match its schema: {error}."


class PollBackoff:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.calls = 0  # how many calls one poll takes
        self._interval = 0.0
        self._last_poll = 0.0
        self._change_token: object = None

    def is_due(self, change_token: object = None) -> bool:
        """True once for each poll. A new `change_token`, or `github sync`, makes a poll due at once."""
        token = (change_token, last_poll_request(self.team))
        now = monotonic()
        if token != self._change_token:
            self._interval = MIN_INTERVAL
        elif now >= self._last_poll + self._interval:
            longest = max(MAX_INTERVAL, self.calls * SECONDS_PER_CALL)
            self._interval = min(self._interval * 2, longest)
        else:
            return False
        self._change_token = token
        self._last_poll = now
        return True


def last_push(team: Team) -> list[str]:
    """A change token for the remote-tracking branches, which a push or a fetch moves. It does not run git."""
    remotes = git_folder(team.repository) / "refs/remotes"
    return [file_signature(folder) for folder in sorted(remotes.glob("*"))]
