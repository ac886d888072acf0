"""Keeps a fault of ours with the object that caused it, so that its neighbours are still served."""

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

    def of(self, subject: Cluster | Workload) -> "_Guard":
        return _Guard(self, subject)


@dataclass(slots=True)
class _Guard:
    """A decision enters thousands of these, and a class is cheaper than `contextmanager`."""

    faults: Faults
    subject: Cluster | Workload

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or self.faults.raising:
            return False
        self.faults.by_uid.setdefault(self.subject.uid, Fault(self.subject, error))
        return True
