"""Warnings for conditions that come back on every loop."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


class Warnings:
    """Says each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def once(self, topic: str, message: str, *, trace: bool = False) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("scalegate: %s", message, exc_info=trace)

    def over(self, topic: str) -> None:
        """The condition has ended, so its return is news."""
        self._said.discard(topic)

    @contextmanager
    def contained(self, what: str) -> Iterator[None]:
        """Keeps a fault in the block away from Ray's autoscaler."""
        try:
            yield
        except Exception as error:
            self.once(what, f"{what} failed ({describe(error)}); Ray's autoscaler goes on", trace=True)
