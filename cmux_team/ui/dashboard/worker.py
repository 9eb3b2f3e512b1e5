"""Runs slow reads outside the UI thread. A waiting job is dropped when a newer one arrives."""

import threading
import time
from collections.abc import Callable

DEBOUNCE = 0.03  # seconds; lets the key press be drawn first, and skips rows while a key is held


class LatestOnlyWorker:
    """Runs one job at a time. Unlike with Textual's workers, a hung job cannot pile up or block the exit."""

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
            time.sleep(DEBOUNCE)
            with self._lock:
                job, self._next = self._next, None
                self._is_busy = job is not None
            if not job:
                return
            job()
