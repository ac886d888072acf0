"""`plan` for what Kueue's quota alone does not decide: problems, preemption, ResourceQuotas and gates."""

import time

import pytest

from scalegate.contract import names
from scalegate.contract.gates import NO_CAPACITY, Gate, format_gates
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.manifests.ray_objects import as_cluster
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group
from tests.support import mistakes
from tests.support.explain import GPU, data, holder, queue, ray, run, stored, workers
from tests.support.mistakes import edited

RESERVED, SPOT = Group("reserved", priority=10, max=20), Group("spot", priority=1, max=20)
GPUS = {"reserved": {"cpu": 99, GPU: 9}, "spot": {"cpu": 99, GPU: 9}}
ON_GPU = {"size": {"cpu": 1, GPU: 1}}
LOWER = {"withinClusterQueue": "LowerPriority"}
FALL_BACK = {names.ON_REFUSAL: "fall-back"}


def capped(hard, used=None):
    quota = builders.manifest(kinds.RESOURCE_QUOTA, "cap", {"hard": hard})
    return quota | ({"status": {"hard": hard, "used": used}} if used else {})


def has(replicas, annotations=None, **options):
    return stored(ray(Group("reserved", priority=10, replicas=replicas), SPOT, **options), annotations)


def stock_out(retry_in=300):
    return {names.GATES: format_gates({"reserved": Gate(1, NO_CAPACITY, 0, time.time() + retry_in)})}


def lender(policy):
    return [
        *queue(cohortName="lab"),
        *queue({"reserved": 4}, "other", cohortName="lab", preemption={"reclaimWithinCohort": policy}),
    ]


# The input, the replicas of `reserved`, for each group what is admitted and what runs in the end, and words.
CASES = {
    "borrowing last is not modelled, and it says so": (
        [*lender("Never"), ray(RESERVED, SPOT, annotations={names.BORROWING: "last"})],
        5,
        [(5, 5), (0, 0)],
        "fills its other groups before it borrows",
    ),
    "a ResourceQuota on one group": (
        [*queue(GPUS), capped({"requests.memory": "3Gi"}), ray(RESERVED, Group("spot", max=0))],
        5,
        [(1, 1), (0, 0)],
        "reserved is gated at 1 replica: ResourceQuota cap has",
    ),
    "no fallback under the same ResourceQuota": (
        [
            *queue(GPUS),
            capped({f"requests.{GPU}": 2}),
            ray(Group("reserved", 9, **ON_GPU), Group("spot", **ON_GPU)),
        ],
        5,
        [(2, 2), (0, 0)],
        "3 replicas of reserved must wait",
    ),
    "a fallback outside the ResourceQuota": (
        [
            *queue(GPUS),
            capped({f"requests.{GPU}": 2}),
            ray(Group("reserved", 9, **ON_GPU), Group("spot", spec={"rayStartParams": {"num-gpus": "1"}})),
        ],
        5,
        [(2, 2), (0, 3)],
        f"2 of 2 requests.{GPU} in use",
    ),
    "the lower of two causes": (
        [*queue(), capped({"pods": 5}), ray()],
        9,
        [(2, 2), (0, 2)],
        "spot is gated at 2",
    ),
    "a saved ResourceQuota counts the pods already": (
        [*queue({"reserved": 9, "spot": 0}), capped({"pods": 6}, {"pods": 4}), has(2)],
        9,
        [(4, 4), (0, 0)],
        "6 of 6 pods",
    ),
    "a written one does not": (
        [*queue({"reserved": 9, "spot": 0}), capped({"pods": 6}), has(2)],
        9,
        [(5, 5), (0, 0)],
        "",
    ),
    "no room for the head": (
        [*queue(), capped({"pods": 6}, {"pods": 6}), ray()],
        1,
        [(0, 0), (0, 0)],
        "the head pod cannot be created: ResourceQuota cap",
    ),
    "a cause that is turned off": (
        [*queue(), ray(mode="pod", annotations={names.CAUSES: NO_CAPACITY})],
        5,
        [(2, 2), (0, 0)],
        "QuotaExceeded gates nothing here",
    ),
    "a stock-out that is known": ([*queue(), has(1, stock_out())], 2, [(1, 1), (0, 1)], "no node was found"),
    "one whose gate is stale": ([*queue(), has(1, stock_out(-300))], 2, [(2, 2), (0, 0)], ""),
    "another controller's gate": (
        [*queue(), ray(RESERVED, Group("spot", spec={"scaleStrategy": {"scaleGate": ["other.io/wait"]}}))],
        5,
        [(2, 2), (0, 0)],
        "another controller gates it with other.io/wait",
    ),
    "autoscaler v1": (
        [
            *queue(),
            ray(
                Group("reserved"),
                Group("spot"),
                cluster={"autoscalerOptions": {"version": "v1"}},
                enabled=False,
            ),
        ],
        5,
        [(2, 0), (0, 0)],
        "selects autoscaler v1, so there is no fallback",
    ),
    "ignored": (
        [*queue(), ray(mode="pod", annotations={names.IGNORE: "true"})],
        5,
        [(2, 2), (0, 0)],
        f"until {names.IGNORE} is removed",
    ),
    "replicas below the minimum": (
        [*queue({"reserved": 9, "spot": 9}), ray(Group("reserved", replicas=1, min=3), SPOT, enabled=False)],
        3,
        [(1, 1), (0, 0)],
        "below minReplicas 3",
    ),
    "a resource without quota": (
        [*queue(), ray(Group("reserved", **ON_GPU))],
        2,
        [(0, 0)],
        f"has no quota for {GPU}",
    ),
    "a namespace that the queue does not take": (
        [*queue(namespaceSelector=None), ray()],
        2,
        [(0, 0), (0, 0)],
        "takes no namespace",
    ),
    "a running cluster that KubeRay no longer serves": (
        [*queue(), has(1, cluster={"rayVersion": "2.40.0"}), *workers("reserved", running=1)],
        2,
        [(1, 1), (0, 0)],
        "KubeRay's validation refuses",
    ),
    "refused as a whole": (
        [*queue(), ray(Group("reserved", 9, replicas=4), SPOT)],
        4,
        [(2, 0), (0, 0)],
        f"admitted with the replicas reserved=2,spot=2. Set {names.ON_REFUSAL}",
    ),
    **{
        f"on-refusal for a {kind.name}": (
            [*queue(), ray(Group("reserved", 9, replicas=4), SPOT, kind=kind, annotations=FALL_BACK)],
            4,
            [(2, 2), (0, 2)],
            "the controller changes them to reserved=2,spot=2",
        )
        for kind in (kinds.RAY_CLUSTER, kinds.RAY_JOB, kinds.RAY_SERVICE)
    },
    "a victim": (
        [
            *queue(preemption=LOWER),
            holder("a", "main", "reserved", 1, -1),
            holder("b", "main", "reserved", 1, -2),
            ray(),
        ],
        1,
        [(1, 1), (0, 0)],
        "To make room, Kueue preempts Job default/b.",
    ),
    "a victim out of view": (
        [
            *queue(cohortName="lab", preemption={"reclaimWithinCohort": "Any"}),
            *queue({"reserved": 0}, "other", cohortName="lab", reserved={"reserved": 2}),
            ray(),
        ],
        2,
        [(2, 2), (0, 0)],
        "The Workloads in view do not free enough",
    ),
    "a borrowed replica": (
        [*lender("Any"), ray()],
        3,
        [(3, 3), (0, 0)],
        "It runs on borrowed quota: cpu of flavor reserved.",
    ),
}


@pytest.mark.parametrize(("objects", "replicas", "want", "words"), CASES.values(), ids=list(CASES))
def test_plan(objects, replicas, want, words):
    groups = data("plan", f"--replicas=reserved={replicas}", objects=objects)["groups"].values()
    assert [(each["admitted"], each["afterFallback"]) for each in groups] == want
    assert words in run("plan", f"--replicas=reserved={replicas}", objects=objects).stdout


@pytest.mark.parametrize(("policy", "replicas"), [("Any", 2), ("Never", 3)])
def test_no_warning_unless_it_borrows_what_can_be_taken_back(policy, replicas):
    assert data("plan", f"--replicas=reserved={replicas}", objects=[*lender(policy), ray()])["notes"] == []


def test_the_lender_preempts_a_whole_cluster_for_one_borrowed_replica():
    objects = [*lender("Any"), ray(), ray(RESERVED, name="owner", queue="other")]
    args = "plan", "owner", "--replicas=ray/reserved=3,reserved=4"
    victim = {"name": "RayCluster default/ray", "workload": None, "clusterQueue": "main"}
    assert data(*args, objects=objects)["preempts"] == [victim]
    assert "RayCluster default/ray (all of it, head included)" in run(*args, objects=objects).stdout


def test_pods_that_wait_give_their_resource_quota_back():
    objects = [*queue(), capped({"pods": 5}, {"pods": 4}), has(4), *workers("reserved", running=2, gated=2)]
    groups = data("plan", objects=objects)["groups"]
    assert (groups["reserved"]["afterFallback"], groups["spot"]["afterFallback"]) == (2, 2)


REFUSED = (
    mistakes.BY_KUBERAY
    | mistakes.BY_KUEUES_WEBHOOK
    | mistakes.AS_POD_SETS
    | mistakes.AS_PODS
    | mistakes.BY_RAY
)


@pytest.mark.parametrize(("kind", "edits"), REFUSED.values(), ids=list(REFUSED))
def test_nothing_is_admitted_of_what_cannot_run(kind, edits):
    obj = edited(ray(Group("spot"), kind=kind), edits)
    groups = as_cluster(obj)["spec"].get("workerGroupSpecs") or ()
    try:
        plan = data("plan", *(f"--replicas={g['groupName']}=2" for g in groups), objects=[*queue(), obj])
    except UserError as error:
        assert kind.name in str(error)  # noqa: PT017
    else:
        assert plan["notes"]
        assert [each["admitted"] for each in plan["groups"].values() if each["admitted"]] == []
