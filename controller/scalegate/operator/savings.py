"""Feeds the meters with what each cluster holds, and with what moves back and idle endings give back."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from scalegate.contract.returns import MOVED, UNDER_WAY, Return
from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Key
from scalegate.operator.holdings import Amounts, Held, held_by, size_of_replica
from scalegate.operator.meters import IDLE, RETURN, Estimate, Meters
from scalegate.policy.returns import returns_of
from scalegate.policy.scope import Member


@dataclass(slots=True)
class _Account:
    """Of one cluster."""

    inputs: object = None  # all that `held` rests on
    held: Held = field(default_factory=lambda: Held({}, {}, {}))
    # A move is reported once its worker is gone, so what that held must be remembered.
    group_sizes: dict[str, Amounts] = field(default_factory=dict)
    pod_sizes: dict[str, Amounts] = field(default_factory=dict)
    # For each move back: the higher group, the replicas that it had then, and the estimate.
    returned: list[tuple[str, int, Estimate]] = field(default_factory=list)


class Savings:
    """Only the leader decides, so only the leader counts."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.meters = Meters(clock)
        self._accounts: dict[str, _Account] = {}
        self._ended: dict[Key, Estimate] = {}  # by the name of an idle cluster, the oldest first

    def show(self, member: Member, ended_moves: Iterable[Return] = ()) -> None:
        cluster = member.cluster
        if cluster.ignored:
            self.forget(cluster.uid)
            return
        account = self._accounts.get(cluster.uid) or self._accounts.setdefault(cluster.uid, _Account())
        # Most decisions are about a neighbour. Records that have not changed compare by identity.
        if account.inputs != (inputs := (cluster.groups, member.admitted, member.by_group)):
            account.inputs = inputs
            self._hold(cluster, account, held_by(member))
        if (moves := returns_of(cluster).moves) or account.returned:
            self._follow_returns(member, account, moves, ended_moves)

    def forget(self, uid: str) -> None:
        if account := self._accounts.pop(uid, None):
            self.meters.change(account.held.by_role, {})
            for *_, estimate in account.returned:
                self.meters.stop(estimate)

    def held(self, cluster: Cluster) -> Amounts:
        """Ask before ending a cluster: its deletion may be seen before the request returns."""
        account = self._accounts.get(cluster.uid)
        return account.held.total() if account else {}

    def count_idle_ending(self, cluster: Cluster, held: Amounts) -> None:
        self._came_back(cluster)
        while self._ended and not self._ended[oldest := next(iter(self._ended))].running:
            del self._ended[oldest]
        self._ended[cluster.namespace, cluster.name] = self.meters.give_back(IDLE, held)

    def _came_back(self, cluster: Cluster) -> None:
        """It was resumed, or made again under its name, as GitOps does."""
        if estimate := self._ended.pop((cluster.namespace, cluster.name), None):
            self.meters.stop(estimate)

    def _hold(self, cluster: Cluster, account: _Account, held: Held) -> None:
        if held.by_role != account.held.by_role:
            self.meters.change(account.held.by_role, held.by_role)
            if not account.held.by_role:
                self._came_back(cluster)
        account.held = held
        sizes = account.group_sizes | held.sizes
        account.group_sizes = {name: sizes[name] for name in held.replicas if name in sizes}

    def _follow_returns(
        self, member: Member, account: _Account, moves: Iterable[Return], ended: Iterable[Return]
    ) -> None:
        replicas = account.held.replicas
        for move in ended:
            size = account.pod_sizes.get(move.pod) or account.group_sizes.get(move.group)
            if move.state == MOVED and size:
                account.returned.append(
                    (move.to, replicas.get(move.to, 0), self.meters.give_back(RETURN, size))
                )
        account.pod_sizes = {
            move.pod: size
            for move in moves
            if move.state in UNDER_WAY
            and (size := account.pod_sizes.get(move.pod) or size_of_replica(member, move.group, move.pod))
        }
        # Once the higher group shrinks, the work may be over, and the old worker would have gone too.
        for group, had, estimate in account.returned:
            if replicas.get(group, 0) < max(1, had):
                self.meters.stop(estimate)
        account.returned = [each for each in account.returned if each[2].running]
