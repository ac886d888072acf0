"""Work that is not Ray's: a Workload that holds its quota for a while, from its admission on."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

from scalegate.model.pods import Container, PodShape, Requirement, Term, Toleration
from scalegate.model.quantity import NANO, to_units
from scalegate.model.workloads import PodSet
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.blueprints import FLAVOR_LABEL
from scalegate.simulation.engine.platform import Platform, scarcest_first
from scalegate.simulation.history import NeverRan, Run
from scalegate.simulation.kueue import Admitted, Evicted, Job
from scalegate.simulation.load import Pods


class OtherJob:
    """After a preemption it goes on with the time that it has left. `ended` gets its UID."""

    def __init__(
        self,
        platform: Platform,
        row: int,
        name: str,
        pods: Pods,
        duration: float,
        ended: Callable[[str], object],
    ) -> None:
        self._platform = platform
        self._row, self._name, self._pods, self._left, self._ended = row, name, pods, duration, ended
        self.uid = f"job-{next(platform.serials):010}"
        self.title = f"Workload {name}".strip()
        self._submitted = self._since = platform.agenda.now  # when it last began to wait or to run
        self._waited = 0.0
        self._flavors: tuple[str, ...] | None = None  # while it runs
        self._admissions = 0
        queue = platform.view.queue_behind(pods.queue)
        self._queue = queue.name if queue else ""
        # It is held to its flavor within that flavor's resource group, and is free in the others.
        groups = [group.flavors for group in queue.resource_groups] if queue else []
        rivals = tuple(
            other for group in groups if pods.flavor in group for other in group if other != pods.flavor
        )
        self._shape = _shape(tuple(sorted(pods.requests.items())), rivals)
        sets = (PodSet(count=pods.count, shape=self._shape),)
        platform.owners[self.uid] = self, self._queue
        platform.kueue.submit(
            Job(self.uid, "Job", pods.queue[0], name, pods.queue, sets, pods.priority), self._since
        )
        self._count_waiting(1)

    def will_end(self) -> bool:
        return self._flavors is not None and self._left < math.inf

    def admitted(self, news: Admitted) -> None:
        platform, now = self._platform, self._platform.agenda.now
        self._flavors = scarcest_first(news.flavors["main"])
        self._waited, self._since = self._waited + now - self._since, now
        self._admissions += 1
        self._count_waiting(-1)
        platform.agenda.add(now + self._left, Phase.ENDS, partial(self._end, self._admissions))
        if platform.node_pools:
            for pod in range(self._pods.count):
                platform.node_pools.add(f"{self.uid}/{pod}", self._pods.queue[0], self._shape, self._flavors)

    def evicted(self, news: Evicted) -> int:
        now = self._platform.agenda.now
        self._stop(interrupted=True)
        self._left, self._since = max(0.0, self._since + self._left - now), now
        return self._pods.count

    def remove(self) -> None:
        if self._flavors is not None:
            self._stop(interrupted=False)
        self._count_waiting(-1)
        self._platform.kueue.finish(self.uid)
        del self._platform.owners[self.uid]
        self._ended(self.uid)

    def close(self) -> None:
        """The simulation is over."""
        if self._flavors is not None:
            self._write_run(interrupted=False)
            return
        reason = f"Kueue does not admit it: {self._platform.kueue.why_waiting(self.uid)}"
        self._platform.books.never_ran.append(
            NeverRan(
                row=self._row,
                cluster=self._name,
                queue=self._queue,
                count=self._pods.count,
                submitted=self._submitted,
                reason=reason,
            )
        )

    def _end(self, admission: int) -> None:
        if admission == self._admissions and self._flavors is not None:
            self.remove()

    def _stop(self, interrupted: bool) -> None:
        self._write_run(interrupted)
        self._flavors = None
        self._count_waiting(1)
        if node_pools := self._platform.node_pools:
            for pod in range(self._pods.count):
                node_pools.remove(f"{self.uid}/{pod}")

    def _write_run(self, interrupted: bool) -> None:
        self._platform.books.runs.append(
            Run(
                row=self._row,
                cluster=self._name,
                queue=self._queue,
                flavor=self._flavors[0] if self._flavors else "",
                group="",
                fallback=False,
                count=self._pods.count,
                start=self._since,
                end=self._platform.agenda.now,
                waited=self._waited,
                interrupted=interrupted,
            )
        )

    def _count_waiting(self, sign: int) -> None:
        self._platform.books.count_waiting(self._queue, sign * self._pods.count, self._platform.agenda.now)


@lru_cache(maxsize=4096)
def _shape(requests: tuple[tuple[str, int], ...], barred_flavors: tuple[str, ...]) -> PodShape:
    nanos = tuple((name, amount * NANO // to_units(name, NANO)) for name, amount in requests)
    barred = Requirement(key=FLAVOR_LABEL, operator="NotIn", values=barred_flavors)
    return PodShape(
        containers=(Container(requests=nanos),),
        tolerations=(Toleration(operator="Exists"),),
        affinity=(Term(requirements=(barred,)),),
    )
