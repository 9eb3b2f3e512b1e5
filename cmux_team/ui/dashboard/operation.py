"""What a key asks of the team, and what the screen does once that has succeeded."""

from collections.abc import Callable
from typing import NamedTuple


class Feedback(NamedTuple):
    message: str = ""
    select: str = ""  # the id of a task that the message names: the cursor goes to it
    moves_on: bool = True  # the row is dealt with, so the cursor goes to the next one that needs a person


# It runs outside the UI thread, and raises `TeamError` if it is refused.
Operation = Callable[[], Feedback]
