"""The order in which worker groups are offered a demand. The extension follows it, and `plan` predicts it."""

from collections.abc import Container, Iterable
from typing import NamedTuple

# Ray's names for them. The extension asks its own Ray, which may know more.
ACCELERATORS = ("GPU", "TPU", "neuron_cores", "HPU", "NPU")

# Older ones cannot cancel a queued instance, so the extension only reports on them.
OLDEST_RAY = (2, 54)


class Preference(NamedTuple):
    """The greatest wins, and the first difference decides. Ray's own score for the fit breaks a tie."""

    label_match: float
    spares_accelerators: bool
    availability: float  # 0 just after an allocation has failed, and back at 1 ten minutes later
    priority: float


def preference(
    offered: Container[str],
    demanded: Container[str],
    priority: float,
    *,
    label_match: float = 0,
    availability: float = 1,
    accelerators: Iterable[str] = ACCELERATORS,
) -> Preference:
    """Of a group whose nodes have the Ray resources `offered`, for work that asks for `demanded`."""
    present = [name for name in accelerators if name in offered]
    spares = not present or any(name in demanded for name in present)
    return Preference(label_match, spares, availability, priority)
