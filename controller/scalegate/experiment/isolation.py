"""Copies of the user's objects that cannot touch anything real.

Queues, cohorts, flavors and classes get names of their own, so no quota is shared. No pod is ever scheduled:
each names a scheduler that does not exist, and a node label that no node has.
"""

import copy
import importlib.metadata
from collections.abc import Sequence
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig, worker_groups
from scalegate.experiment.inputs import (
    CLUSTER_WIDE,
    PRIORITY_LABEL,
    Inputs,
    namespace_of,
    quota_entries,
    templates,
)
from scalegate.experiment.label import EXPERIMENT_LABEL
from scalegate.experiment.scenario import Neighbour, Quota, ResourceQuota, Timers, Variant
from scalegate.kube.kinds import LOCAL_QUEUE, RESOURCE_QUOTA
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.ray_objects import as_cluster, is_ray_object
from scalegate.manifests.reading import Object
from scalegate.model.parsing import ELASTIC_ANNOTATION, KUEUE, QUEUE_LABEL
from scalegate.model.ray_spec import V2_VARIABLE
from scalegate.sandbox import builders
from scalegate.sandbox import names as sandbox

SCHEDULER = "scalegate-experiment"
NEIGHBOURS = ""  # stands for their namespace, and is the name of no user's

# Anything else might mean something to another controller, such as a batch scheduler or a GitOps tool.
_KEPT = {QUEUE_LABEL, PRIORITY_LABEL, ELASTIC_ANNOTATION}
_KEPT |= {names.PRIORITIES, names.IDLE_SECONDS, names.IDLE_ACTION, names.IGNORE}
_KEPT |= {names.CAUSES, names.ON_REFUSAL, names.RANK_BY, names.RETURN_AFTER, names.BORROWING}
# These would provision nodes, reach other clusters or count real nodes.
_REACHING = {
    "ClusterQueue": ("admissionChecks", "admissionChecksStrategy"),
    "ResourceFlavor": ("topologyName",),
}
_CLUSTER_FIELDS = (
    "suspend",
    "idleSuspend",
    "managedBy",
    "gcsFaultToleranceOptions",
    "headServiceAnnotations",
)
_HEAD_FIELDS = ("serviceType", "headService", "enableIngress", "ingressOptions")
_POD_FIELDS = ("nodeName", "serviceAccountName", "serviceAccount", "priority", "resourceClaims")


def notes_on(obj: Json) -> list[str]:
    """Where the copy may get another verdict than the original."""
    fields = [name for name in _REACHING.get(obj["kind"], ()) if dig(obj, "spec", name)]
    notes = [f"spec.{name} is left out, since it reaches real nodes" for name in fields]
    if obj["kind"] == "RayJob" and dig(obj, "spec", "submissionMode") in (None, "K8sJobMode", "SidecarMode"):
        notes.append("nothing is submitted, so the submitter takes no quota")
    if obj["kind"] == "RayService":
        notes.append("it is played as a RayCluster")
    if is_ray_object(obj) and any(each["spec"].get("resourceClaims") for each in templates(obj)):
        notes.append("resourceClaims are left out")
    return notes


def retimed(obj: Json, timers: Timers) -> Object:
    """A copy of a Ray object with the scenario's timers. A cluster without idle termination gets none."""
    result = copy.deepcopy(dict(obj))
    cluster = as_cluster(result)
    options = _part(cluster["spec"], "autoscalerOptions")
    # The annotation works on a stock CRD too.
    seconds = options.pop("idleTerminationSeconds", annotations(obj).get(names.IDLE_SECONDS))
    if seconds is not None:
        _part(result, "metadata", "annotations")[names.IDLE_SECONDS] = str(timers.idle_termination or seconds)
    if timers.idle_timeout:
        options["idleTimeoutSeconds"] = int(timers.idle_timeout)
        for group in worker_groups(cluster):
            _drop(group, "idleTimeoutSeconds")
    return result


def set_quota(queue: Json, flavor: str, quota: Quota) -> None:
    for name, entry in quota_entries(queue):
        if (name, entry["name"]) == (flavor, quota.resource):
            entry.update(quota.amounts())


def _part(obj: Any, *path: str) -> Any:
    for key in path:
        if not isinstance(obj.get(key), dict):
            obj[key] = {}
        obj = obj[key]
    return obj


def _drop(obj: Any, *keys: str) -> None:
    for key in keys if isinstance(obj, dict) else ():  # any other value is the API server's to refuse
        obj.pop(key, None)


