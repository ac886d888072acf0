"""For commands that must clean up after themselves."""

import signal


def interrupt_on_signals() -> None:
    """A kill or a closed terminal then raises KeyboardInterrupt, as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
