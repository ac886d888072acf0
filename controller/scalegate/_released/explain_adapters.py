"""Old calls of `status`, `why` and `plan`."""

from scalegate.explain.plan.trial import Trial
from scalegate.model.parsing import Key
from scalegate.model.view import View
from scalegate.model.workloads import PodSet, Workload


def holder_name(view: View, workload: Workload) -> str:
    return view.title_of(workload)


def admit_job(self: Trial, local_queue: Key, pod_set: PodSet, priority: int) -> None:
    self.submit_job(local_queue, pod_set, priority)
    self.decide()
