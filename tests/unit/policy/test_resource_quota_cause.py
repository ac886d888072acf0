"""When a ResourceQuota gates a group, and when that ends."""

import pytest

from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED
from scalegate.policy.assessment import ONE_LOOK, assess
from scalegate.policy.memory import Memory
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, Policy, cluster, group, obj, pod_workloads, pods, queue, view_of

GPU = "requests.nvidia.com/gpu"


def worker(name, replicas, gpu="nvidia.com/gpu", **more):
    made = group(name, replicas, priority=10 if name == "reserved" else 1, **more)
    made["template"]["spec"]["containers"][0]["resources"]["limits"] = {gpu: 1}
    return made


def exceeded(name="reserved", requested=f"{GPU}=1", of="ray"):
    pod = f"{f'{of}-{name}'[:50]}-worker-k2r86"
    return f'pods "{pod}" is forbidden: exceeded quota: cap, requested: {requested}, used: x=2, limited: x=2'


def ray(reserved, spot=None, refusal=None, hosts=1, **more):
    spot = spot or worker("spot", 0, "amd.com/gpu")
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod"}
    status = {"conditions": [failure | {"message": f"FailedCreateWorkerPod\n{refusal}"}] if refusal else []}
    return cluster(worker("reserved", reserved, hosts=hosts), spot, status=status, **more)


def cap(used, hard, resource=GPU, **spec):
    return obj("ResourceQuota", "cap", spec, status={"hard": {resource: hard}, "used": {resource: used}})


def running(count, name="reserved", of="ray"):
    return pods(name, count, gated=False, of=of)


FULL = running(2), cap(2, 2)
MISSING_REQUEST = 'pods "ray-reserved-worker-x" is forbidden: failed quota: cap: must specify cpu for: ray'
LONG = "r" * 49
RAISES = {
    "a refusal": ([ray(4, refusal=exceeded()), *FULL], {"reserved": 2}),
    "a full quota alone": ([ray(2), *FULL], {}),
    "pods that KubeRay has yet to create": ([ray(4), *FULL], {}),
    "a missing request": ([ray(4, refusal=MISSING_REQUEST), cap(2, 2)], {}),
    "another reason": ([ray(4, refusal="violates PodSecurity"), *FULL], {}),
    "a refusal from before the quota was raised": ([ray(4, refusal=exceeded()), running(2), cap(2, 9)], {}),
    "room that came since": ([ray(4, refusal=exceeded()), running(2), cap(2, 3)], {"reserved": 3}),
    "others have used it all": ([ray(4, refusal=exceeded()), cap(7, 2)], {"reserved": 0}),
    "only whole replicas count": (
        [ray(4, refusal=exceeded(), hosts=2), running(3), cap(3, 3)],
        {"reserved": 1},
    ),
    "a fallback under the same quota": (
        [ray(4, worker("spot", 0), exceeded()), *FULL],
        {"reserved": 2, "spot": 0},
    ),
    "a fallback that keeps what it has": (
        [ray(4, worker("spot", 1), exceeded()), running(1), running(1, "spot"), cap(2, 2)],
        {"reserved": 1, "spot": 1},
    ),
    "a fallback outside the scope": (
        [
            ray(
                4, merged(worker("spot", 0), {"template": {"spec": {"activeDeadlineSeconds": 9}}}), exceeded()
            ),
            running(2),
            cap(2, 2, scopes=["NotTerminating"]),
        ],
        {"reserved": 2},
    ),
    "KubeRay 1.7 has not got to a later group": (
        [ray(4, worker("spot", 3, "amd.com/gpu"), exceeded()), *FULL],
        {"reserved": 2},
    ),
    "a suspended cluster": ([ray(4, refusal=exceeded(), spec={"suspend": True}), cap(2, 2)], {}),
    "the cause is off": ([ray(4, refusal=exceeded(), annotations={names.CAUSES: QUOTA_EXCEEDED}), *FULL], {}),
}


