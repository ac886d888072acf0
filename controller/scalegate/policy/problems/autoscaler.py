"""Problems that keep the extension from working in a cluster."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fallback import OLDEST_RAY
from scalegate.contract.status import ACTIVE
from scalegate.model.clusters import Cluster, Mode
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.ray_spec import V2_VARIABLE
from scalegate.model.view import View

NEWEST_RAY = (2, 61)
NEW_HEAD = "it takes effect with a new head pod, which ends the work on the cluster"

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
    if not cluster.runs_extension:
        sentence = "It runs Ray's stock autoscaler, which neither falls back nor reports that it is idle"
        serious = cluster.mode is not Mode.NONE or cluster.idle
        yield problem("extension-missing", options, sentence, how_to_enable(cluster), serious)
    elif spec.extension_volume is None:
        sentence = f"No volume is mounted at {names.EXTENSION_MOUNT}, so Ray's stock autoscaler starts"
        yield problem("extension-missing", options, sentence, how_to_enable(cluster))


def is_running_job(cluster: Cluster) -> bool:
    return (
        cluster.exists
        and not cluster.in_file
        and cluster.parent is not None
        and cluster.parent.kind == "RayJob"
    )


def how_to_enable(cluster: Cluster) -> str:
    """Kueue's webhook refuses the original file once a cluster is admitted."""
    if cluster.in_file:
        return "apply the output of scalegate enable -f FILE"
    if is_running_job(cluster):
        return "a running RayJob keeps its autoscaler; pass the next one through scalegate enable -f FILE"
    kind, name = (
        (cluster.parent.kind, cluster.parent.name) if cluster.parent else ("RayCluster", cluster.name)
    )
    fetch = f"kubectl get {kind.lower()} {name} -n {cluster.namespace} -o yaml"
    return f"run {fetch} | scalegate enable -f - | kubectl apply -f - ({NEW_HEAD})"


def autoscaler_log(cluster: Cluster) -> str:
    head = f"ray.io/cluster={cluster.name},ray.io/node-type=head"
    return f"kubectl logs -n {cluster.namespace} -l {head} -c autoscaler"
