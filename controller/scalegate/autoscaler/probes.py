"""The retry of a gate that only a try can end: one replica above the allowance, which no demand needs."""

from collections.abc import Callable, Sequence

from scalegate.autoscaler.caps import Cap, Group
from scalegate.autoscaler.decision import Need, growing


class Probes:
    def __init__(self) -> None:
        self._wanted: set[str] = set()

    def due(self, caps: Sequence[Cap], need: Need, preferred: Callable[[Group], bool]) -> list[Group]:
        """The groups to launch one in now. `preferred` says whether demand would go there but for its gate.

        That demand is served elsewhere first. In elastic mode its pods would otherwise share a slice with the
        probe, and wait for its quota or its admission check.
        """

        def is_wanted(group: Group) -> bool:
            if group.probe_is_risky:  # running work is not staked on a replica that nobody needs
                return group.name in need.held_back
            return group.name in self._wanted or preferred(group)

        wanted = [each.group for each in caps if _has_place(each) and is_wanted(each.group)]
        later = growing(caps, need)
        self._wanted = {group.name for group in wanted} if later else set()
        return [] if later else wanted


def _has_place(capped: Cap) -> bool:
    """A replica that is above the allowance already serves as the probe."""
    replicas = len(capped.settled) + len(capped.pending)
    return capped.group.probe and not capped.surplus and replicas == capped.group.allow
