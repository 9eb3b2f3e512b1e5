"""Creates a team's history, from whatever an earlier version has left in `.team/`."""

from cmux_team.store.files import atomic_write, locked
from cmux_team.store.history import History
from cmux_team.store.team import FORMAT, Team


def create_history(team: Team) -> None:
    """It is built under another name, so after a kill all of this is simply done again."""
    with locked(team.run / "upgrade.lock"):
        if team.history_file.exists():
            return
        draft = team.history_file.with_suffix(".new")
        draft.unlink(missing_ok=True)
        History(team, draft).commit()
        atomic_write(team.format_file, f"{FORMAT}\n")
        draft.replace(team.history_file)
