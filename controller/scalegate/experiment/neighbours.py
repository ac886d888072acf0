"""The neighbours of one variant: Jobs of one pod each, in a namespace of their own."""

from collections.abc import Iterator, Sequence

from scalegate.contract.fields import Json
from scalegate.experiment.isolation import NEIGHBOURS, Copies
from scalegate.experiment.observing import OWED, Doubt, is_refused
from scalegate.experiment.scenario import Neighbour
from scalegate.experiment.scratch import BACKGROUND, JOB, Scratch
from scalegate.sandbox.reader import Reader, is_true


class Neighbours:
    def __init__(self, scratch: Scratch, copies: Copies) -> None:
        self.jobs_made = 0
        self._scratch, self._copies = scratch, copies
        self._namespace = copies.namespaces[NEIGHBOURS]
        self._jobs: dict[str, list[str]] = {}  # by neighbour

    def set(self, neighbour: Neighbour) -> None:
        jobs = self._jobs.setdefault(neighbour.name, [])
        while len(jobs) > neighbour.pods:
            self._scratch.client.delete(JOB, self._namespace, jobs.pop(), BACKGROUND)
        while len(jobs) < neighbour.pods:
            self.jobs_made += 1
            jobs.append(f"neighbour-{self.jobs_made}")
            for obj in self._copies.neighbour(neighbour, jobs[-1]):
                self._scratch.create(obj)

    def doubts(self, workloads: Sequence[Json]) -> Iterator[Doubt]:
        if len(workloads) != sum(map(len, self._jobs.values())):
            yield Doubt(OWED, "Kueue to see the neighbours")
        if not all(is_refused(each) or is_true(each, "QuotaReserved") for each in workloads):
            yield Doubt(OWED / 2, "Kueue's verdict on the neighbours")

    def remarks(self) -> Iterator[str]:
        if self.jobs_made and (refused := Reader(self._scratch.client, self._namespace).refused()):
            yield f"Kueue refuses {len(refused)} of the neighbours' pods"
