"""The metrics of workers in lower groups, and of their way back."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scalegate.contract.returns import GIVEN_UP, MOVED, UNDER_WAY, Return
from scalegate.policy.decide import Decision
from scalegate.policy.returns import is_stuck, on_fallback, returns_of

_STUCK = "stuck"


class Returning(Collector):
    """Summed when scraped, so the series of a queue goes with its last such worker."""

    def __init__(self) -> None:
        self._started = int(time.time())
        self._workers: dict[str, Counter[str]] = {}
        self._moves: dict[str, tuple[Return, ...]] = {}
        self._ended = Counter({MOVED: 0, GIVEN_UP: 0})

    def take_over(self) -> None:
        """The moves that ended while this replica stood by were the last leader's to count."""
        self._started = int(time.time()) + 1  # the record rounds its times down

    def show(self, decision: Decision) -> list[Return]:
        """Returns the moves that have just ended."""
        cluster = decision.cluster
        moves, counts = returns_of(cluster).moves, on_fallback(cluster, decision.standings)
        # The record keeps an ended move for a while, which an earlier controller may have counted.
        known = self._moves.get(cluster.uid, ())
        new = set(moves).difference(known)
        ended = [move for move in new if move.state in self._ended and (move.at or 0) >= self._started]
        self._ended.update(move.state for move in ended)
        self.forget(cluster.uid)
        # A suspended cluster shows no moves, and shows the same ones again when it resumes.
        if kept := moves or tuple(move for move in known if move.state in self._ended):
            self._moves[cluster.uid] = kept
        if counts:
            by_queue: Counter[str] = Counter()
            for each in decision.standings:
                by_queue[each.queue] += counts.get(each.group.name, 0)
            self._workers[cluster.uid] = +by_queue
        return ended

    def forget(self, uid: str) -> None:
        self._workers.pop(uid, None)
        self._moves.pop(uid, None)

    def collect(self) -> Iterator[Metric]:
        # From copies, since a scrape has a thread of its own.
        text = "Running replicas in a fallback group, above its minReplicas."
        workers = GaugeMetricFamily("scalegate_fallback_replicas", text, labels=["cluster_queue"])
        for queue, count in sum(list(self._workers.values()), Counter[str]()).items():
            workers.add_metric([queue], count)
        yield workers

        now, moves = time.time(), [move for each in list(self._moves.values()) for move in each]
        steps = Counter(_STUCK if is_stuck(move, now) else move.state for move in moves)
        moving = GaugeMetricFamily(
            "scalegate_returns_under_way", "Replicas on their way back.", labels=["step"]
        )
        for step in *UNDER_WAY, _STUCK:
            moving.add_metric([step], steps[step])
        yield moving

        ended = CounterMetricFamily("scalegate_returns", "Moves back that have ended.", labels=["result"])
        for result, count in list(self._ended.items()):
            ended.add_metric([result], count)
        yield ended
