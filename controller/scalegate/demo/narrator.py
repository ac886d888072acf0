"""How the story looks: who did what and when, and the measured times at the end."""

import contextlib
import textwrap
import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

_COLOURS = {"you": "bold", "Kueue": "yellow", "scalegate": "bold green", "Ray": "cyan"}


class Narrator:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True)
        self._started: float | None = None
        self._times: list[tuple[str, float]] = []

    def chapter(self, title: str) -> None:
        self._console.print(Text(f"\n{title}\n", "bold"))

    def remark(self, text: str) -> None:
        self._console.print(Text(text))

    def say(self, who: str, text: str, detail: str = "", at: float | None = None) -> None:
        """`at` is when it happened, if that was before now."""
        at = at or time.time()
        self._started = self._started or at
        lead = Text.assemble((f"{at - self._started:6.1f} s  ", "dim"), (f"{who:11}", _COLOURS[who]))
        width = max(20, self._console.width - len(lead))
        for words, style in ((text, ""), (detail, "dim")):
            for line in textwrap.wrap(words, width):
                self._console.print(Text.assemble(lead, (line, style)))
                lead = Text(" " * len(lead))

    @contextlib.contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        with self._console.status(Text(f"waiting for {what}", "dim"), refresh_per_second=5):
            yield

    def measured(self, what: str, seconds: float) -> None:
        # Two watches can deliver a cause and its effect in either order.
        self._times.append((what, max(0.0, seconds)))

    def show_times(self) -> None:
        self.chapter("Measured in this run")
        for what, seconds in self._times:
            self._console.print(Text.assemble((f"{seconds:6.2f} s", "bold"), f"  {what}"))
