"""The patch for each shape of `scaleGate`. A real API server checks its preconditions elsewhere."""

import jsonpatch
import pytest

from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate
from scalegate.kube.client import ApiError
from scalegate.kube.crd import GateShape
from scalegate.model.clusters import parse_cluster
from scalegate.operator.installation import Installation
from scalegate.operator.patches import gate_patch
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, cluster, group, pods, view_of

GATES = {"a": Gate(2, QUOTA_EXCEEDED, T0, T0 + 60)}
OURS, THEIRS = names.QUOTA_GATE, "example.com/hold"
STRINGS, OBJECTS, NONE = GateShape.STRINGS, GateShape.OBJECTS, GateShape.NONE

CASES = {
    "no scaleStrategy yet": (OBJECTS, None, GATES, {"scaleGate": [{"type": OURS}]}),
    "as a string": (STRINGS, {}, GATES, {"scaleGate": [OURS]}),
    "no such field": (NONE, {}, GATES, {}),
    "beside deletions": (
        STRINGS,
        {"workersToDelete": ["x"]},
        GATES,
        {"workersToDelete": ["x"], "scaleGate": [OURS]},
    ),
    "after another's": (STRINGS, {"scaleGate": [THEIRS]}, GATES, {"scaleGate": [THEIRS, OURS]}),
    "cleared": (OBJECTS, {"scaleGate": [{"type": OURS}]}, {}, {}),
    "cleared, twice there": (STRINGS, {"scaleGate": [OURS, THEIRS, OURS]}, {}, {"scaleGate": [THEIRS]}),
    "a string that would stop KubeRay": (NONE, {"scaleGate": [OURS]}, GATES, {}),
}


@pytest.mark.parametrize(("shape", "before", "gates", "after"), CASES.values(), ids=list(CASES))
def test_one_patch_is_enough(shape, before, gates, after):
    obj = cluster(merged(group("a", 4), {"scaleStrategy": before}), annotations={"note": "mine"})
    patch = gate_patch(parse_cluster(obj), gates, shape)
    obj = jsonpatch.apply_patch(obj, [each for each in patch if each["op"] != "test"])
    assert obj["spec"]["workerGroupSpecs"] == [group("a", 4) | {"scaleStrategy": after}]
    assert parse_cluster(obj).gates == gates
    assert gate_patch(parse_cluster(obj), gates, shape) == []


def test_keys_of_a_later_version_cause_no_write():
    text = '{"a": {"allow": 2, "since": "2027-01-15T08:00:00Z", "retryAt": "2027-01-15T08:01:00Z", "new": 1}}'
    assert (
        gate_patch(parse_cluster(cluster(group("a", 4), annotations={names.GATES: text})), GATES, NONE) == []
    )


class PatchedCrd:
    forbidden = False

    def request(self, *_, **__):
        if self.forbidden:
            raise ApiError(403, "forbidden")
        schema = {"items": {"type": "string"}}
        for key in "scaleGate", "scaleStrategy", "workerGroupSpecs", "spec":
            schema = {"properties": {key: schema}}
        versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
        return {"metadata": {"uid": "crd", "generation": 2}, "spec": {"versions": versions}}


@pytest.mark.parametrize(("version", "shape"), [("v1.7.0", STRINGS), ("v1.8.0", NONE), ("v1.10.1", NONE)])
def test_no_string_is_written_once_a_head_shows_a_newer_kuberay(version, shape):
    head = merged(
        pods("head", 1, gated=False)[0], {"metadata": {"annotations": {"ray.io/kuberay-version": version}}}
    )
    installation = Installation(PatchedCrd(), view_of(head))
    installation.look()
    assert installation.shape is shape


def test_the_refusals_of_an_api_server_that_is_starting_do_not_change_the_shape(caplog):
    installation, shapes = Installation(server := PatchedCrd(), view_of()), []
    for server.forbidden in False, True, True, False, True, True, True:
        assert "may not get" not in caplog.text
        installation.look()
        shapes.append(installation.shape)
    assert shapes == [STRINGS] * 6 + [NONE]
