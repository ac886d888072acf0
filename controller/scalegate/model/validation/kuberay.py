"""What KubeRay's operator refuses. It then leaves the object alone, while Kueue may hold quota for it."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fields import shown
from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.ray_spec import ClusterSpec


def kuberay_problems(spec: ClusterSpec, path: str, in_file: bool) -> Iterator[Problem]:
    needs = [] if spec.kuberay_sees_v2 else [f"{path}.autoscalerOptions.version: v2"]
    needs += [] if spec.declares_ray((2, 56)) else [f"{path}.rayVersion 2.56 or later"]
    for field, group in spec.workers(path):
        if group.priority and needs:
            sentence = f"KubeRay's validation refuses a group's priority without {' and '.join(needs)}"
            remedy = f"set that, or move the priorities to the annotation {names.PRIORITIES}"
            yield Problem(
                "priority-refused", f"{path}.workerGroupSpecs", sentence, remedy, blocks=Blocks.CLUSTER
            )
        if (
            in_file
            and isinstance(group.scale_gate, list)
            and any(isinstance(each, str) for each in group.scale_gate)
        ):
            yield warning(
                "string-gate",
                f"{field}.scaleStrategy.scaleGate",
                f"Group {shown(group.name)} has a string in scaleGate, which KubeRay 1.8 cannot read",
                "remove scaleGate from the manifest; the controller writes it in the right shape",
            )
