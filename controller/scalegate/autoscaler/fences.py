"""Keeps Ray from ever starting in a pod, so that the pod can be named for deletion.

KubeRay deletes what `workersToDelete` names whenever it gets there, and whatever runs there by then. The
autoscaler's Role may not delete a pod, but it may patch one. Each patch here tests the pod's version, so the
API server decides which came first: the fence, or the pod's admission or its node.
"""

import copy
import logging
from collections.abc import Sequence
from enum import Enum, auto

from scalegate.autoscaler.api import Api, status_of
from scalegate.autoscaler.faults import Warnings, describe
from scalegate.autoscaler.pods import has_node, has_started, is_fenced
from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig

log = logging.getLogger(__name__)

_MANAGED = "kueue.x-k8s.io/managed"  # a label of the pods that Kueue admits one by one
_NO_NODE = {"key": "metadata.name", "operator": "In", "values": ["withdrawn.scalegate.invalid"]}
_REFUSALS = (400, 403, 409, 422)  # by RBAC, by an admission policy, or because the pod has changed
_ATTEMPTS = 3


class Outcome(Enum):
    FENCED = auto()
    TOO_LATE = auto()  # a pod has got further meanwhile, so the replica must stay for now
    REFUSED = auto()
    FAILED = auto()  # the API server is in trouble


class Fences:
    def __init__(self, api: Api, warnings: Warnings) -> None:
        self._api = api
        self._warnings = warnings

    def put_up(self, pods: Sequence[Json], *, broken: bool) -> Outcome:
        """For the hosts of one replica that have not started.

        `broken` says that the replica has lost a host already, so that an admission no longer saves it.
        """
        # A deadline fails its pod once that has a node, and KubeRay then deletes the other hosts. So a pod
        # that may wait long for one comes last, when no other can get work any more.
        for place, pod in enumerate(sorted(pods, key=lambda pod: (not _is_held(pod), not has_node(pod)))):
            if (outcome := self._put_up(pod, broken or place > 0)) is not Outcome.FENCED:
                return outcome
        return Outcome.FENCED

    def _put_up(self, pod: Json, broken: bool) -> Outcome:
        path, before = f"pods/{pod['metadata']['name']}", (_is_held(pod), has_node(pod))
        for _ in range(_ATTEMPTS):
            if is_fenced(pod) or "deletionTimestamp" in pod["metadata"]:
                return Outcome.FENCED
            if has_started(pod) or (not broken and (_is_held(pod), has_node(pod)) != before):
                return Outcome.TOO_LATE
            version = pod["metadata"]["resourceVersion"]
            marked = {**annotations(pod), names.WITHDRAWN: "true"}
            operations = [
                {"op": "test", "path": "/metadata/resourceVersion", "value": version},
                {"op": "add", "path": "/metadata/annotations", "value": marked},
                _fence(pod),
            ]
            try:
                if not (refusal := self._send(path, operations)):
                    return Outcome.FENCED
                pod = self._api.get(path)
            except Exception as error:
                if status_of(error) == 404:
                    return Outcome.FENCED
                log.info("scalegate: the withdrawal of %s will be tried again: %s", path, describe(error))
                return Outcome.FAILED
            if pod["metadata"]["resourceVersion"] == version:
                self._warn(path, refusal)
                return Outcome.REFUSED
        return Outcome.TOO_LATE

    def _send(self, path: str, operations: list[Json]) -> str:
        """Returns the refusal, if there is one."""
        try:
            self._api.patch(path, operations)
        except Exception as error:
            if status_of(error) not in _REFUSALS:
                raise
            return describe(error)
        return ""

    def _warn(self, path: str, refusal: str) -> None:
        self._warnings.once(
            "fence",
            f"the API server refused a patch of {path} ({refusal}). Pods are withdrawn without it, "
            "so one that starts at that moment can be deleted with its work. Let the autoscaler's "
            "ServiceAccount patch its cluster's pods, as KubeRay's own Role does",
        )


def _is_held(pod: Json) -> bool:
    return bool(dig(pod, "spec", "schedulingGates"))


def _fence(pod: Json) -> Json:
    """The operation that keeps Ray from starting, among the few changes that Kubernetes allows in a pod."""
    spec = pod["spec"]
    if _is_held(pod):
        affinity = copy.deepcopy(spec.get("affinity") or {})
        nodes = affinity.setdefault("nodeAffinity", {})
        required = nodes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = [
            {**term, "matchFields": [*term.get("matchFields", []), _NO_NODE]}
            for term in required.get("nodeSelectorTerms") or [{}]
        ]
        return {"op": "add", "path": "/spec/affinity", "value": affinity}
    if _MANAGED not in pod["metadata"]["labels"]:
        # The kubelet cannot parse this name, so it asks no registry for it.
        image = f"{spec['containers'][0]['image']}@withdrawn"
        return {"op": "replace", "path": "/spec/containers/0/image", "value": image}
    # Kueue would answer a new image by deleting the pod, and KubeRay by making another. The kubelet ends
    # a pod with this deadline while KubeRay's init container is still running.
    return {"op": "add", "path": "/spec/activeDeadlineSeconds", "value": 1}
