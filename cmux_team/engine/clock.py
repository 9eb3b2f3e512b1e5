"""Time as the manager lives it: a sleeping laptop's hours do not count."""

import time

LONGEST_STEP = 5.0


class Clock:
    """It is read every second, so a longer gap means that we were not running."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._now = 0.0

    def __call__(self) -> float:
        last, self._last = self._last, time.monotonic()
        self._now += min(self._last - last, LONGEST_STEP)
        return self._now
