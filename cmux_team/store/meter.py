"""`run/meter.json`: the proxy's snapshot of spend, held requests and limits."""

from cmux_team.model.spend import Meter
from cmux_team.store.files import read_cache, write_record
from cmux_team.store.team import Team


def read_meter(team: Team) -> Meter:
    return read_cache(team.run / "meter.json", Meter) or Meter()


def write_meter(team: Team, meter: Meter) -> None:
    write_record(team.run / "meter.json", meter, mode=0o600, durable=False)
