"""Progress on standard error: a line for each milestone, and on a terminal what the run waits for."""

import time
from typing import Self

from rich.console import Console
from rich.text import Text

from scalegate.contract.times import format_duration

_REMIND_AFTER = 30.0  # in a log, where there is no spinner


class TerminalProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True, highlight=False)
        self._status = self._console.status("")
        self._started = self._said_at = time.monotonic()

    def __enter__(self) -> Self:
        self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def say(self, line: str) -> None:
        self._said_at = time.monotonic()
        self._status.update("")
        self._console.print(Text(f"{format_duration(self._said_at - self._started):>6}  {line}"))

    def waiting(self, what: str) -> None:
        self._status.update(Text(f"waiting for {what}"))
        if not self._console.is_terminal and time.monotonic() - self._said_at > _REMIND_AFTER:
            self.say(f"waiting for {what}")
