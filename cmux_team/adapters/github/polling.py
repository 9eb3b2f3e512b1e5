"""Decides when to poll GitHub: soon after a change, and less often while nothing changes."""

from time import monotonic

from cmux_team.store.files import file_signature
from cmux_team.store.github import last_poll_request
from cmux_team.store.team import Team, git_folder

MIN_INTERVAL = 2.0
MAX_INTERVAL = 60.0
SECONDS_PER_CALL = 10  # a poll of many calls gets a longer interval, to stay under the hourly rate limit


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
