"""A web app as a process: its port, its start, its log and its stop. It knows no classifier."""

import contextlib
import ipaddress
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import uvicorn

from metaprompter_jax.errors import InputError, Notice, TextsCut, notify
from metaprompter_jax.serving.guard import guarded

LOOPBACK = "127.0.0.1"
MOST_NOTICES = 50
SECONDS_TO_FINISH = 120


def listen(host: str = LOOPBACK, port: int = 8000) -> socket.socket:
    """Takes the port before any slow work, so that a clash is reported at once."""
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
    app: Any, listener: socket.socket, hosts: Collection[str] = ()
) -> Iterator[threading.Event]:
    """Answers on another thread during the block, and then finishes the requests in flight.

    On loopback it refuses other sites, and names other than localhost and `hosts`. Yields an event
    that is set once the server has ended.
    """
    config = uvicorn.Config(
        guarded(app, hosts) if _is_loopback(listener) else app,
        log_config=None,
        log_level="error",  # Its warnings are a line for each malformed request.
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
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
        ended.wait()


def run(
    app: Any, listener: socket.socket, start: Callable[[], None], hosts: Collection[str] = ()
) -> None:
    """Serves until SIGTERM, or until Ctrl-C, which is raised. Call it from the main thread.

    The app already answers while `start` does the slow work. That stays on the main thread, where
    a signal can cut it short and its errors reach the caller.
    """
    terminated = False

    def terminate(*_: Any) -> None:
        nonlocal terminated
        if not terminated:  # A repeat must not cut the last requests short.
            terminated = True
            raise KeyboardInterrupt  # Which `interruptible` raises again, if Python drops it.

    usual = signal.signal(signal.SIGTERM, terminate)
    try:
        with few_notices(), serving(app, listener, hosts) as ended:
            print(f"Listening on {address(listener)}", flush=True)
            start()
            print("Ready.", flush=True)
            # Python only sees a signal that went to another thread once this one wakes.
            while not ended.wait(0.2):
                pass
            raise OSError("The server stopped by itself.")
    except (KeyboardInterrupt, ImportError):  # An extension's import turns one into the other.
        if not terminated:
            raise
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextlib.contextmanager
def few_notices() -> Iterator[None]:
    """Passes each warning on once, and only so many, since clients can cause them without end."""
    shown: set[str] = set()
    usual = warnings.showwarning

    def show(message: Warning | str, *details: Any) -> None:
        if isinstance(message, TextsCut):
            message = Notice(f"Long texts are cut to {message.limit} tokens.")
        if str(message) not in shown and len(shown) < MOST_NOTICES:
            shown.add(str(message))
            usual(message, *details)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield
