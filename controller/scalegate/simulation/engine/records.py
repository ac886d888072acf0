"""The pods of a simulated Ray cluster, and the work that waits for them or runs on them."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum

from scalegate.simulation.engine.node_types import Bundle, NodeType
from scalegate.simulation.load import Items


class State(IntEnum):
    NO_POD = 0  # a ResourceQuota refuses it
    HELD = 1  # by Kueue
    NO_NODE = 2
    STARTING = 3
    RUNNING = 4


@dataclass(slots=True, eq=False)
class Host:
    """A pod, and the Ray node in it."""

    uid: str  # they sort by age
    type: NodeType
    replica: str
    free: list[int]
    created: float
    state: State = State.NO_POD
    queue: str = ""
    flavors: tuple[str, ...] = ()  # that of its scarcest resource first
    since: float = 0.0  # when Ray started on it, or will
    idle_since: float = 0.0
    running: list["Running"] = field(default_factory=list)


Replica = list[Host]


@dataclass(slots=True, eq=False)
class Lot:
    """Bundles of one row that wait, and have the same past."""

    order: int
    row: int
    items: Items
    bundle: Bundle
    count: int
    submitted: float
    since: float
    left: float  # seconds to run
    counted: bool  # False for a driver, whose wait is nobody's
    name: str = ""  # of the standing demand that it belongs to
    waited: float = 0.0  # before `since`

    @property
    def is_gang(self) -> bool:
        return self.items.gang is not None

    @property
    def one_a_host(self) -> bool:
        return self.items.gang == "STRICT_SPREAD"


@dataclass(slots=True, eq=False)
class Line:
    """The waiting lots that need the same, the oldest first. If one finds no place, none does."""

    bundle: Bundle
    gang_size: int  # in bundles; 0 for items that start one by one
    one_a_host: bool
    lots: deque[Lot] = field(default_factory=deque)
    bundles: int = 0


@dataclass(slots=True, eq=False)
class Running:
    lot: Lot
    start: float
    hosts: dict[Host, int]  # with the bundles on each
