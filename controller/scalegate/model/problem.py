"""One thing that is wrong with a set-up. Events, `doctor`, `why` and `plan` all word this value."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial


class Level(StrEnum):
    ERROR = "error"  # something does not work
    WARNING = "warning"  # it may be meant, or we cannot be sure


class Blocks(StrEnum):
    """What cannot happen while a problem stands."""

    CLUSTER = "cluster"  # no pod of it starts
    GROUP = "group"  # pods of `Problem.group` do not start, or Ray never asks for them
    AUTOSCALING = "autoscaling"  # it starts, and never grows
    FALLBACK = "fallback"
    IDLE_TERMINATION = "idle-termination"


@dataclass(frozen=True, slots=True)
class Problem:
    code: str  # API: scripts filter on it
    subject: str  # the field or the object to change
    sentence: str
    remedy: str
    level: Level = Level.ERROR
    blocks: Blocks | None = None
    group: str = ""  # the worker group that it is about, if there is one

    @property
    def stops_pods(self) -> bool:
        """A warning only may."""
        return self.level is Level.ERROR and self.blocks in (Blocks.CLUSTER, Blocks.GROUP, Blocks.AUTOSCALING)

    def __str__(self) -> str:
        return f"{self.sentence}; {self.remedy}"


warning = partial(Problem, level=Level.WARNING)
