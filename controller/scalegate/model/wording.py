"""Small pieces of wording."""

from collections.abc import Iterable


def plain(value: object) -> str:
    """One line that a terminal shows and does not obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def counted(count: int, noun: str = "replica") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    every = [plain(name) for name in names]
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest
