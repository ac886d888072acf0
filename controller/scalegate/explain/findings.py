"""What `doctor` reports."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    ERROR = "error"  # something does not work
    WARNING = "warning"  # it may be meant, or we cannot be sure


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    check: str  # API: scripts filter on it
    problem: str
    mend: str
    about: str = "Installation"


def error(check: str, problem: str, mend: str) -> Finding:
    return Finding(Level.ERROR, check, problem, mend)


def warning(check: str, problem: str, mend: str) -> Finding:
    return Finding(Level.WARNING, check, problem, mend)
