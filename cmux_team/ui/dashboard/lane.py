"""Runs slow reads off the UI's thread, skipping those that a newer one has overtaken."""

import threading
import time
from collections.abc import Callable

SETTLE = 0.03  # lets the key press that asked be painted first, and a held key move on


class Lane:
    """One job at a time. Unlike Textual's workers, a hung one neither piles up nor holds up the exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next: Callable[[], object] | None = None
        self._is_busy = False

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._next = job
            if not self._is_busy:
                self._is_busy = True
                threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self) -> None:
        while True:
            time.sleep(SETTLE)
            with self._lock:
                job, self._next = self._next, None
                self._is_busy = job is not None
            if not job:
                return
            job()
