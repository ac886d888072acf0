"""What the watches tell the tracker. Times are by our own clock."""

from dataclasses import dataclass

from scalegate.contract.fields import Json

# An object's timestamps are cut to whole seconds, and its event takes a moment to arrive.
_FRESH = 2.0


@dataclass(frozen=True, slots=True)
class Seen:
    kind: str
    obj: Json
    at: float
    deleted: bool = False
    listed: bool = False  # from a list, so it may have been like this for long

    def moment(self, stamp: float) -> float:
        """When something happened that the object dates `stamp`, as exactly as can be told."""
        return self.at if not self.listed and 0 <= self.at - stamp < _FRESH else stamp + 0.5


@dataclass(frozen=True, slots=True)
class Listed:
    """The end of a list. Objects of this kind that it lacks are gone."""

    kind: str
    uids: frozenset[str]
    at: float


@dataclass(frozen=True, slots=True)
class Lost:
    """Changes to this kind are missed from `since` until its next list."""

    kind: str
    since: float
    reason: str
    at: float


Event = Seen | Listed | Lost
