"""The one way to stop: Ctrl-C, SIGTERM and SIGHUP raise an exception that cannot get lost.

Left alone, it can: none leaves a garbage-collection callback, of which JAX has one, and a library
may catch it. So the signal is recorded, comes again, and is checked before each final step.
"""

import _thread
import contextlib
import dataclasses
import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader
from types import FrameType
from typing import NoReturn, Self

SECONDS_TO_WAKE = 0.2
"""The longest that the main thread may wait at a time. It sees some signals only as it wakes."""
SECONDS_TO_HEAR = 20
"""How long a command may stay in a native call after a signal. Most compilations take less."""
_SECONDS_TO_REMIND = 0.1

_DEFAULT_HANDLERS = {
    number: signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGHUP")  # Windows lacks the last.
}
_EXTENSION_LOADING = (
    ExtensionFileLoader.create_module.__code__,
    ExtensionFileLoader.exec_module.__code__,
)


class Terminated(SystemExit):
    """To SIGTERM and SIGHUP what `KeyboardInterrupt` is to Ctrl-C."""

    code: int


@dataclasses.dataclass
class _Stop:
    is_watched: bool = False
    error: KeyboardInterrupt | Terminated | None = None
    reminder: threading.Timer | None = None


_stop = _Stop()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Ends the block with `KeyboardInterrupt` or `Terminated` if a signal comes during it.

    A signal that the program handles or ignores is left alone. While the block cleans up, a second
    Ctrl-C cuts that short, and another SIGTERM does not.
    """
    with _watching() if _is_main_thread() and not _stop.is_watched else contextlib.nullcontext():
        try:
            yield
        except Exception:
            if _stop.error and _is_main_thread():
                raise _stop.error from None
            raise
        raise_lost_interrupt()


def raise_lost_interrupt() -> None:
    """Raises a signal's exception if it was swallowed. Call it before a step that is final."""
    if _stop.error and _is_main_thread() and not _is_cleaning_up():
        raise _stop.error


@contextlib.contextmanager
def stop_deadline() -> Iterator[None]:
    """Ends the process if a native call keeps Python from seeing a signal for too long."""
    if not _is_main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    ended = threading.Event()

    def watch() -> None:
        with receiver:
            while (received := receiver.recv(1)) and not ended.wait(SECONDS_TO_HEAR):
                if signal.getsignal(number := received[0]) is _raise_stop and not _stop.error:
                    exit_at_once("Stopped in the middle of a step.", 128 + number)

    threading.Thread(target=watch, name="stop deadline", daemon=True).start()
    with sender:
        earlier = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(earlier)
            ended.set()


def wait_for(event: threading.Event, seconds: float = math.inf) -> bool:
    """Waits as `event.wait` does, but misses no signal."""
    deadline = time.monotonic() + seconds
    while not event.wait(min(SECONDS_TO_WAKE, seconds)) and time.monotonic() < deadline:
        raise_lost_interrupt()
    return event.is_set()


def exit_at_once(message: str, code: int) -> NoReturn:
    """Ends the process with no cleaning up, which would wait for whatever is stuck."""
    with contextlib.suppress(OSError):  # The terminal may be gone.
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))
    os._exit(code)


class StopRequest(threading.Event):
    """Within `with`, the first SIGTERM or Ctrl-C only sets this event. A second stops at once."""

    signal_number: int = signal.SIGTERM

    def __enter__(self) -> Self:
        raise_lost_interrupt()
        numbers = (signal.SIGINT, signal.SIGTERM)
        self._earlier = {number: signal.signal(number, self._ask) for number in numbers}
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _ask(self, number: int, frame: object) -> None:
        self.signal_number = number
        self.set()
        for taken in self._earlier:
            signal.signal(taken, _DEFAULT_HANDLERS[taken])
        os.write(2, b"Saving after this step. Interrupt again to stop at once.\n")


@contextlib.contextmanager
def _watching() -> Iterator[None]:
    """Takes over the signals that have their default handlers."""
    earlier_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if not _stop.error or unraisable.exc_value is not _stop.error:
            earlier_hook(unraisable)

    with contextlib.ExitStack() as stack:
        stack.callback(vars(_stop).update, vars(_Stop()))
        stack.callback(setattr, sys, "unraisablehook", earlier_hook)
        _stop.is_watched, sys.unraisablehook = True, hook
        for number, handler in _DEFAULT_HANDLERS.items():
            if signal.getsignal(number) == handler:
                stack.callback(signal.signal, number, handler)
                signal.signal(number, _raise_stop)
        stack.callback(_cancel_reminder)
        yield


def _raise_stop(number: int, frame: FrameType | None) -> None:
    """Raises the signal's exception, and has the signal come again in case that is swallowed."""
    is_repeat = number != signal.SIGINT or _stop.reminder is not None
    _cancel_reminder()
    if is_repeat and _is_cleaning_up():
        return
    _stop.error = KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)
    reminder = threading.Timer(_SECONDS_TO_REMIND, _thread.interrupt_main, [number])
    reminder.start()
    _stop.reminder = reminder
    # An exception while jaxlib sets itself up crashes the process, so that is left to the reminder.
    if not any(caller.f_code in _EXTENSION_LOADING for caller, _ in traceback.walk_stack(frame)):
        raise _stop.error


def _cancel_reminder() -> None:
    if reminder := _stop.reminder:
        reminder.cancel()
        reminder.join()
        _stop.reminder = None


def _is_cleaning_up() -> bool:
    """Tells whether this runs in a `finally`, `except` or `__exit__` that the stop set off."""
    error = sys.exception()
    while error is not None and error is not _stop.error:
        error = error.__context__
    return error is not None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
