"""What the manager does in the background for as long as it runs. None of it may hold up a task."""

from cmux_team.engine.notify import notify_forever
from cmux_team.engine.syncing import sync_forever

ERRANDS = (notify_forever, sync_forever)
