"""Waiting for a cluster to reach a state, or to stay in one."""

import time
from collections.abc import Callable
from typing import TypeVar

from scalegate.errors import UserError

T = TypeVar("T")


class Unmet(UserError):
    """The cluster did not do what was expected of it."""


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """The first true value of `condition`. Polls quickly at first, then less often."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        if waited > timeout:
            raise Unmet(f"waited {timeout:g} s in vain for {what}")
        time.sleep(min(0.5, 0.05 + waited / 20))
    return value


def holds(condition: Callable[[], object], seconds: float, what: str = "the condition") -> None:
    started = time.monotonic()
    while condition():
        if time.monotonic() - started >= seconds:
            return
        time.sleep(0.1)
    raise Unmet(f"{what} held for only {time.monotonic() - started:.1f} of {seconds:g} s")
