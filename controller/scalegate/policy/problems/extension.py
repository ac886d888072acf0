"""Why a cluster lacks the extension, and what would give it the extension."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.injection import ENABLED
from scalegate.model.clusters import Cluster, Mode
from scalegate.model.extension import expects_extension, head_pod_of, in_labelled_namespace
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.start_command import OWN_COMMAND, OWN_COMMAND_MEND
from scalegate.model.view import View

NEW_HEAD = "it takes effect with a new head pod, which ends the work on the cluster"

_STOCK = "It runs Ray's stock autoscaler, which neither falls back nor reports that it is idle"


def missing_extension(view: View, cluster: Cluster) -> Iterator[Problem]:
    options = f"{cluster.spec_path}.autoscalerOptions"
    if cluster.runs_extension and cluster.autoscaler_spec.extension_volume is None:
        sentence = f"No volume is mounted at {names.EXTENSION_MOUNT}, so Ray's stock autoscaler starts"
        yield Problem("extension-missing", options, sentence, how_to_enable(cluster), blocks=Blocks.FALLBACK)
    elif not expects_extension(view, cluster):
        level = Level.ERROR if cluster.mode is not Mode.NONE or cluster.idle else Level.WARNING
        yield Problem("extension-missing", options, *_cause_and_remedy(view, cluster), level, Blocks.FALLBACK)


def _cause_and_remedy(view: View, cluster: Cluster) -> tuple[str, str]:
    """A new head ends the cluster's work, so whatever would keep the extension from it is named first."""
    spec, head = cluster.autoscaler_spec, head_pod_of(view, cluster)
    labelled = in_labelled_namespace(view, cluster)
    if not labelled:
        step = f"{how_to_enable(cluster)}; or turn the webhook on, with the namespace's label {ENABLED}=true"
    elif head is None:
        step = "the webhook adds the extension to the next head pod"
    elif is_running_job(cluster):
        step = "let the job finish; the next one gets the extension"
    else:
        step = f"run kubectl delete pod {head_selector(cluster)}, which ends the work on the cluster"
    if spec.own_command:
        return f"{_STOCK}: {OWN_COMMAND}", f"{OWN_COMMAND_MEND}; then {step}"
    if spec.extension_volume is not None and labelled:
        return f"{_STOCK}: another volume is at {names.EXTENSION_MOUNT}", f"mount it elsewhere; then {step}"
    if head and head.not_injected:
        return f"{_STOCK}. The webhook said: {head.not_injected}", f"mend that; then {step}"
    if labelled:
        return f"{_STOCK}: its head pod is older than the label, or the webhook did not answer", step
    return _STOCK, step


def head_selector(cluster: Cluster) -> str:
    return f"-n {cluster.namespace} -l ray.io/cluster={cluster.name},ray.io/node-type=head"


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
