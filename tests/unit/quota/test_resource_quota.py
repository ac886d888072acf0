"""Room under ResourceQuotas. What one pod uses is held against the real API server in tests/integration."""

import pytest

from scalegate.model.parsing import parse
from scalegate.model.pods import PodShape
from scalegate.model.resource_quotas import ResourceQuota
from scalegate.model.view import View
from scalegate.quota.resource_quota import NamespaceQuotas, worker_usage
from tests.support.objects import obj

GPU = "nvidia.com/gpu"


def worker(**limits):
    spec = {"containers": [{"resources": {"limits": limits}}]}
    return worker_usage(View(), "team", parse(PodShape, spec))


def quota(hard, used=None, name="cap", **spec):
    status = None if used is None else {"hard": hard, "used": used}
    return parse(ResourceQuota, obj("ResourceQuota", name, {"hard": hard, **spec}, status=status))


GPU_WORKER = worker(cpu=2, memory="4Gi", **{GPU: 1})
ROOMS = {
    "no quota": ([], None),
    "a manifest has no status": ([quota({f"requests.{GPU}": 2})], 2),
    "what is in use counts": ([quota({"cpu": 9}, {"cpu": "2500m"})], 3),
    "a quota that was lowered below its use": ([quota({"pods": 1}, {"pods": 5})], 0),
    "the tightest resource": ([quota({"pods": 9, "limits.memory": "9Gi"})], 2),
    "the tightest quota": ([quota({"pods": 9}), quota({"pods": 4}, name="other")], 4),
    "a resource that the pod does not use": ([quota({"requests.amd.com/gpu": 0, "services": 0})], None),
    "a GPU counts only under requests": ([quota({GPU: 0, f"limits.{GPU}": 0})], None),
    "another scope": ([quota({"pods": 0}, scopes=["Terminating"])], None),
}


@pytest.mark.parametrize(("quotas", "pods"), ROOMS.values(), ids=list(ROOMS))
def test_room(quotas, pods):
    room = NamespaceQuotas(quotas).room(GPU_WORKER)
    assert (room and room.pods) == pods


def test_groups_share_only_what_both_use():
    quotas = NamespaceQuotas([quota({f"requests.{GPU}": 2, "requests.memory": "20Gi"})])
    quotas.take(GPU_WORKER, 2)
    assert str(quotas.room(GPU_WORKER)) == (
        "ResourceQuota cap has 2 of 2 requests.nvidia.com/gpu in use, and a pod takes 1"
    )
    assert str(quotas.room(worker(cpu=1, memory="6Gi"))) == (
        "ResourceQuota cap has 8Gi of 20Gi requests.memory in use, and a pod takes 6Gi"
    )
    quotas.take(GPU_WORKER, -1)
    assert quotas.room(GPU_WORKER).pods == 1


def test_a_tiny_worker_takes_as_much_as_kuberays_init_container():
    assert NamespaceQuotas([quota({"cpu": 1})]).room(worker(cpu="10m")).pods == 5


def test_a_pod_that_leaves_out_a_limited_resource_is_named_apart_from_lack_of_room():
    quotas = NamespaceQuotas([quota({"limits.memory": "1Ti", "cpu": 100, "ephemeral-storage": "1Ti"})])
    assert quotas.unspecified(worker(cpu=1)) == {"cap": ["limits.memory"]}
    assert quotas.unspecified(GPU_WORKER) == {}
