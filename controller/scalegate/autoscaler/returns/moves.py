"""The moves into one group, from the launch of each replacement until the old worker is drained.

Ray gives a new pod to any instance that waits for one, so a replacement has no identity. What counts is how
many replicas the group has above its `base`. That number is in the status record, and so survives a restart.
"""

from collections.abc import Callable, Container, Set
from dataclasses import dataclass, field, replace

from scalegate.autoscaler.caps import Replica, Stage
from scalegate.autoscaler.faults import describe
from scalegate.autoscaler.returns.obstacles import Holders, mismatch, others_have_space
from scalegate.autoscaler.returns.records import Coming, Look, Pool, Started
from scalegate.contract.returns import DRAINING, GIVEN_UP, STARTING, WITHDRAWING, Return
from scalegate.contract.times import format_duration

START_WITHIN = 900.0  # as long as the controller waits for a node that is coming
POD_WITHIN = 120.0  # KubeRay makes a pod in a moment, unless something such as a webhook refuses it
LAST_LOOK_FOR = 30.0  # how long a running replacement waits for the old worker to become free to go

_GROWN = "the cluster has grown, and needs the replacement as well"


@dataclass(slots=True)
class Steps:
    """What this loop's reply has to do."""

    launch: list[str] = field(default_factory=list)  # a group for each replica
    withdraw: list[tuple[str, Replica]] = field(default_factory=list)
    podless: list[tuple[str, Replica]] = field(default_factory=list)  # no pod will come for these


