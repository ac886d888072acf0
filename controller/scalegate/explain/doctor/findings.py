"""What `doctor` reports."""

from dataclasses import dataclass
from functools import partial

from scalegate.policy.problems import Level


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    check: str  # API: scripts filter on it
    problem: str
    mend: str
    about: str = "Installation"


error, warning = partial(Finding, Level.ERROR), partial(Finding, Level.WARNING)
