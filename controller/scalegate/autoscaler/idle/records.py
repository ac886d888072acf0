"""What Ray reports about a cluster, as plain values. Dead nodes and finished work are left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Resources = Mapping[str, float]

IDLE = "IDLE"
RUNNING = "RUNNING"
DRAINING = "DRAINING"


@dataclass(frozen=True, slots=True)
class Node:
    id: str
    group: str
    is_head: bool = False
    status: str = IDLE
    idle_for: float = field(default=0, compare=False)  # it grows while nothing changes
    used: Resources = field(default_factory=dict)
    has_bundle: bool = False  # of a placement group


@dataclass(frozen=True, slots=True)
class Load:
    """The resource state, which Ray's autoscaler fetches in every loop anyway."""

    session: str
    nodes: tuple[Node, ...]
    requests: tuple[Resources, ...] = ()
    gangs: int = 0
    constraints: tuple[tuple[Resources, ...], ...] = ()  # the bundles of each request_resources


@dataclass(frozen=True, slots=True)
class Driver:
    job: str
    namespace: str = ""
    pid: int = 0


@dataclass(frozen=True, slots=True)
class Submission:
    id: str
    status: str


@dataclass(frozen=True, slots=True)
class Actor:
    namespace: str
    name: str
    class_name: str = ""
    detached: bool = False
    node: str = ""  # empty until it runs


@dataclass(frozen=True, slots=True)
class PlacementGroup:
    name: str  # or its ID
    detached: bool = False


@dataclass(frozen=True, slots=True)
class Tables:
    """The GCS tables, which cost extra calls."""

    drivers: tuple[Driver, ...] = ()
    submissions: tuple[Submission, ...] = ()
    actors: tuple[Actor, ...] = ()
    placement_groups: tuple[PlacementGroup, ...] = ()
    # For each table, how many have ended and, where that is known, when the last did. The times come from
    # other machines' clocks, so they are only ever compared with those of the look before.
    endings: tuple[tuple[int, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Use:
    """What one look outside Ray has found."""

    busy: str = ""
    traces: tuple[object, ...] = ()  # these differ from the look before if somebody was there in between
