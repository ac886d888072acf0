"""What `doctor` reports."""

import re
from dataclasses import dataclass
from enum import StrEnum

Version = tuple[int, int]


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


def version_of(text: object) -> Version | None:
    match = re.match(r"v?(\d{1,4})\.(\d{1,4})", str(text))
    return (int(match[1]), int(match[2])) if match else None


def image_tag(image: object) -> str:
    return str(image).partition("@")[0].rpartition("/")[2].partition(":")[2]
