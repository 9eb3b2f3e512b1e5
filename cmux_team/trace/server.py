"""Serves the relay on the proxy's socket until told to stop."""

import asyncio
import logging
import signal
import threading
from collections.abc import Collection
from contextlib import closing
from socket import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cmux_team.store.team import Team
from cmux_team.trace.metering import Metering
from cmux_team.trace.network import Network
from cmux_team.trace.prices import price
from cmux_team.trace.recorder import Recorder
from cmux_team.trace.relay import MAX_HEADER, MAX_REQUEST, Relay, upstream_session
from cmux_team.trace.wire.content import Usage

GRACE_SECONDS = 0.1


async def serve(team: Team, listener: socket, stop_signals: Collection[int]) -> None:
    stopped = asyncio.Event()
    for number in stop_signals:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    with closing(Metering(team)) as metering, closing(Recorder(team)) as recorder:
        async with upstream_session() as session, asyncio.TaskGroup() as tasks:
            relay = Relay(session, Network(team), metering, recorder)
            runner = await _start(relay, listener)
            publishing = tasks.create_task(metering.publish())
            threading.Thread(target=price, args=("", Usage()), name="load prices", daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
            await stopped.wait()
            signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
            relay.stop()
            await runner.cleanup()
            publishing.cancel()
        await asyncio.get_running_loop().shutdown_default_executor()  # no older snapshot may land last


async def _start(relay: Relay, listener: socket) -> web.AppRunner:
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    app = web.Application(client_max_size=MAX_REQUEST)
    app.router.add_route("*", "/{path:.*}", relay.handle)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        max_field_size=MAX_HEADER,
        shutdown_timeout=GRACE_SECONDS,
    )
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner


def _quotes_no_request(entry: logging.LogRecord) -> bool:
    """aiohttp reports a malformed request with the offending line, which may hold a key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError))
