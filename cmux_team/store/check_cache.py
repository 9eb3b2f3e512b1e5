"""What earlier checks have shown: the trees that pass, their test reports, and whether checks collide."""

from msgspec import Struct

from cmux_team.model.candidate import Pass
from cmux_team.model.settings import Settings
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.team import Team

PASSES_KEPT = 200
REPORTS_KEPT = 50
DURATIONS_KEPT = 5


class CheckCache(Struct):
    passed: dict[str, Pass] = {}  # by key
    durations: list[float] = []  # of the latest checks that passed
    setup_seconds: float = 0  # before the latest of them

    @property
    def usual_seconds(self) -> float | None:
        return max(self.durations, default=None)

    @property
    def usual_seconds_with_setup(self) -> float | None:
        return None if self.usual_seconds is None else self.usual_seconds + self.setup_seconds

    def add(self, key: str, result: Pass) -> None:
        self.passed = dict([*self.passed.items(), (key, result)][-PASSES_KEPT:])

    def add_duration(self, seconds: float) -> None:
        self.durations = [*self.durations, seconds][-DURATIONS_KEPT:]


class TriedParts(Struct):
    """Whether the check fails when a part of the base does."""

    key: str = ""  # stands for the check that was tried
    is_tested: dict[str, bool | None] = {}  # by part; None while that is open


def read_check_cache(team: Team) -> CheckCache:
    return read_or_none(team.run / "checks.json", CheckCache) or CheckCache()


def save_check_cache(team: Team, cache: CheckCache) -> None:
    write_record(team.run / "checks.json", cache, durable=False)


def read_tried_parts(team: Team) -> TriedParts:
    return read_or_none(team.run / "parts.json", TriedParts) or TriedParts()


def save_tried_parts(team: Team, parts: TriedParts) -> None:
    write_record(team.run / "parts.json", parts, durable=False)


class _Turns(Struct):
    commands: tuple[str | None, str | None]  # the `setup` and `check` that collided
    reason: str


def reason_to_take_turns(team: Team, settings: Settings) -> str:
    """Why only one check runs at a time, or nothing. A new `setup` or `check` gets a new chance."""
    turns = read_or_none(team.run / "turns.json", _Turns)
    return turns.reason if turns and turns.commands == (settings.setup, settings.check) else ""


def save_reason_to_take_turns(team: Team, settings: Settings, reason: str) -> None:
    if not reason_to_take_turns(team, settings):
        write_record(team.run / "turns.json", _Turns((settings.setup, settings.check), reason), durable=False)


def read_reports(team: Team, key: str) -> list[bytes] | None:
    """The test reports that a check wrote. None if they are not known, or no longer kept."""
    return read_or_none(team.run / "reports" / key, list[bytes])


def save_reports(team: Team, key: str, reports: tuple[bytes, ...]) -> None:
    folder = team.run / "reports"
    write_record(folder / key, reports, durable=False)
    with team.lock():  # another check may be removing the same files
        oldest_first = sorted(folder.glob("[!.]*"), key=lambda path: path.stat().st_mtime_ns)
        for path in oldest_first[:-REPORTS_KEPT]:
            path.unlink()
