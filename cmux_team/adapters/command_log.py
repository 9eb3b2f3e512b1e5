"""The log of a `setup`, `check` or `accept`, wherever that runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.model.job import RunningCommand, Step
from cmux_team.model.run import Run
from cmux_team.model.text import last_lines
from cmux_team.store.files import atomic_write, write_record
from cmux_team.store.live import LiveTeam
from cmux_team.store.log import read_tail
from cmux_team.store.runs import next_log_path, running_command_path

MB = 1024 * 1024
KEPT_OUTPUT = 1 * MB
MAX_OUTPUT = 512 * MB


@contextmanager
def command_log(live: LiveTeam, run: Run, step: Step) -> Iterator[Path]:
    """Gives `output/<id>/<name>-N.log`. Meanwhile `status` shows the command as running."""
    team = live.team
    log = next_log_path(team, run.id, step.name)
    shown = RunningCommand(step.name, str(log.relative_to(team.root)), time.time())
    live.log(f"{step.name}_started", task=run.id, log=shown.log)
    write_record(running_command_path(team, run.id), shown, durable=False)
    try:
        yield log
    finally:
        running_command_path(team, run.id).unlink(missing_ok=True)


def tidy_log(live: LiveTeam, log: Path) -> str:
    """Keep only the end of a long log, without credentials. Returns its last lines."""
    tail = read_tail(log, KEPT_OUTPUT)
    output = hide_secrets(live.settings, tail)
    if log.stat().st_size > KEPT_OUTPUT:
        atomic_write(log, f"[earlier output cut]\n{output}", durable=False)
    elif output != tail:
        atomic_write(log, output, durable=False)
    return last_lines(output, 80)
