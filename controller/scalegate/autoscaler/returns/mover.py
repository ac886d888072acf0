"""Which workers move back and when, and what the status record says of each."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from scalegate.autoscaler.returns.moves import Moves, Steps
from scalegate.autoscaler.returns.obstacles import Holders, ends_by_itself, mismatch
from scalegate.autoscaler.returns.pauses import Pauses
from scalegate.autoscaler.returns.records import Look, Nodes, Pool, Started
from scalegate.contract import returns as states
from scalegate.contract.returns import MOST_ENTRIES, Return, Returns

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 10  # as many as Ray launches at a time
_MOST_LOOKS_IN_VAIN = 2  # in one loop, since each may wait seconds for a raylet
_REPORTED_FOR = 300.0
_COMES_BACK_WITHIN = 600.0
_DRAIN_SHOWS_WITHIN = 30.0


class Mover:
    """`recorded` are the moves of the status record, as an earlier run of the autoscaler left them."""

    def __init__(self, nodes: Nodes, recorded: Iterable[Return] = ()) -> None:
        self._nodes = nodes
        self._holders = Holders(nodes)
        self._into: dict[str, Moves] = {}
        self._draining: list[Return] = []
        self._ended: list[Return] = []
        self._waiting: list[Return] = []
        self._failed = Pauses(60, 1800)  # of groups that a move into was given up
        self._insisted_on = Pauses(3600, 86400)  # of groups that work came back to
        self._looks_in_vain = 0
        self._last_from: dict[str, Return] = {}
        self.drained: set[str] = set()  # nodes. Ray takes a moment to show that they drain
        self.wants: dict[str, int] = {}
        for move in sorted(recorded, key=lambda each: each.replicas):
            if move.state in (states.STARTING, states.WITHDRAWING) and move.replicas:
                self._moves_into(move.to, move.replicas - 1).add(move)
            else:
                (self._draining if move.state == states.DRAINING else self._ended).append(move)

    @property
    def under_way(self) -> list[Return]:
        return [*(move for moves in self._into.values() for move in moves.entries), *self._draining]

    @property
    def wanted(self) -> dict[str, int]:
        """By group that a replacement is starting in, the replicas that it must keep."""
        return {group: moves.wanted for group, moves in self._into.items() if moves.wanted}

    @property
    def returns(self) -> Returns:
        moves = (*self.under_way, *reversed(self._ended))[:MOST_ENTRIES]
        return Returns(moves, tuple(self._waiting[:MOST_ENTRIES]), max(0, len(self._waiting) - MOST_ENTRIES))

    def step(self, look: Look, after: float | None, recorded: Container[str]) -> Steps:
        """`after` is the setting. `recorded` has the pods whose move the RayCluster now shows as starting."""
        steps = Steps()
        self._ended = [move for move in self._ended if look.now - (move.at or 0) < _REPORTED_FOR]
        for group, moves in list(self._into.items()):
            if after is None:
                moves.give_up("the setting was turned off")
            for move in moves.advance(look.pools.get(group, Pool(group)), look, recorded, steps):
                self._note(move, look.now)
            if not moves.entries:
                del self._into[group]
        self._follow_drains(look)
        self._waiting, self.wants, self._looks_in_vain = [], {}, 0
        if after is not None:
            self._notice_comebacks(look)
            self._plan(look, after)
        return steps

    def _moves_into(self, group: str, replicas: int) -> Moves:
        return self._into.setdefault(group, Moves(replicas, self._holders, self._drain))

    def _drain(self, replica: Started) -> None:
        for host in replica.hosts:
            if not host.leaving and host.node not in self.drained:
                self._nodes.drain(host.node)
                self.drained.add(host.node)

    def _note(self, move: Return, now: float) -> None:
        move = replace(move, replicas=0)
        words = move.state + (f": {move.detail}" if move.detail else "")
        log.info("scalegate: the return of %s to %s: %s", move.pod, move.to, words)
        (self._draining if move.state == states.DRAINING else self._ended).append(move)
        if move.state == states.DRAINING:
            self._failed.forget(move.to)
            self._last_from[move.group] = move
        elif move.state == states.GIVEN_UP:
            self._failed.begin(move.to, now)

    def _follow_drains(self, look: Look) -> None:
        leaving = [each for pool in look.pools.values() for each in pool.leaving]
        ours = {move.pod for move in self._draining}
        for replica in leaving:
            # A restart or a failed call can come between the hosts of one replica.
            if replica.pods & ours or any(host.node in self.drained for host in replica.hosts):
                self._drain(replica)
        draining, self._draining = self._draining, []
        for move in draining:
            if (old := look.started(move.pod)) is None:
                self._note(replace(move, state=states.MOVED, at=look.now, detail=""), look.now)
            elif old.leaving or look.now - (move.at or 0) < _DRAIN_SHOWS_WITHIN:
                detail = self._holders.known(old, look.now) if old.leaving else ""
                self._draining.append(replace(move, detail=detail))
            else:
                detail = "Ray has started anew on the worker"
                self._note(replace(move, state=states.GIVEN_UP, at=look.now, detail=detail), look.now)
        known = (each for pool in look.pools.values() for each in (*pool.running, *pool.leaving))
        self.drained &= {host.node for each in known for host in each.hosts}

    def _notice_comebacks(self, look: Look) -> None:
        """The label selectors of running tasks show only once those tasks need a new worker."""
        for group in look.launching & self._last_from.keys():
            move = self._last_from[group]
            to = look.pools.get(move.to, Pool(move.to))
            passed_over = to.allow is None and (look.selects or look.asked - to.resources.keys())
            if passed_over and look.now - (move.at or 0) < _COMES_BACK_WITHIN:
                self._insisted_on.begin(group, look.now)

    def _plan(self, look: Look, after: float) -> None:
        moving = {move.pod for move in self.under_way}
        for pool in sorted(look.pools.values(), key=lambda each: each.priority):
            higher = [each for each in look.pools.values() if each.priority > pool.priority]
            higher.sort(key=lambda each: -each.priority)
            staying = [each for each in pool.running if not each.pods & moving]
            spare = len(staying) - pool.min_replicas
            for replica in staying if higher else ():
                entry = self._consider(replica, pool, higher, look, after, spare)
                spare -= entry.state != states.HELD
                if entry.state != states.STARTING:
                    self._waiting.append(entry)
        moves = Counter(each.to for each in self._waiting if each.state in (states.NO_ROOM, states.NEXT))
        for name, count in moves.items():
            pool = look.pools[name]
            self.wants[name] = min(pool.max_replicas, self._in_all(pool) + count)

    def _consider(
        self, replica: Started, pool: Pool, higher: list[Pool], look: Look, after: float, spare: int
    ) -> Return:
        """Begins the move if nothing stands in its way."""
        entry = Return(replica.name, pool.name, states.HELD)
        targets = [each for each in higher if not mismatch(replica, pool, each)]
        if not targets:
            return replace(entry, detail=mismatch(replica, pool, higher[0]))
        if look.checked:
            return replace(entry, detail="a failed admission check would suspend the whole elastic cluster")
        if spare <= 0:
            return replace(entry, detail=f"minReplicas of {pool.name} keeps it")
        if reason := self._holders.known(replica, look.now) or ends_by_itself(replica, pool, look):
            return replace(entry, detail=reason)
        if until := self._insisted_on.end(pool.name, look.now):
            return replace(entry, detail=f"after an earlier move, work asked for {pool.name} again", at=until)
        if look.now < replica.since + after:
            return replace(entry, state=states.YOUNG, to=targets[0].name, at=replica.since + after)
        roomy = [each for each in targets if not self._lacks_room(each)]
        if not roomy:
            to = next((each for each in targets if self._in_all(each) < each.max_replicas), targets[0])
            return replace(entry, state=states.NO_ROOM, to=to.name, detail=self._lacks_room(to))
        to = next((each for each in roomy if not self._paused_until(each, look)), roomy[0])
        if reason := next(self._reasons_to_wait(to, look), ""):
            return replace(
                entry, state=states.NEXT, to=to.name, detail=reason, at=self._paused_until(to, look)
            )
        if self._looks_in_vain >= _MOST_LOOKS_IN_VAIN:
            return replace(entry, state=states.NEXT, to=to.name, detail="others are looked at first")
        if reason := self._holders.look(replica, look.now):
            self._looks_in_vain += 1
            return replace(entry, detail=reason)
        move = replace(entry, state=states.STARTING, to=to.name, at=look.now)
        log.info("scalegate: starting a replacement for %s in %s", move.pod, move.to)
        self._moves_into(to.name, to.replicas).add(move)
        return move

    def _in_all(self, pool: Pool) -> int:
        """The replicas that hold the group's quota, or are about to."""
        return max(pool.replicas, pool.on_cluster, self.wanted.get(pool.name, 0)) + len(pool.leaving)

    def _lacks_room(self, pool: Pool) -> str:
        has = self._in_all(pool)
        if has >= pool.max_replicas:
            return f"{pool.name} is at its maxReplicas"
        if pool.allow is not None and not (pool.probe and has + 1 == pool.allow):
            return f"{pool.name} is gated"
        if pool.room is None:
            return f"the controller does not say what room {pool.name} has"
        return f"{pool.name} has no steady room in its queue's own quota" if pool.room <= has else ""

    def _paused_until(self, pool: Pool, look: Look) -> float | None:
        return None if pool.probe else self._failed.end(pool.name, look.now)  # a gate paces its own probes

    def _reasons_to_wait(self, to: Pool, look: Look) -> Iterator[str]:
        if self._paused_until(to, look):
            yield f"the last move to {to.name} was given up"
        pools, wanted = look.pools.values(), self.wanted
        replacing = sum(len(moves.entries) for moves in self._into.values())
        leaving = {each.name for pool in pools for each in pool.leaving} | {m.pod for m in self._draining}
        # Replacements must not raise the budget that they count against.
        workers = sum(len(pool.running) + len(pool.leaving) for pool in pools) - replacing - len(leaving)
        budget = min(_MOST_AT_ONCE, max(1, workers // 10))
        if replacing + len(leaving) >= budget:
            yield f"only {budget} worker(s) may move or drain at once"
        moves = self._into[to.name].entries if to.name in self._into else []
        if any(to.name in self._failed or move.state == states.WITHDRAWING for move in moves):
            yield f"since a move to {to.name} was given up, one is tried at a time"
        # Waiting work comes first, and in elastic mode its pods would share a slice with the replacement.
        others = [one for pool in pools if pool.name not in wanted for one in pool.coming]
        grows = max(to.replicas, to.on_cluster) > wanted.get(to.name, len(to.running)) or any(
            r.stopping for r in to.running
        )
        if look.launching or grows or any(not one.replica.admitted for one in others):
            yield "the cluster is scaling, which comes first"
