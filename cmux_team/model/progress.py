"""How a running `setup`, `check` or `accept` is getting on."""

from msgspec import Struct

from cmux_team.model.times import format_duration

# A check is slow once it is past both. Checks that run side by side take longer than one alone.
SLOW_FACTOR = 4
SLOW_MARGIN_SECONDS = 30.0
# With no usual time to go by, a command that prints nothing for this long may be waiting for a person.
SILENT_SECONDS = 180.0


class CommandProgress(Struct, frozen=True):
    name: str
    log: str  # relative to the team's root
    started_at: float
    last_line: str
    last_output_at: float
    usual_seconds: float | None  # None for `setup`, and until a check has passed

    @property
    def slow_after_seconds(self) -> float | None:
        usual = self.usual_seconds
        return None if usual is None else max(usual * SLOW_FACTOR, usual + SLOW_MARGIN_SECONDS)

    def is_slow(self, now: float) -> bool:
        limit = self.slow_after_seconds
        return limit is not None and now - self.started_at > limit

    def has_gone_silent(self, now: float) -> bool:
        return self.usual_seconds is None and now - self.last_output_at > SILENT_SECONDS

    def describe(self, now: float) -> str:
        """Say how it is getting on, such as `check for 2m10s (usually 45s), silent for 1m02s`."""
        usual = "" if self.usual_seconds is None else f" (usually {self.describe_usual()})"
        silence = format_duration(now - self.last_output_at)
        return f"{self.name} for {format_duration(now - self.started_at)}{usual}, silent for {silence}"

    def describe_usual(self) -> str:
        return format_duration(max(1, self.usual_seconds or 0))
