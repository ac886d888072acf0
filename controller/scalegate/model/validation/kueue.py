"""What Kueue refuses in a cluster that it takes as a whole."""

from collections.abc import Iterator

from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.ray_spec import ClusterSpec
from scalegate.model.wording import listed


def kueue_problems(spec: ClusterSpec, path: str, in_file: bool) -> Iterator[Problem]:
    for field, group in spec.workers(path):
        if group.name.lower() == "head":
            sentence = "Kueue refuses a worker group named head"
            yield Problem(
                "invalid-value", f"{field}.groupName", sentence, "rename the group", blocks=Blocks.CLUSTER
            )
    if in_file and (bare := [group.name for group in spec.groups or () if group.start_params is None]):
        yield warning(
            "start-params-missing",
            f"{path}.workerGroupSpecs",
            f"Without rayStartParams on {listed(bare)}, Kueue 0.19 writes a null that KubeRay 1.8 refuses",
            "add rayStartParams: {} to each worker group",
        )