@pytest.mark.parametrize(("objects", "allowances"), RAISES.values(), ids=list(RAISES))
def test_what_is_gated(objects, allowances):
    policy = Policy().show(*objects).wait(1)
    assert policy.allowances() == allowances
    assert {gate.reason for gate in policy.gates["ray"].values()} <= {RESOURCE_QUOTA_EXCEEDED}


def gated(spot=None):
    """As it is once the extension has lowered `replicas`, and KubeRay has taken its condition back."""
    return Policy().show(ray(4, spot, exceeded()), *FULL).wait(1).show(ray(2, spot), *FULL)


def test_the_gate_outlasts_the_condition_and_ends_with_room_for_one_more():
    policy = gated().wait(30)
    assert policy.allowances() == {"reserved": 2}
    assert policy.show(ray(2), running(2), cap(2, 3)).wait(1).allowances() == {}
    assert [step for *_, step in policy.steps] == ["raised", "cleared"]


def test_one_look_gives_the_limit_with_the_quotas_numbers():
    view = view_of(ray(4, refusal=exceeded()), *FULL)
    (limit,) = assess(view, whole_view(view), Memory(), T0, ONE_LOOK).clusters["ray"].groups[0].limits
    assert (limit.allow, limit.pod_cost) == (2, ())
    assert limit.evidence == f"ResourceQuota cap has 2 of 2 {GPU} in use, and a pod takes 1"


def test_a_deleted_quota_ends_the_gate():
    assert gated().show(ray(2), running(2)).allowances() == {}


def test_room_for_a_part_raises_the_allowance_while_the_group_asks_for_more():
    policy = gated().show(ray(4, refusal=exceeded()), running(2), cap(2, 3)).wait(1)
    assert policy.allowances() == {"reserved": 3}


def test_room_that_lasts_only_a_moment_changes_nothing():
    policy = gated().show(ray(2), running(2), cap(1, 2)).wait(0.1).show(ray(2), *FULL).wait(5)
    assert [step for *_, step in policy.steps] == ["raised"]


@pytest.mark.parametrize(
    ("still_refused", "steps"), [(True, {"raised", "renewed"}), (False, {"raised", "lifted"})]
)
def test_gates_under_one_quota_never_take_turns(still_refused, steps):
    policy = gated(spot := worker("spot", 0))
    if still_refused:
        policy.show(ray(4, spot, exceeded()), *FULL)
    policy.wait(3600)
    assert {step for *_, step in policy.steps} == steps
    assert [step for *_, step in policy.steps].count("raised") == 2


SURPRISES = {
    "a webhook's sidecar": (
        cap("3", "4", "requests.cpu"),
        "requests.cpu=1500m",
        cap("3", "4.5", "requests.cpu"),
    ),
    "a default PriorityClass": (
        cap(2, 2, scopes=["PriorityClass"]),
        f"{GPU}=1",
        cap(2, 3, scopes=["PriorityClass"]),
    ),
}


@pytest.mark.parametrize("name", ["ray", LONG])
@pytest.mark.parametrize(("full", "requested", "roomy"), SURPRISES.values(), ids=list(SURPRISES))
def test_what_the_server_charged_is_remembered_where_the_template_differs(full, requested, roomy, name):
    refusal, workers = exceeded(requested=requested, of=name), running(2, of=name)
    policy = Policy().show(ray(4, refusal=refusal, name=name), workers, full).wait(1)
    assert policy.allowances(name) == {"reserved": 2}
    assert policy.show(ray(2, name=name), workers, full).wait(30).allowances(name) == {"reserved": 2}
    assert policy.show(ray(2, name=name), workers, roomy).wait(1).allowances(name) == {}


def test_pods_that_kueue_holds_back_do_not_close_the_group_that_would_replace_them():
    workers = pod_workloads("reserved", admitted=2, waiting=2, pool="owned")
    policy = Policy().show(queue(owned=2, spot=8), ray(6, worker("spot", 0), exceeded()), workers, cap(4, 4))
    assert policy.wait(5).allowances() == {"reserved": 2}
    assert policy.gates["ray"]["reserved"].reasons == (QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED)
