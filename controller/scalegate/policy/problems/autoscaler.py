"""Problems that keep the extension from working in a cluster."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fallback import OLDEST_RAY
from scalegate.contract.status import ACTIVE
from scalegate.model.clusters import Cluster
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.ray_spec import V2_VARIABLE
from scalegate.model.view import View
from scalegate.policy.problems.extension import head_selector, missing_extension

NEWEST_RAY = (2, 61)

_RAYS = "Ray {}.{} to {}.{}".format(*OLDEST_RAY, *NEWEST_RAY)


def autoscaler_problems(view: View, cluster: Cluster) -> Iterator[Problem]:
    spec, record, options = (
        cluster.autoscaler_spec,
        cluster.autoscaler,
        f"{cluster.spec_path}.autoscalerOptions",
    )

    def problem(code: str, field: str, sentence: str, remedy: str, serious: object = True) -> Problem:
        level = Level.ERROR if serious else Level.WARNING
        return Problem(code, field, sentence, remedy, level, Blocks.FALLBACK)

    if not spec.enabled:
        field = f"{cluster.spec_path}.enableInTreeAutoscaling"
        sentence = "Autoscaling is off, so there is no fallback and no idle termination"
        remedy = f"set {field} to true, or annotate it {names.IGNORE}=true"
        yield problem("autoscaling-off", field, sentence, remedy, cluster.runs_extension or cluster.idle)
        return
    off = "selects autoscaler v1, so there is no fallback and no idle termination"
    if spec.v1_by_field:
        yield problem("autoscaler-v1", f"{options}.version", f"{options}.version {off}", "set it to v2")
    elif spec.v1_by_variable:
        field = f"{cluster.spec_path}.headGroupSpec"
        yield problem("autoscaler-v1", field, f"The head's {V2_VARIABLE} {off}", "remove the variable")
    ray = cluster.head.ray_version
    if record and record.fallback != ACTIVE:
        sentence = f"The extension reports on Ray {record.ray_version} that fallback is {record.fallback}"
        remedy = f"use autoscaler v2 on {_RAYS}, and read {autoscaler_log(cluster)}"
        yield problem("extension-inactive", options, sentence, remedy)
    elif not record and ray and ray < OLDEST_RAY:
        sentence = f"Fallback is not supported on Ray {ray[0]}.{ray[1]}"
        yield problem("extension-inactive", options, sentence, f"use {_RAYS}")
    elif not record and ray and ray > NEWEST_RAY:
        sentence = f"Fallback is untested on Ray {ray[0]}.{ray[1]}"
        yield Problem("extension-inactive", options, sentence, f"use {_RAYS}", Level.WARNING)
    yield from missing_extension(view, cluster)


def autoscaler_log(cluster: Cluster) -> str:
    return f"kubectl logs {head_selector(cluster)} -c autoscaler"
