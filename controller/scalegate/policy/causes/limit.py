"""What a cause is given, and what it answers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from scalegate.contract.gates import Gate
from scalegate.model.view import View
from scalegate.policy.allocation import Allocation
from scalegate.policy.memory import PromisedRoom, Stopwatch, Timers
from scalegate.policy.scope import Member
from scalegate.policy.spare_room import SpareRoom
from scalegate.policy.waiting import WaitingWorkload


@dataclass(frozen=True, slots=True)
class GroupFacts:
    view: View
    member: Member
    allocation: Allocation
    waiting: list[WaitingWorkload]  # of the whole cluster
    spare_room: SpareRoom | None
    stopwatch: Stopwatch
    timers: Timers

    def lasted(self, condition: Hashable, seconds: float) -> bool:
        """Whether every decision for that long has asked about this condition of this group."""
        key = self.allocation.group.name, condition
        return self.stopwatch.lasted(self.member.cluster.uid, key, seconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    """A cause holds a group back. The two texts are clauses: "held because ...", and "ends when ..."."""

    cause: str
    allow: int  # replicas in all
    evidence: str
    ends_when: str
    waiting: bool  # replicas that were asked for wait on it; False once they are withdrawn
    pod_cost: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Ended:
    """A cause that had a gate no longer holds the group back."""

    why: str
    promise: PromisedRoom | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    reason: str
    # It gets its own record of the group's gate, if it has one, and must then answer Limit or Ended.
    assess: Callable[[GroupFacts, Gate | None], Limit | Ended | None]
    needs: frozenset[str] = frozenset()  # kinds without which it raises no gate
    slow: bool = False  # a retry takes minutes to fail, so retries are rare and try one replica only
