"""The trees that have passed, and their test reports, so that none is checked twice."""

from msgspec import Struct

from cmux_team.model.candidate import Pass
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.team import Team

PASSES_KEPT = 200
REPORTS_KEPT = 50
DURATIONS_KEPT = 5


class CheckCache(Struct):
    passed: dict[str, Pass] = {}  # by key
    durations: list[float] = []  # of the latest checks that passed

    @property
    def usual_seconds(self) -> float | None:
        return max(self.durations, default=None)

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