class Moves:
    def __init__(self, base: int, holders: Holders, drain: Callable[[Started], None]) -> None:
        self._base = base  # the group's replicas that are no replacement
        self._holders = holders
        self._drain = drain
        self._starting: list[Return] = []
        self._withdrawing: list[Return] = []
        self._blocked_since: dict[str, float] = {}
        self._contested = False  # Ray has counted on a replacement for new demand
        self._drained: set[str] = set()  # in this loop
        self._left: list[Return] = []

    def add(self, move: Return) -> None:
        (self._starting if move.state == STARTING else self._withdrawing).append(move)

    @property
    def wanted(self) -> int:
        """The replicas that the group must have for now, or 0."""
        return self._base + len(self._starting) if self._starting else 0

    @property
    def entries(self) -> list[Return]:
        moves = enumerate([*self._starting, *self._withdrawing], self._base + 1)
        return [replace(move, replicas=replicas) for replicas, move in moves]

    def advance(self, pool: Pool, look: Look, recorded: Container[str], steps: Steps) -> list[Return]:
        """Returns the moves that are done here: their old worker drains, or they are given up."""
        self._left, self._drained = [], set()
        replacements = _newest(pool, pool.replicas - self._base)
        if pods := [pod for each in replacements for pod in each.pods]:
            self._contested = self._contested or look.needs(pods)
        while self._starting and (reason := _no_place(pool, self.wanted)):
            self._give_up(self._starting[-1], reason)
        for move in list(self._starting):
            self._follow(move, pool, look)
        self._withdraw(pool, look, steps)
        # Only what the record holds is launched, so that no restart forgets a replacement.
        written = sum(move.pod in recorded for move in self._starting)
        if written and not (look.launching or self._withdrawing):
            steps.launch += [pool.name] * (self._base + written - max(pool.replicas, pool.on_cluster))
        return self._left

    def give_up(self, reason: str) -> None:
        for move in list(self._starting):
            self._give_up(move, reason)

    def _follow(self, move: Return, pool: Pool, look: Look) -> None:
        old = look.started(move.pod)
        ready = len(pool.running) > self._base
        if old is None or old.leaving:  # after a restart, perhaps by our own drain
            self._leave(move, DRAINING, look) if ready else self._give_up(move, "the worker ended by itself")
        elif not ready:
            if look.now - (move.at or 0) > POD_WITHIN and _none_has_a_pod(pool):
                self._give_up(move, "KubeRay has made no pod for the replacement")
            elif look.now - (move.at or 0) > START_WITHIN:
                self._give_up(move, f"the replacement did not start in {format_duration(START_WITHIN)}")
        elif not (
            reason := _kept(old, look, self._drained)
            or mismatch(old, look.pools[old.group], pool)  # its work may have changed since the move began
            or self._drain_if_free(old, look)
        ):
            self._leave(move, DRAINING, look)
        elif look.now - self._blocked_since.setdefault(move.pod, look.now) >= LAST_LOOK_FOR:
            self._give_up(move, reason)

    def _drain_if_free(self, replica: Started, look: Look) -> str:
        """Returns why it did not."""
        if self._is_needed(replica, look):
            return _GROWN
        if reason := self._holders.last_look(replica, look.now):
            return reason
        try:
            self._drain(replica)
        except Exception as error:  # if it has worked all the same, the next loop shows that
            return f"the drain failed ({describe(error)})"
        self._drained |= replica.pods
        return ""

    def _is_needed(self, replica: Started, look: Look) -> bool:
        """Whether Ray would launch another worker once this one had gone."""
        absorbed = self._contested and not others_have_space(replica, look)
        return absorbed or look.needs(replica.pods | self._drained)

    def _withdraw(self, pool: Pool, look: Look, steps: Steps) -> None:
        kept = self._base + len(self._starting)
        surplus = _newest(pool, min(len(self._withdrawing), pool.replicas - kept))
        for move, replica in zip(list(self._withdrawing), surplus, strict=False):
            if isinstance(replica, Started):
                if _kept(replica, look, self._drained) or self._drain_if_free(replica, look):
                    self._leave(move, GIVEN_UP, look)  # it stays, as a worker like any other
            elif look.needs(replica.pods) or replica.replica.has(Stage.BUSY):
                self._leave(move, GIVEN_UP, look)
            elif replica.replica.has(Stage.REQUESTED) and look.now - (move.at or 0) > POD_WITHIN:
                if pool.name not in look.launching:  # or lowering `replicas` would undo that launch
                    steps.podless.append((pool.name, replica.replica))
            # With a node it may take a task at any moment. So let it start, and drain it then.
            elif not replica.has_node or look.now - (move.at or 0) > START_WITHIN:
                steps.withdraw.append((pool.name, replica.replica))
        # A pod that KubeRay never makes is not waited for without end.
        awaited = any(look.now - (move.at or 0) < 2 * START_WITHIN for move in self._withdrawing)
        present = max(pool.replicas, pool.on_cluster * awaited) - self._base - len(self._starting)
        while len(self._withdrawing) > max(0, present) + len(pool.leaving):
            self._left.append(replace(self._withdrawing.pop(), state=GIVEN_UP, at=look.now))

    def _give_up(self, move: Return, reason: str) -> None:
        self._starting.remove(move)
        self._blocked_since.pop(move.pod, None)
        self._withdrawing.append(replace(move, state=WITHDRAWING, detail=reason))

    def _leave(self, move: Return, state: str, look: Look) -> None:
        """Its replacement stays."""
        (self._starting if move.state == STARTING else self._withdrawing).remove(move)
        self._base += 1
        self._left.append(replace(move, state=state, at=look.now))


def _kept(replica: Started, look: Look, drained: Set[str]) -> str:
    pool = look.pools[replica.group]
    if sum(not each.pods & drained for each in pool.running) <= pool.min_replicas:
        return f"minReplicas of {pool.name} keeps the worker"
    return "Ray is removing the worker" if replica.stopping else ""


def _no_place(pool: Pool, replicas: int) -> str:
    """Why the group should not grow to this many."""
    in_all = replicas + len(pool.leaving)
    if pool.room is None:
        return f"the controller no longer says what room {pool.name} has"
    if pool.room < in_all:
        return f"the room in {pool.name} has gone"
    if pool.max_replicas < in_all:
        return f"maxReplicas of {pool.name} was lowered"
    if pool.allow is not None and pool.allow < in_all and len(pool.running) < replicas:
        return f"{pool.name} is gated"
    return "the replacement was not admitted" if pool.withdraws and pool.replicas < replicas else ""


def _none_has_a_pod(pool: Pool) -> bool:
    return bool(pool.coming) and all(each.replica.has(Stage.REQUESTED) for each in pool.coming)


def _newest(pool: Pool, count: int) -> list[Started | Coming]:
    replicas: list[Started | Coming] = [*pool.running, *pool.coming]
    return replicas[::-1][: max(0, count)]
