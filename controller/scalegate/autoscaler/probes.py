"""The retry of a gate that only a try can end: one replica above the allowance, which no demand needs."""

from collections.abc import Callable, Sequence

from scalegate.autoscaler.caps import Cap, Group


class Probes:
    def __init__(self) -> None:
        self._wanted: set[str] = set()

    def due(self, caps: Sequence[Cap], preferred: Callable[[Group], bool], growing: bool) -> list[Group]:
        """The groups to launch one in now. `preferred` says whether demand would go there but for its gate.

        That demand is served elsewhere first. In elastic mode its pods would otherwise share a slice with the
        probe, and wait for its quota or its admission check.
        """
        wanted = [
            each.group
            for each in caps
            if _has_place(each) and (each.group.name in self._wanted or preferred(each.group))
        ]
        self._wanted = {group.name for group in wanted} if growing else set()
        return [] if growing else wanted


def _has_place(capped: Cap) -> bool:
    """A replica that is above the allowance already serves as the probe."""
    replicas = len(capped.settled) + len(capped.pending)
    return capped.group.probe and not capped.surplus and replicas == capped.group.allow
