"""Putting the optional patches on an installed RayCluster CRD, and taking them off.

`crds/` holds the same patches as kustomize components; a test keeps the two equal.
"""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import Json, dig, shown, worker_groups
from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.crd import GateShape, field_schema, gate_shape
from scalegate.kube.kinds import CRD, RAY_CLUSTER_CRD, Kind
from scalegate.kube.kuberay import operator_versions
from scalegate.model.versions import OBJECT_GATES, version_of

Say = Callable[[str], object]

_SIGNATURE = "Added by scalegate."
# Every API server learns of a changed CRD through a watch, and none reports when it has.
_SETTLE_SECONDS = 2.0


@dataclass(frozen=True)
class Patch:
    name: str
    path: tuple[str, ...]
    schema: Json

    def __str__(self) -> str:
        return f"{self.name}: {self.path[-1]}"


SCALE_GATE = Patch(
    "scale-gate",
    ("spec", "workerGroupSpecs", "scaleStrategy", "scaleGate"),
    {
        "description": f"Reasons why this group cannot grow now. {_SIGNATURE}",
        "type": "array",
        "items": {"type": "string"},
    },
)
IDLE_TERMINATION = Patch(
    "idle-termination",
    ("spec", "autoscalerOptions", "idleTerminationSeconds"),
    {
        "description": f"Seconds that the cluster may be idle before it is ended. {_SIGNATURE}",
        "type": "integer",
        "format": "int32",
        "minimum": 0,
    },
)
PATCHES = (SCALE_GATE, IDLE_TERMINATION)


def apply_patches(client: Client, patches: Collection[Patch], say: Say, name: str = RAY_CLUSTER_CRD) -> None:
    for patch in patches:
        crd = _read(client, name)
        if field_schema(crd, *patch.path) is not None:
            say(f"{patch} is there already" if _is_added(crd, patch) else f"{patch} is KubeRay's own; kept")
        elif patch is not SCALE_GATE or _operator_takes_strings(client, say):
            _edit(client, crd, patch, {"op": "add", "value": patch.schema})
            say(f"{patch} added")


def _operator_takes_strings(client: Client, say: Say) -> bool:
    versions = operator_versions(client)
    # A tag that is no version, such as `nightly`, may be a new one.
    if newer := sorted(each for each in versions if (version_of(each) or OBJECT_GATES) >= OBJECT_GATES):
        say(
            f"{SCALE_GATE} not added: KubeRay's operator is {shown(newer[0])}, and a string gate stops "
            "1.8 and later; install the CRDs of the operator's own version"
        )
        return False
    if not versions:
        say(f"{SCALE_GATE.name}: cannot tell KubeRay's version; if it is 1.8 or later, remove this patch now")
    return True


def remove_patches(client: Client, patches: Collection[Patch], say: Say, name: str = RAY_CLUSTER_CRD) -> None:
    """Safe to repeat. It also cleans up string gates that are still stored under KubeRay 1.8's CRD."""
    crd = _read(client, name)
    kind = Kind(f"{crd['spec']['group']}/v1", "RayCluster", crd["spec"]["names"]["plural"])
    clusters = client.list(kind)
    for cluster in clusters if SCALE_GATE in patches else []:
        _take_off_strings(client, kind, cluster, say)
    if IDLE_TERMINATION in patches and _is_added(crd, IDLE_TERMINATION):
        for cluster in clusters:
            if (seconds := dig(cluster, *IDLE_TERMINATION.path)) is not None:
                say(f"{_label(cluster)} loses its idle setting; annotate it {names.IDLE_SECONDS}={seconds}")

    for patch in patches:
        if _is_added(crd, patch):
            crd = _edit(client, crd, patch, {"op": "remove"})
            say(f"{patch} removed")
        elif field_schema(crd, *patch.path) is None:
            say(f"{patch} is not there")
        else:
            say(f"{patch} is KubeRay's own; kept")
    time.sleep(_SETTLE_SECONDS)
    _store_again(client, kind, without_strings=SCALE_GATE in patches)


def _store_again(client: Client, kind: Kind, *, without_strings: bool) -> None:
    """A field that left the schema is only hidden: etcd keeps it, and KubeRay 1.8's CRD would show it again.

    An empty patch stores the object without it. That also catches a gate that a running controller put back
    before the schema changed.
    """
    failures = []
    for cluster in client.list(kind):
        try:
            stored = client.patch(kind, cluster["metadata"]["namespace"], cluster["metadata"]["name"], {})
        except ApiError as error:
            failures += [] if error.status == 404 else [f"{_label(cluster)} ({error})"]
            continue
        if without_strings and any(_string_gates(stored)):
            failures.append(f"{_label(cluster)} (it still has a string gate)")
    if failures:
        more = f" and {len(failures) - 1} more" if len(failures) > 1 else ""
        raise UserError(f"could not clean {failures[0]}{more}; run this again before you upgrade KubeRay")


def _string_gates(cluster: Json) -> Iterator[tuple[int, Json, list[Any]]]:
    for index, group in enumerate(worker_groups(cluster)):
        gates = dig(group, "scaleStrategy", "scaleGate") or []
        if any(isinstance(gate, str) for gate in gates):
            yield index, group, gates


def _take_off_strings(client: Client, kind: Kind, cluster: Json, say: Say) -> None:
    """Other writers' strings go too, since any one of them would stop KubeRay 1.8."""
    operations: list[Json] = []
    for index, group, gates in _string_gates(cluster):
        path = f"/spec/workerGroupSpecs/{index}/scaleStrategy/scaleGate"
        operations += [
            {"op": "test", "path": path, "value": gates},
            {"op": "replace", "path": path, "value": [gate for gate in gates if not isinstance(gate, str)]},
        ]
        for gate in gates:
            if isinstance(gate, str) and gate != names.QUOTA_GATE:
                say(f"{_label(cluster)}: group {group['groupName']} loses the foreign gate {shown(gate)}")
    try:
        if operations:
            client.patch(kind, cluster["metadata"]["namespace"], cluster["metadata"]["name"], operations)
    except ApiError as error:
        if error.status in (0, 401, 403):  # stop while the CRD is untouched; `_store_again` sees to the rest
            raise


def _label(cluster: Json) -> str:
    return f"RayCluster {cluster['metadata']['namespace']}/{cluster['metadata']['name']}"


def _read(client: Client, name: str) -> Object:
    crd = client.get(CRD, None, name)
    if crd is None or any(field_schema(crd, *patch.path[:-1]) is None for patch in PATCHES):
        raise UserError(f"the CRD {name} is missing or has no v1 schema; install KubeRay 1.7 or later first")
    return crd


def _is_added(crd: Json, patch: Patch) -> bool:
    if patch is SCALE_GATE:
        return gate_shape(crd) is GateShape.STRINGS  # no release of KubeRay has that shape
    return str(dig(field_schema(crd, *patch.path), "description")).endswith(_SIGNATURE)


def _edit(client: Client, crd: Json, patch: Patch, operation: Json) -> Object:
    """Fails if the schema has changed since it was read, say by an upgrade of KubeRay."""
    version = [each["name"] for each in crd["spec"]["versions"]].index("v1")
    path = f"/spec/versions/{version}/schema/openAPIV3Schema"
    for depth, key in enumerate(patch.path):
        in_list = field_schema(crd, *patch.path[:depth]).get("type") == "array"
        path += f"/items/properties/{key}" if in_list else f"/properties/{key}"
    unchanged = {"op": "test", "path": "/metadata/generation", "value": crd["metadata"]["generation"]}
    return client.patch(CRD, None, crd["metadata"]["name"], [unchanged, {**operation, "path": path}])
