"""The trace proxy's delay, the store's size, many streams at once, and search over a large store.

The text is this Python's standard library, with some Japanese: real code, as tool results are.
"""

import multiprocessing
import random
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import psutil

from cmux_team.store.history import transaction
from cmux_team.store.routes import Route, open_route
from cmux_team.store.team import Team
from cmux_team.trace.database import connect, database_file
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.recording import record
from tests.support.tracing import Upstream, conversation, message_events, running_proxy, send, sending

Row = tuple[str, str, str, str]
REQUESTS = 100_000
STREAMS = 50
QUERIES = {
    "common, 2 characters": "e ",
    "Japanese, 2 characters": "認証",
    "absent, 2 characters": "鯨鯖",
    "only in the oldest request": "foo-bar.baz()",
    "absent, of common words": "return the self in the",
}


class Text:
    def __init__(self) -> None:
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self._code = "".join(path.read_text(errors="replace") for path in files)
        self._random = random.Random(1)

    def take(self, size: int) -> str:
        start = self._random.randrange(len(self._code) - size)
        return self._code[start : start + size] + ("認証を確認する" if start % 50 == 0 else "")

    def turn(self, number: int, size: int) -> list[object]:
        call = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": self.take(60)}}
        return [[call], [{"type": "tool_result", "tool_use_id": f"t{number}", "content": self.take(size)}]]

    def bodies(self, turns: int, size: int, opening: int = 100) -> Iterator[bytes]:
        """A growing conversation, with a cache mark that moves as Claude Code's does."""
        fixed = {"system": self.take(8000), "tools": [{"name": "Bash", "description": self.take(35_000)}]}
        history: list[object] = [self.take(opening)]
        for number in range(turns):
            call, (result,) = self.turn(number, size)
            yield conversation(*history, call, [result | {"cache_control": {"type": "ephemeral"}}], **fixed)
            history += [call, [result]]


def measure() -> list[Row]:
    with _upstream() as upstream:
        return [_first_byte(upstream), _size_on_disk(upstream), *_streams(upstream), *_search()]


def _first_byte(upstream: str) -> Row:
    def wait(url: str, body: bytes) -> float:
        time.sleep(0.02)  # an agent runs a tool between two requests
        start = time.perf_counter()
        with sending(url, body) as connection:
            response = connection.getresponse()
            response.read(1)
            waited = time.perf_counter() - start
            response.read()
        return waited * 1000

    with _team() as team, running_proxy(team):
        url = _route(team, upstream)
        bodies = [body for body in Text().bodies(200, 500, opening=50_000) if len(body) >= 200_000][:80]
        send(url)
        pairs = [(wait(upstream, body), wait(url, body)) for body in bodies]
    direct, proxied = map(statistics.median, zip(*pairs, strict=True))
    return (
        "Added time to first byte, 200 KB request",
        f"{proxied - direct:.1f} ms",
        f"direct: {direct:.1f} ms",
        "5 ms",
    )


def _size_on_disk(upstream: str) -> Row:
    with _team() as team:
        with running_proxy(team):
            url = _route(team, upstream)
            raw = sum(len(body) + len(send(url, body).body) for body in Text().bodies(200, 3000))
        stored = sum(path.stat().st_size for path in team.traces.iterdir())
    result = f"{raw / stored:.0f} times smaller ({stored / 1e6:.1f} MB)"
    return "A 200-turn conversation on disk", result, f"raw: {raw / 1e6:.1f} MB", "15 times smaller"


def _streams(upstream: str) -> list[Row]:
    def longest_gap(url: str, body: bytes) -> float:
        with sending(url, body, path="/slow") as connection:
            arrivals = [time.perf_counter()]
            arrivals += [
                time.perf_counter() for line in connection.getresponse() if line.startswith(b"data:")
            ]
        return max(later - earlier for earlier, later in pairwise(arrivals)) * 1000

    text = Text()
    bodies = [next(text.bodies(1, 3000, opening=150_000)) for _ in range(STREAMS)]
    with _team() as team, running_proxy(team) as proxy, ThreadPoolExecutor(STREAMS) as pool:
        urls = [_route(team, upstream, number) for number in range(STREAMS)]
        send(urls[0])
        direct = max(pool.map(longest_gap, [upstream] * STREAMS * 2, bodies * 2))
        gaps = [pool.submit(longest_gap, *pair) for pair in zip(urls * 2, bodies * 2, strict=True)]
        idle = peak = psutil.Process(proxy.pid).memory_info().rss
        while not all(gap.done() for gap in gaps):
            peak = max(peak, psutil.Process(proxy.pid).memory_info().rss)
            time.sleep(0.05)
    longest = max(gap.result() for gap in gaps)
    return [
        (
            "50 streams at once, longest pause",
            f"{longest:.0f} ms",
            f"direct: {direct:.0f} ms",
            "none stalled",
        ),
        (
            "50 streams at once, proxy's memory",
            f"{peak / 1e6:.0f} MB",
            f"idle: {idle / 1e6:.0f} MB",
            "150 MB",
        ),
    ]


def _search() -> list[Row]:
    def seconds(*arguments: str) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "cmux_team", "trace", *arguments]
        subprocess.run(command, cwd=team.root, check=True, capture_output=True)
        return time.perf_counter() - start

    def median(*arguments: str) -> str:
        return f"{statistics.median(seconds(*arguments) for _ in range(3)):.2f} s"

    with _team() as team:
        _fill(team)
        baseline = f"no search: {median()} ({database_file(team).stat().st_size / 1e6:.0f} MB store)"
        return [
            (f"`trace --search`, {REQUESTS:,} requests: {name}", median("--search", query), baseline, "0.5 s")
            for name, query in QUERIES.items()
        ]


def _fill(team: Team) -> None:
    """Each request brings a new call, result and reply. Their history is left out: it is never indexed."""
    text = Text()
    with closing(connect(team)) as db:
        for task in range(REQUESTS // 200):
            route = Route(f"{task:03d}-implementer", f"{task:03d}", "implementer", "")
            with transaction(db):
                for number in range(200):
                    body = conversation("Mend it" if task else "Mend foo-bar.baz()", *text.turn(number, 600))
                    record(db, Exchange(route, time.time(), body, b"".join(message_events(text.take(100)))))


@contextmanager
def _team() -> Iterator[Team]:
    with tempfile.TemporaryDirectory() as folder:
        team = Team(Path(folder).resolve())
        (team.root / ".git").mkdir()
        team.folder.mkdir()
        team.format_file.write_text("1\n")
        yield team


def _route(team: Team, upstream: str, number: int = 1) -> str:
    return open_route(team, Route(f"{number:03d}-implementer", f"{number:03d}", "implementer", upstream))


@contextmanager
def _upstream() -> Iterator[str]:
    """In a process of its own, so that it does not share an interpreter with the clients."""
    addresses = multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=_serve, args=(addresses,), daemon=True)
    process.start()
    try:
        yield addresses.get()
    finally:
        process.terminate()
        process.join()


def _serve(addresses: "multiprocessing.SimpleQueue[str]") -> None:
    def events(is_slow: bool) -> Iterator[bytes]:
        for event in message_events(*(text.take(12) for _ in range(60))):
            yield event
            time.sleep(0.025 if is_slow else 0)

    text = Text()
    with Upstream() as upstream:
        upstream.seen = deque(maxlen=1)
        upstream.script = lambda handler: handler.reply(events(handler.path == "/slow"))
        addresses.put(upstream.url)
        signal.pause()


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
