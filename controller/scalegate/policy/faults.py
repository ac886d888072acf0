"""Keeps a fault of ours with the object that caused it, so that its neighbours are still served."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from scalegate.model.clusters import Cluster
from scalegate.model.workloads import Workload


@dataclass(frozen=True, slots=True)
class Fault:
    subject: Cluster | Workload
    error: Exception


@dataclass(slots=True)
class Faults:
    raising: bool = False  # for a caller that has only one object to serve
    by_uid: dict[str, Fault] = field(default_factory=dict)

    @contextmanager
    def of(self, subject: Cluster | Workload) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.raising:
                raise
            self.by_uid.setdefault(subject.uid, Fault(subject, error))
