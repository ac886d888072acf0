"""The steps of a decision as release 0.1.0 offered them, on top of the assessment's."""

from dataclasses import dataclass

from scalegate.contract.gates import KUEUE_REASONS
from scalegate.model.clusters import Cluster, Group
from scalegate.model.view import View
from scalegate.policy.admission import predict_admission
from scalegate.policy.allocation import Allocation, Allocator
from scalegate.policy.assessment import GroupAssessment
from scalegate.policy.causes import limits_of
from scalegate.policy.causes.limit import GroupFacts
from scalegate.policy.gates import Change, ClusterGates
from scalegate.policy.memory import Backoff, PromisedRoom, Stopwatch, Timers
from scalegate.policy.scope import Member
from scalegate.policy.spare_room import SpareRoom, find_spare_room
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.ledger import Ledger


def hand_out(claims: list[WaitingWorkload], stopwatch: Stopwatch, timers: Timers) -> None:
    predict_admission(claims, stopwatch, timers)


def find_openings(
    ledger: Ledger, standings: list[tuple[Member, Allocation]], promises: list[PromisedRoom], now: float
) -> dict[tuple[str, str], SpareRoom]:
    return find_spare_room(ledger, standings, promises, now)


class Assessor:
    def __init__(self, view: View, claims: list[WaitingWorkload]) -> None:
        self._allocator = Allocator(view, claims)

    def claims_of(self, member: Member) -> list[WaitingWorkload]:
        return self._allocator.waiting_of(member)

    def standing(self, member: Member, group: Group) -> Allocation:
        return self._allocator.allocation(member, group)


@dataclass(frozen=True, slots=True)
class Gatekeeper:
    cluster: Cluster
    backoffs: dict[str, Backoff]
    stopwatch: Stopwatch
    timers: Timers
    trusted: bool

    def changes(
        self, standings: list[Allocation], openings: dict[tuple[str, str], SpareRoom]
    ) -> list[Change]:
        view, member, groups = View(), Member(self.cluster, None, None, {}), []
        for each in standings:
            room = openings.get((self.cluster.uid, each.group.name))
            facts = GroupFacts(view, member, each, [], room, self.stopwatch, self.timers)
            groups.append(GroupAssessment(each, *limits_of(facts, KUEUE_REASONS)))
        return self._gates().changes(groups)

    def drop(self, name: str, why: str) -> Change:
        return self._gates().drop([name], why)[0]

    def _gates(self) -> ClusterGates:
        return ClusterGates(self.cluster, self.backoffs, self.stopwatch, self.timers, self.trusted)
