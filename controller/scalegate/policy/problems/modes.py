"""Problems with how a cluster is handed to Kueue."""

from collections.abc import Iterator

from scalegate.model.clusters import Cluster, Mode
from scalegate.model.parsing import DEFAULT_QUEUE, ELASTIC_ANNOTATION, QUEUE_LABEL
from scalegate.model.problem import Blocks, Level, Problem, warning
from scalegate.model.view import View
from scalegate.model.wording import listed
from scalegate.quota.pod_sets import pod_sets

_MOST_POD_SETS = {(0, 17): 8, (0, 18): 10, (0, 19): 18}


def mode_problems(view: View, cluster: Cluster) -> Iterator[Problem]:
    mode, kind = cluster.mode, cluster.parent.kind if cluster.parent else "RayCluster"
    defaulted = cluster.local_queue in ("", DEFAULT_QUEUE) and not cluster.elastic and cluster.pod_queues
    if defaulted and view.local_queue_named.one((cluster.namespace, DEFAULT_QUEUE)):
        yield Problem(
            "default-queue",
            f"LocalQueue {DEFAULT_QUEUE}",
            f"LocalQueue {DEFAULT_QUEUE} makes Kueue label every new {kind} in the namespace, "
            "and so ignore the queue on its pods: that defeats pod mode",
            f"rename that LocalQueue, or use elastic mode ({ELASTIC_ANNOTATION}=true)",
            Level.ERROR if cluster.local_queue else Level.WARNING,
        )
    elif mode is Mode.FIXED and cluster.autoscaler_spec.enabled:
        sentence = "It autoscales in a queue without being elastic, which Kueue's webhook refuses"
        remedy = f'annotate it {ELASTIC_ANNOTATION}: "true"'
        yield Problem("elastic-missing", ELASTIC_ANNOTATION, sentence, remedy, blocks=Blocks.CLUSTER)
    if mode is Mode.NONE and (cluster.elastic or not cluster.idle):  # idle termination needs no Kueue
        yield Problem(
            "queue-label-missing",
            QUEUE_LABEL,
            "It is in no queue, so Kueue refuses nothing and no group is ever gated",
            f'label it {QUEUE_LABEL}: QUEUE, and annotate it {ELASTIC_ANNOTATION}: "true"',
            Level.ERROR if cluster.elastic else Level.WARNING,
        )
    if mode is Mode.POD and (bare := [each.name for each in cluster.groups if not each.local_queue]):
        sentence = f"The pods of {listed(bare)} are in no queue, so they take no quota and are never gated"
        yield warning(
            "queue-label-missing", QUEUE_LABEL, sentence, f"label their templates {QUEUE_LABEL}: QUEUE"
        )
    if cluster.local_queue:
        yield from cluster.invalid.in_queue
        yield from _replicas_out_of_range(cluster)
        yield from _too_many_groups(view, cluster)
        yield from _suspended_service(view, cluster)


def _replicas_out_of_range(cluster: Cluster) -> Iterator[Problem]:
    """Kueue counts `replicas` as it is written, and KubeRay holds it between the minimum and the maximum."""
    for index, group in enumerate(cluster.groups):
        if group.suspended or group.replicas == (pods := group.starting_replicas):
            continue
        field = f"{cluster.spec_path}.workerGroupSpecs[{index}].replicas"
        low = group.replicas < pods
        if not low:
            outcome = "it holds quota that no pod uses"
        elif cluster.elastic:
            outcome = "KubeRay's other pods stay gated for good"
        else:
            outcome = "KubeRay's other pods run without quota"
        bound = f"{'below minReplicas' if low else 'above maxReplicas'} {pods}"
        yield Problem(
            "replicas-out-of-range",
            field,
            f"Group {group.name} has replicas {group.replicas}, {bound}. Kueue counts replicas, so {outcome}",
            f"set {field} to {pods}" + (", as scalegate enable does" if low else ""),
            Level.ERROR if low else Level.WARNING,
            Blocks.GROUP if low and cluster.elastic else None,
            group.name,
        )


def _too_many_groups(view: View, cluster: Cluster) -> Iterator[Problem]:
    count, field = len(cluster.groups), f"{cluster.spec_path}.workerGroupSpecs"
    others = len(pod_sets(cluster)) - count
    limits = {version: most - others for version, most in _MOST_POD_SETS.items()}
    most = limits.get(view.kueue_version or max(limits), max(limits.values()))
    remedy = "merge groups, or use pod mode, which has no such limit"
    if count > most:
        sentence = f"It has {count} worker groups, and Kueue takes {most}"
        yield Problem("too-many-groups", field, sentence, remedy, blocks=Blocks.CLUSTER)
    elif not view.kueue_version and (old := [version for version, limit in limits.items() if count > limit]):
        sentence = f"It has {count} worker groups, and Kueue 0.{max(old)[1]} takes only {limits[max(old)]}"
        yield warning("too-many-groups", field, sentence, f"use a later Kueue, {remedy}")


def _suspended_service(view: View, cluster: Cluster) -> Iterator[Problem]:
    service = cluster.parent and view.services.get(cluster.parent.uid)
    if service and service.suspended is False and cluster.exists and cluster.suspended:
        yield Problem(
            "service-suspended",
            f"RayCluster {cluster.name}",
            f"Kueue admitted the service, but KubeRay left RayCluster {cluster.name} suspended",
            f"kubectl patch raycluster {cluster.name} -n {cluster.namespace} --type merge "
            """-p '{"spec":{"suspend":false}}'""",
            blocks=Blocks.CLUSTER,
        )