def _allow_priorities(spec: Object) -> None:
    """Stock Ray needs the field, which KubeRay accepts only with these. They are true of the stand-in."""
    spec["rayVersion"] = importlib.metadata.version("ray")
    spec["autoscalerOptions"]["version"] = "v2"
    for group in (spec["headGroupSpec"], *worker_groups({"spec": spec})):
        _drop(group["template"]["spec"], "restartPolicy")
    for container in spec["headGroupSpec"]["template"]["spec"].get("containers") or []:
        container["env"] = [e for e in container.get("env") or [] if e.get("name") != V2_VARIABLE]


class Copies:
    """Those of one variant. Each of the user's namespaces becomes a scratch one."""

    def __init__(self, inputs: Inputs, variant: Variant, timers: Timers, run: str, index: int) -> None:
        self._inputs = inputs
        self._variant = variant
        self._timers = timers
        self._label = {EXPERIMENT_LABEL: run}
        self._prefix = f"scalegate-{run}-{index}-"
        self._flavors = list(inputs.named("ResourceFlavor"))
        objects = [each.obj for each in [*inputs.others, *inputs.clusters.values()]]
        spaces = dict.fromkeys(namespace_of(obj) for obj in objects if obj["kind"] not in CLUSTER_WIDE)
        self.namespaces = {
            name: f"{self._prefix}{number}" for number, name in enumerate([*spaces, NEIGHBOURS])
        }

    def name(self, original: str) -> str:
        return f"{self._prefix}{original}"

    def original(self, name: str) -> str:
        return name.removeprefix(self._prefix)

    def namespace(self, name: str) -> Object:
        labels = self._label | {sandbox.PODS: sandbox.IGNORE}  # we play the kubelet, in a sandbox too
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}

    def of(self, original: Json) -> Object:
        if is_ray_object(original):
            return self._ray_object(original)
        obj, kind = self._bare(original), original["kind"]
        _drop(obj, "globalDefault")  # of a PriorityClass, where it would reach every pod of the cluster
        if kind == "LocalQueue":
            self._rename(_part(obj, "spec"), "clusterQueue")
        elif kind in ("ClusterQueue", "Cohort"):
            self._queue(obj, original["metadata"]["name"])
        elif kind == "ResourceFlavor":
            _part(obj, "spec", "nodeLabels")[self._flavor_key(original["metadata"]["name"])] = "yes"
        elif kind == "ResourceQuota":
            for scope in dig(obj, "spec", "scopeSelector", "matchExpressions") or []:
                if dig(scope, "scopeName") == "PriorityClass" and isinstance(scope.get("values"), list):
                    scope["values"] = list(map(self.name, scope["values"]))
        _drop(obj.get("spec"), *_REACHING.get(kind, ()))
        return obj

    def resource_quota(self, quota: ResourceQuota) -> Object:
        metadata = {"namespace": self.namespaces[str(quota.namespace)], "labels": self._label}
        return builders.manifest(RESOURCE_QUOTA, str(quota.name), {"hard": quota.hard}, **metadata)

    def flavors_of(self, pod: Json) -> list[str]:
        """Those that Kueue gave the pod. Outside Kueue, those whose node labels it selects."""
        selector = pod["spec"]["nodeSelector"]
        given = [each for each in self._flavors if selector.get(self._flavor_key(each)) == "yes"]
        return given or [
            name
            for name, flavor in self._inputs.named("ResourceFlavor").items()
            if (labels := dig(flavor, "spec", "nodeLabels")) and labels.items() <= selector.items()
        ]

    def neighbour(self, neighbour: Neighbour, name: str) -> Sequence[Object]:
        """A Job of one pod, after what it needs. Every Kueue manages Jobs; not every one manages pods."""
        queue, priority = str(neighbour.queue), neighbour.priority or 0
        metadata = {"namespace": self.namespaces[NEIGHBOURS], "labels": self._label}
        queue_name = f"queue-{list(self._inputs.named('ClusterQueue')).index(queue)}"
        local = builders.manifest(LOCAL_QUEUE, queue_name, {"clusterQueue": self.name(queue)}, **metadata)
        class_name = self.name(f"neighbour-priority{priority}")
        priority_class = {"apiVersion": LOCAL_QUEUE.api_version, "kind": "WorkloadPriorityClass"}
        resources = {"requests": neighbour.requests, "limits": neighbour.requests}
        # Kueue compares a selector only with the keys that a flavor has, so this rules out all the others.
        selector = {self._flavor_key(each): "no" for each in self._flavors if each != neighbour.flavor}
        container = {"name": "main", "image": "none", "resources": resources}
        pod = {"containers": [container], "nodeSelector": selector, "tolerations": [{"operator": "Exists"}]}
        template = {"spec": pod | {"restartPolicy": "Never"}}
        self._template(template)
        labels = self._label | {QUEUE_LABEL: queue_name, PRIORITY_LABEL: class_name}
        job = {"metadata": metadata | {"name": name, "labels": labels}, "spec": {"template": template}}
        return [
            local,
            {**priority_class, "metadata": {"name": class_name, "labels": self._label}, "value": priority},
            {"apiVersion": "batch/v1", "kind": "Job", **job},
        ]

    def _flavor_key(self, flavor: str) -> str:
        return f"{EXPERIMENT_LABEL}-flavor-{self._flavors.index(flavor)}"

    def _rename(self, parent: Object, *keys: str) -> None:
        for key in keys:
            if parent.get(key):
                parent[key] = self.name(parent[key])

    def _bare(self, original: Json) -> Object:
        """Without what a server or another tool has added."""
        obj = {key: copy.deepcopy(value) for key, value in original.items() if key != "status"}
        name = obj["metadata"]["name"]
        obj["metadata"] = self._marks(obj["metadata"])
        if obj["kind"] in CLUSTER_WIDE:
            obj["metadata"]["name"] = self.name(name)
        else:
            obj["metadata"] |= {"name": name, "namespace": self.namespaces[namespace_of(original)]}
        return obj

    def _marks(self, metadata: Json | None) -> Object:
        labels, notes = (
            {key: value for key, value in (dig(metadata, part) or {}).items() if key in _KEPT}
            for part in ("labels", "annotations")
        )
        self._rename(labels, PRIORITY_LABEL)
        return {"labels": labels | self._label, "annotations": notes}

    def _queue(self, obj: Object, name: str) -> None:
        spec = _part(obj, "spec")
        # Where a ClusterQueue and a Cohort share a name, it means the queue.
        if self._inputs.named("Cohort", "ClusterQueue")[name]["kind"] == obj["kind"]:
            for quota in self._variant.quota:
                if quota.queue == name:
                    set_quota(obj, quota.flavor, quota)
        self._rename(spec, "cohortName", "cohort", "parentName", "parent")
        for group in spec.get("resourceGroups") or []:
            for flavor in group.get("flavors") or []:
                self._rename(flavor, "name")
        if obj["kind"] == "ClusterQueue":
            spec["namespaceSelector"] = {"matchLabels": self._label}

    def _ray_object(self, original: Json) -> Object:
        obj = retimed(original, self._timers)
        obj = self._bare(enable(obj) if self._variant.scalegate else obj)
        spec = as_cluster(obj)["spec"]
        _drop(spec, *_CLUSTER_FIELDS)
        _drop(spec["headGroupSpec"], *_HEAD_FIELDS)
        for group in worker_groups({"spec": spec}):
            _drop(group, "scaleStrategy")
        for template in templates(obj):
            self._template(template)
        if self._variant.return_after is not None:
            obj["metadata"]["annotations"][names.RETURN_AFTER] = f"{self._variant.return_after:g}"
        if self._variant.borrowing:
            obj["metadata"]["annotations"][names.BORROWING] = self._variant.borrowing
        if not self._variant.scalegate:
            _drop(obj["metadata"]["annotations"], names.IDLE_SECONDS, names.IDLE_ACTION)
            _allow_priorities(spec)
        if obj["kind"] == "RayJob":  # it waits for a submission for ever, so KubeRay calls no dashboard
            job = {"submissionMode": "InteractiveMode", "shutdownAfterJobFinishes": True}
            return obj | {"spec": job | {"rayClusterSpec": spec}}
        return obj | {"kind": "RayCluster", "spec": spec}

    def _template(self, template: Object) -> None:
        template["metadata"] = self._marks(template.get("metadata"))
        pod = template["spec"]
        _drop(pod, *_POD_FIELDS)
        pod["schedulerName"] = SCHEDULER
        _part(pod, "nodeSelector")[EXPERIMENT_LABEL] = "nowhere"
        if pod.get("runtimeClassName") not in self._inputs.named("RuntimeClass"):
            _drop(pod, "runtimeClassName")
        self._rename(pod, "priorityClassName", "runtimeClassName")
        # No volume may be provisioned.
        pod["volumes"] = [
            {"name": dig(volume, "name"), "emptyDir": {}} for volume in pod.get("volumes") or []
        ]
        pod["schedulingGates"] = [
            gate for gate in pod.get("schedulingGates") or [] if dig(gate, "name") == f"{KUEUE}elastic-job"
        ]
        for container in [*(pod.get("containers") or []), *(pod.get("initContainers") or [])]:
            _drop(dig(container, "resources"), "claims")
