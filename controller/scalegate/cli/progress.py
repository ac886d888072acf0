"""A simulation's progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from scalegate.cli.output import tell
from scalegate.contract.times import format_duration
from scalegate.model.wording import plain

_LOG_EVERY = 10.0


class ReplayProgress:
    def __init__(self) -> None:
        console = Console(stderr=True)
        name, words = (
            TextColumn(f"{{task.{each}}}", markup=False) for each in ("description", "fields[done]")
        )
        columns = name, BarColumn(), TaskProgressColumn(), words
        self._bars = Progress(*columns, console=console, transient=True) if console.is_interactive else None
        self._tasks: dict[str, TaskID] = {}
        self._logged, self._logged_at = "", 0.0

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def __call__(self, variant: str, seconds: float, share: float) -> None:
        done = f"{format_duration(seconds)} simulated"
        if self._bars:
            if variant not in self._tasks:
                self._tasks[variant] = self._bars.add_task(plain(variant), total=1, done=done)
            self._bars.update(self._tasks[variant], completed=share, done=done)
        elif variant != self._logged or time.monotonic() - self._logged_at > _LOG_EVERY:
            self._logged, self._logged_at = variant, time.monotonic()
            tell(f"Replaying {variant}: {share:.0%}, {done}")
