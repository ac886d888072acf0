"""An admission check whose controller is the test."""

from scalegate.kube import kinds
from scalegate.sandbox.builders import manifest

CHECK = kinds.Kind(kinds.WORKLOAD.api_version, "AdmissionCheck", "admissionchecks", namespaced=False)
_STAMP = {"message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}


def _set_status(scene, path, status):
    body = {"status": status}
    scene.client.request("PATCH", f"{path}/status", body, content_type="application/merge-patch+json")


def create_check(scene, *pools):
    """Returns the fields that put it on a ClusterQueue: for these pools, or for all."""
    name = scene.unique("nodes")
    scene.apply(manifest(CHECK, name, {"controllerName": "example.com/nobody"}))
    active = {"type": "Active", "status": "True", "reason": "Ready", **_STAMP}
    _set_status(scene, CHECK.path(None, name), {"conditions": [active]})
    flavors = {"onFlavors": [*map(scene.unique, pools)]} if pools else {}
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": name, **flavors}]}}


def open_checks(scene):
    """The Workloads that have their quota and wait for the check."""
    return [
        each
        for each in scene.workloads()
        if "admission" in each.get("status", {})
        and [check["state"] for check in each["status"].get("admissionChecks", [])] == ["Pending"]
    ]


def answer(scene, workload, state):
    (check,) = workload["status"]["admissionChecks"]
    path = kinds.WORKLOAD.path(scene.namespace, workload["metadata"]["name"])
    _set_status(scene, path, {"admissionChecks": [check | {"state": state}]})
