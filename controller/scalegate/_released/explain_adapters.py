"""Old calls of `status`, `why` and `plan`."""

from scalegate.explain.inputs.live import readable
from scalegate.explain.plan.trial import Trial
from scalegate.kube import kinds
from scalegate.kube.client import Client
from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Key
from scalegate.model.view import View
from scalegate.model.workloads import PodSet, Workload


def holder_name(view: View, workload: Workload) -> str:
    return view.title_of(workload)


def admit_job(self: Trial, local_queue: Key, pod_set: PodSet, priority: int) -> None:
    self.submit_job(local_queue, pod_set, priority)
    self.decide()


notes = property(lambda self: {note: None for each in self.remarks.values() for note in each.notes})
obstacles = property(lambda self: {note: None for each in self.remarks.values() for note in each.obstacles})


def event_notes(client: Client, cluster: Cluster) -> list[str]:
    """Oldest first."""
    found = (
        readable(client, kinds.CORE_EVENT, cluster.namespace, fields=f"involvedObject.uid={cluster.uid}")
        or []
    )
    return [str(each.get("message")) for each in sorted(found, key=lambda each: each.get("eventTime") or "")]
