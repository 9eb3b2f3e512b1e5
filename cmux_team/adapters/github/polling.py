"""How often to look at GitHub: soon after something has happened, and seldom while nothing does."""

from time import monotonic

from cmux_team.store.files import file_signature
from cmux_team.store.github import last_nudge
from cmux_team.store.team import Team, git_folder

SHORTEST = 2.0
LONGEST = 60.0
SECONDS_A_CALL = 10  # so that no number of issues or pull requests uses up the hourly limit


class PollBackoff:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.calls = 0  # how many a look takes
        self._gap, self._last = 0.0, 0.0
        self._cue: object = None

    def is_due(self, cue: object = None) -> bool:
        """True once for each look. A changed `cue` asks for one now, as does `github sync`."""
        cue, now = (cue, last_nudge(self.team)), monotonic()
        if cue == self._cue and now < self._last + self._gap:
            return False
        longest = max(LONGEST, self.calls * SECONDS_A_CALL)
        self._gap = min(self._gap * 2, longest) if cue == self._cue else SHORTEST
        self._cue, self._last = cue, now
        return True


def last_push(team: Team) -> list[str]:
    """Changes when a push or a fetch here moves a remote's branch. It costs no process."""
    return [
        file_signature(folder) for folder in sorted((git_folder(team.repository) / "refs/remotes").glob("*"))
    ]
