"""Where the team's web page is served, for the links in notifications. The token is never stored."""

from collections.abc import Iterator
from contextlib import contextmanager

from cmux_team.store.files import is_locked, locked, read_or_none, write_record
from cmux_team.store.team import Team


@contextmanager
def published_address(team: Team, url: str) -> Iterator[None]:
    with locked(team.run / "web.lock", shared=True):
        write_record(team.run / "web.json", url, durable=False)
        yield


def page_link(team: Team, task_id: str | None) -> str | None:
    """None while the page is not served."""
    is_served = is_locked(team.run / "web.lock", shared=True)
    url = read_or_none(team.run / "web.json", str) if is_served else None
    return url and (f"{url}/tasks/{task_id}" if task_id else f"{url}/")
