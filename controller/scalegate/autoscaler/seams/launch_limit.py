"""Ray's limit on launches in one loop, kept from splitting a multi-host replica or stopping every group.

Ray's provider divides each request by the hosts of a replica and drops the rest. Those instances then stay
REQUESTED, with demand counted on them, until they time out. And ten REQUESTED instances use up the limit,
even if they will never get a pod. The reconciler's steps are static methods, so one is wrapped in place.
Without the two settings below it behaves as before.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any

from ray.autoscaler.v2.instance_manager.reconciler import Reconciler

from scalegate.autoscaler.faults import Warnings

# Of one replica, by group. Set from the scheduler's reply until the end of that loop.
hosts: ContextVar[Mapping[str, int] | None] = ContextVar("hosts", default=None)
# The groups whose REQUESTED instances do not count against the limit. Set for as long.
exempt: ContextVar[frozenset[str]] = ContextVar("exempt", default=frozenset())


@cache
def install() -> None:
    compute_to_launch, warnings = Reconciler._compute_to_launch, Warnings()

    def whole(*args: Any, **kwargs: Any) -> Any:
        # Counted from the end, since after Ray 2.56 another argument comes first.
        with warnings.contained("launching beside a group that gets no pods"):
            if groups := exempt.get():
                requested = [each for each in args[-4] if each.instance_type not in groups]
                args = *args[:-4], requested, *args[-3:]
        to_launch = compute_to_launch(*args, **kwargs)
        with warnings.contained("launching whole replicas"):
            for group, size in (hosts.get() or {}).items():
                if (chosen := to_launch.get(group)) and (missing := -len(chosen) % size):
                    queued = args[-5]
                    rest = [each for each in queued if each.instance_type == group and each not in chosen]
                    chosen.extend(rest[:missing])
        return to_launch

    Reconciler._compute_to_launch = staticmethod(whole)
