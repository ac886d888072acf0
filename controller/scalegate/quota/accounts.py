"""Kueue's books for one flavor and resource, along the path from a queue to the root of its cohort tree."""

from dataclasses import dataclass


@dataclass(slots=True)
class Account:
    """One flavor and resource at one queue or cohort."""

    total: int  # its own quota, and what its children lend
    kept: int  # the part that it does not lend
    borrowing_limit: int | None
    used: int  # for a cohort, what its children use beyond what they keep


Path = list[Account]  # the queue's first


def available(path: Path) -> int:
    """Negative when more is used than there is, as after a cut in quota."""
    free = path[-1].total - path[-1].used
    for account in path[-2::-1]:
        if account.borrowing_limit is not None:
            from_parent = max(0, account.used - account.kept)
            free = min(free, account.total - account.kept - from_parent + account.borrowing_limit)
        if account.kept > account.used:
            free += account.kept - account.used
    return free


def use(path: Path, amount: int) -> None:
    for account in path:
        if not amount:
            return
        before = account.used - account.kept
        account.used += amount
        after = before + amount
        if before < 0 or after < 0:  # only what goes beyond the kept part reaches the parent
            amount = max(0, after) - max(0, before)


def with_usage(path: Path, used: int) -> Path:
    """A copy in which the queue uses this much."""
    copy = [Account(each.total, each.kept, each.borrowing_limit, each.used) for each in path]
    use(copy, used - path[0].used)
    return copy
