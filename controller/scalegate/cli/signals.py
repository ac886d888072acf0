"""For commands that must clean up after themselves."""

import signal
import threading
from collections.abc import Callable
from types import FrameType


def interrupt_on_signals() -> None:
    """A kill or a closed terminal then raises KeyboardInterrupt, as Ctrl-C does."""
    _handle(signal.default_int_handler)


def stop_on_signals() -> threading.Event:
    """Ctrl-C, a kill or a closed terminal then sets the event, and interrupts nothing."""
    stop = threading.Event()
    _handle(lambda *_: stop.set())
    return stop


def _handle(handler: Callable[[int, FrameType | None], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)
