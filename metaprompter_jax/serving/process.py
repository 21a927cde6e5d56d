"""A web app as a process: its port, its start, its log and its stop. It knows no classifier."""

import contextlib
import ipaddress
import socket
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from ..errors import InputError, Notice, TextsCut, notify
from ..interrupts import (
    Terminated,
    exit_at_once,
    interruptible,
    raise_lost_interrupt,
    wait_for,
)
from .guard import Site, guarded
from .settings import LOOPBACK

MOST_NOTICES = 50  # Clients can cause them without end.
SECONDS_TO_FINISH = 120  # After a signal, so that a stuck model cannot keep the process alive.


def listen(host: str = LOOPBACK, port: int = 0) -> socket.socket:
    """Opens the port. Call it before any slow work, so that a clash is reported at once."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        flags = "--port" if host == LOOPBACK else "--port or --host"
        raise InputError(
            f"Cannot listen on port {port} of {host!r}: {reason}. Give another {flags}."
        ) from error
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not _is_loopback(listener):
        notify(f"Other machines can reach {address(listener)}, which asks for no password.")
    return listener


def _is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def serving(
    app: ASGIApp, listener: socket.socket, host: str = LOOPBACK, allowed: Collection[Site] = ()
) -> Iterator[threading.Event]:
    """Answers on another thread during the block, and then finishes the requests in flight.

    If those take too long, it ends the process. Yields an event that is set once the server has
    ended. `host` and `allowed` are as for `guarded`.
    """
    is_loopback = _is_loopback(listener)
    # Other machines may know it by any name, unless the names are given.
    if is_loopback or allowed:
        app = guarded(app, host, allowed, is_loopback)
    # Its warnings are a line for each malformed request.
    config = uvicorn.Config(app, log_config=None, log_level="error", access_log=False, ws="none")
    server, ended = uvicorn.Server(config), threading.Event()

    def work() -> None:
        try:
            server.run([listener])
        finally:
            ended.set()

    threading.Thread(target=work, name="http", daemon=True).start()
    try:
        yield ended
    finally:
        server.should_exit = True
        if not wait_for(ended, SECONDS_TO_FINISH):
            exit_at_once(f"error: Gave up on requests after {SECONDS_TO_FINISH} seconds.", 1)


def run(
    app: ASGIApp,
    listener: socket.socket,
    start: Callable[[], None],
    host: str = LOOPBACK,
    allowed: Collection[Site] = (),
    path: str = "",
) -> None:
    """Prints the address, with `path` after it, and serves until a signal's exception ends that.

    The app already answers while `start` does the slow work. That stays on the main thread, where
    a signal can cut it short and its errors reach the caller.
    """
    try:
        with interruptible(), few_notices(), serving(app, listener, host, allowed) as ended:
            print(f"Listening on {address(listener)}{path}", flush=True)
            start()
            raise_lost_interrupt()
            print("Ready.", flush=True)
            wait_for(ended)
            raise OSError("The server stopped by itself.")
    except Terminated as stop:
        stop.code = 0  # It is how a server is meant to end.
        raise


def few_notices() -> contextlib.AbstractContextManager[None]:
    """Shows each warning only once during the block, and no more than `MOST_NOTICES` in all."""
    shown: set[str] = set()

    def if_new(message: Warning) -> Warning | None:
        if isinstance(message, TextsCut):
            message = Notice(f"Long texts are cut to {message.limit} tokens.")
        if str(message) in shown or len(shown) >= MOST_NOTICES:
            return None
        shown.add(str(message))
        return message

    return edited_warnings(if_new)


@contextlib.contextmanager
def edited_warnings(edit: Callable[[Warning], Warning | None]) -> Iterator[None]:
    """Shows what `edit` returns in place of each warning during the block. None hides it."""
    show_earlier = warnings.showwarning

    def show(message: Warning, *details: Any) -> None:
        if edited := edit(message):
            show_earlier(edited, *details)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield
