"""Everything that one run creates. It all carries the run's label, and only that is ever deleted."""

import contextlib
import functools
import secrets
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from scalegate.contract.fields import Json, dig
from scalegate.errors import UserError
from scalegate.experiment.label import EXPERIMENT_LABEL
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import Kind
from scalegate.sandbox.inside import status
from scalegate.sandbox.reader import is_gated, is_unschedulable
from scalegate.sandbox.waiting import wait_for

JOB = Kind("batch/v1", "Job", "jobs")
BACKGROUND = {"propagationPolicy": "Background"}


class Scratch:
    """A context manager, which cleans up however it is left."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.run = secrets.token_hex(4)
        self.selector = f"{EXPERIMENT_LABEL}={self.run}"
        self._served = functools.cache(client.served)
        self._kinds: dict[Kind, None] = {}  # noted before a request, which an interrupt may cut short

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        try:
            self._clean_up()
        except (UserError, KeyboardInterrupt) as error:
            plurals = ",".join(dict.fromkeys(kind.plural for kind in self._cluster_wide()))
            first = f"{failure}. Then " if isinstance(failure, UserError) else ""
            raise UserError(
                f"{first}the clean-up did not finish ({str(error) or 'interrupted'}); "
                f"finish it with: kubectl delete {plurals} -l {self.selector}"
            ) from None

    def kind_of(self, obj: Json) -> Kind:
        kind = self._served(obj["apiVersion"]).get(obj["kind"])
        if kind is None:
            mend = "install Kueue 0.17 and KubeRay 1.7 or later, or correct apiVersion"
            raise UserError(f"the cluster serves no {obj['kind']} in {obj['apiVersion']}; {mend}")
        return kind

    def create(self, obj: Json) -> None:
        """It may exist already, but only as this run's."""
        kind, metadata = self.kind_of(obj), obj["metadata"]
        new = kind not in self._kinds
        self._kinds[kind] = None
        try:
            self.client.create(kind, obj)
        except ApiError as error:
            if new and 400 <= error.status < 409:
                del self._kinds[kind]  # without the right to create it, there is none to delete it
            found = error.status == 409 and self.client.get(kind, metadata.get("namespace"), metadata["name"])
            if dig(found, "metadata", "labels", EXPERIMENT_LABEL) != self.run:
                raise

    def play_kubelet(self, pods: Iterable[Object], homeless: Container[str] = ()) -> list[Object]:
        """Reports admitted pods as ready, with no address, and deleted ones as ended. Gives them back.

        A pod whose UID is in `homeless` has no node. It is reported unschedulable, or deleted if it ran.
        """
        due = []
        for pod in pods:
            if pod["metadata"]["uid"] not in homeless:
                due.append((pod, _status_due(pod)))
            elif pod["status"]["phase"] == "Pending":
                due.append((pod, _complaint_due(pod)))
            else:
                self._evict(pod)
        with ThreadPoolExecutor(8) as pool:
            reported = [pool.submit(self._report, pod, report) for pod, report in due if report]
        return [pod for pod, report in due if not report] + [each.result() for each in reported]

    def _evict(self, pod: Object) -> None:
        try:
            self.client.delete(kinds.POD, pod["metadata"]["namespace"], pod["metadata"]["name"])
        except ApiError as error:
            if error.status != 404:
                raise

    def _report(self, pod: Object, report: Object) -> Object:
        metadata = pod["metadata"]
        path = f"{kinds.POD.path(metadata['namespace'], metadata['name'])}/status"
        body = {"metadata": {"uid": metadata["uid"]}, "status": report}
        try:
            return self.client.request("PATCH", path, body, content_type="application/merge-patch+json")
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return pod

    def _cluster_wide(self) -> list[Kind]:
        return [kind for kind in self._kinds if not kind.namespaced]

    def _names(self, kind: Kind) -> list[str]:
        return [each["metadata"]["name"] for each in self.client.list(kind, None, self.selector)]

    def _clean_up(self) -> None:
        if not self._kinds:
            return
        namespaces = self._names(kinds.NAMESPACE)
        for kind in self._cluster_wide():
            for name in self._names(kind):
                with contextlib.suppress(ApiError):  # what stays is reported below
                    self.client.delete(kind, None, name)
        # The namespace controller takes five seconds to begin, and Kueue keeps a queue that is in use.
        for kind in (kinds.RAY_JOB, kinds.RAY_CLUSTER, JOB, kinds.WORKLOAD):
            for namespace in namespaces:
                with contextlib.suppress(ApiError):
                    self.client.request("DELETE", kind.path(namespace), BACKGROUND)

        def gone() -> bool:
            ending = self.client.list(kinds.NAMESPACE, None, self.selector)
            pods = [pod for name in namespaces for pod in self.client.list(kinds.POD, name)]
            held = [pod for pod in pods if pod["metadata"].get("finalizers")]
            self.play_kubelet(pod for pod in held if "deletionTimestamp" in pod["metadata"])
            shared = [kind for kind in self._cluster_wide() if kind != kinds.NAMESPACE]
            stay = any("deletionTimestamp" not in each["metadata"] for each in ending)
            return not (held or stay or any(map(self._names, shared)))

        wait_for(gone, "its objects to go", 180)


def _complaint_due(pod: Object) -> Object | None:
    """Only Ray's pods get one: scalegate reads no other, and a real node autoscaler reads them all."""
    if is_unschedulable(pod) or "ray.io/cluster" not in pod["metadata"]["labels"]:
        return None
    complaint = {"reason": "Unschedulable", "message": "the scenario has no node for it"}
    return {"conditions": [{"type": "PodScheduled", "status": "False", **complaint}]}


def _status_due(pod: Object) -> Object | None:
    phase = pod["status"]["phase"]
    if "deletionTimestamp" in pod["metadata"]:
        return {"phase": "Failed"} if phase in ("Pending", "Running") else None  # finalizers wait for this
    if phase != "Pending" or is_gated(pod):
        return None
    containers = [status.of_container(each, status.running(), True) for each in pod["spec"]["containers"]]
    report = status.of_pod(containers, "", status.now())
    report["conditions"].append({"type": "PodScheduled", "status": "True"})
    return report
