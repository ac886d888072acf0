"""The priority that Kueue gives a Workload."""

from scalegate.contract.fields import dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.model.parsing import KUEUE


def priority_of(snapshot: Snapshot, labels: object, pod_spec: object) -> int:
    """Kueue's own class comes first, then the pod's."""
    for kind, name in (
        ("WorkloadPriorityClass", dig(labels, f"{KUEUE}priority-class")),
        ("PriorityClass", dig(pod_spec, "priorityClassName")),
    ):
        if name and (entry := snapshot.get(kind, "", str(name))):
            if type(value := entry.obj.get("value")) is not int:
                raise entry.error("value: is not a whole number; write it like 100")
            return value
    return 0
