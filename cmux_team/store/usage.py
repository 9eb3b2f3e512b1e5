"""`run/meter.json`: the proxy's snapshot of spend, held requests and limits."""

from cmux_team.model.spend import UsageSnapshot
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.team import Team


def read_usage(team: Team) -> UsageSnapshot:
    return read_or_none(team.run / "meter.json", UsageSnapshot) or UsageSnapshot()


def write_usage(team: Team, usage: UsageSnapshot) -> None:
    write_record(team.run / "meter.json", usage, mode=0o600, durable=False)
