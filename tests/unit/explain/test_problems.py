"""What `doctor` finds in a cluster that cannot run. An integration test asks the real programs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from scalegate.contract import names
from scalegate.explain.doctor.examination import examine
from scalegate.explain.doctor.installation import Installation
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import subjects_in
from scalegate.kube import kinds
from scalegate.model.clusters import parse_cluster
from scalegate.policy.problems import Blocks, problems_of
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged
from tests.support import mistakes
from tests.support.explain import GPU, data, holder, queue, ray, stored
from tests.support.mistakes import GROUP, WORKER, edited
from tests.support.objects import view_of

REFUSERS = {
    "KubeRay": mistakes.BY_KUBERAY,
    "Kueue": mistakes.BY_KUEUES_WEBHOOK | mistakes.AS_POD_SETS,
    "Kubernetes": mistakes.AS_PODS,
    "Ray's autoscaler": mistakes.BY_RAY,
}
REFUSED = {name: (who, *case) for who, cases in REFUSERS.items() for name, case in cases.items()}
SPOT = Group("spot")


def findings(*objects):
    return data("doctor", objects=list(objects))["findings"]


def summary(*objects):
    return ", ".join(f"{each['level']} {each['check']}" for each in findings(*objects))


@pytest.mark.parametrize(("who", "kind", "edits"), REFUSED.values(), ids=list(REFUSED))
def test_a_mistake_is_an_error_that_says_who_refuses_it(who, kind, edits):
    found = findings(edited(ray(SPOT, kind=kind), edits))
    (finding,) = [each for each in found if each["problem"].startswith(f"{who} refuses ")]
    assert finding["level"] == "error"
    assert finding["mend"]


@pytest.mark.parametrize(("kind", "edits"), mistakes.SOUND.values(), ids=list(mistakes.SOUND))
def test_what_only_resembles_a_mistake_is_sound(kind, edits):
    assert findings(edited(ray(SPOT, kind=kind), edits)) == []


def as_ray_reads(obj):
    return _derive_autoscaling_config_from_ray_cr(merged(obj, {"metadata": {"namespace": "default"}}))


@pytest.mark.parametrize("name", mistakes.BY_RAY)
def test_ray_itself_cannot_read_it(name):
    with pytest.raises((ValueError, KeyError, AssertionError)):
        as_ray_reads(edited(ray(SPOT), mistakes.BY_RAY[name][1]))


@pytest.mark.parametrize(
    "name", [name for name, (kind, _) in mistakes.SOUND.items() if kind == kinds.RAY_CLUSTER]
)
def test_ray_sees_the_same_resources_in_a_sound_group(name):
    obj = edited(ray(SPOT), mistakes.SOUND[name][1])
    (group,) = parse_cluster(obj).groups
    seen = as_ray_reads(obj)["available_node_types"][group.name]["resources"]
    assert dict(group.offers) == {name: amount for name, amount in seen.items() if name != "memory"}


def test_a_gpu_slice_counts_as_a_gpu_and_needs_num_gpus():
    obj = ray(Group("spot", size={"cpu": 1, "nvidia.com/mig-3g.40gb": 1}))
    assert "GPU" not in as_ray_reads(obj)["available_node_types"]["spot"]["resources"]
    assert dict(parse_cluster(obj).groups[0].offers) == {"CPU": 1, "GPU": 1}
    assert summary(obj) == "error accelerator-unseen"
    assert summary(edited(obj, {f"{GROUP}.rayStartParams.num-gpus": "1"})) == ""


@pytest.mark.parametrize(("edits", "mend"), mistakes.BY_KUBECTL.values(), ids=list(mistakes.BY_KUBECTL))
def test_a_field_that_kubectl_refuses(edits, mend):
    assert [(each["level"], each["mend"]) for each in findings(edited(ray(SPOT), edits))] == [("error", mend)]


@pytest.mark.parametrize("edits", mistakes.IN_A_QUEUE.values(), ids=list(mistakes.IN_A_QUEUE))
def test_a_queue_that_kueue_refuses(edits):
    *flavors, cluster_queue, local = queue()
    found = findings(*flavors, edited(cluster_queue, edits), local, ray())
    assert {(each["check"], each["object"].partition(": ")[2]) for each in found} == {
        ("invalid-value", "ClusterQueue main")
    }


def in_namespace(kind, spec):
    return builders.manifest(kind, "cap", spec)


def limit_range(**limit):
    return in_namespace(kinds.LIMIT_RANGE, {"limits": [{"type": "Container", **limit}]})


def resource_quota(hard, **spec):
    return in_namespace(kinds.RESOURCE_QUOTA, {"hard": hard, **spec})


def selecting(**selector):
    return queue(namespaceSelector=selector)


def lender(reclaim="Any", **options):
    return queue(name="lender", cohortName="all", preemption={"reclaimWithinCohort": reclaim}, **options)


NAME = "kubernetes.io/metadata.name"
NOTHING = {pool: {"cpu": 0, "memory": 0} for pool in ("system", "reserved", "spot")}
CHECKED = {"admissionChecks": [{"name": "nodes"}]}
ONLY_REQUESTS = edited(ray(SPOT), {f"{WORKER}.resources.limits": None})
# Objects that come after the default queue, and what they trigger.
CASES = {
    "below the minimum": (
        [ray(Group("spot", replicas=1, min=3), enabled=False)],
        "error extension-missing, error replicas-out-of-range",
    ),
    "above the maximum": ([ray(Group("spot", replicas=3, max=2))], "warning replicas-out-of-range"),
    "pod mode counts pods": ([ray(Group("spot", replicas=3, max=2), mode="pod")], ""),
    "a field from the future": ([ray(cluster={"quantumOptions": {}})], "warning unknown-field"),
    "a stored field is from the future": (
        [stored(ray(cluster={"rayVersions": "a"}))],
        "warning unknown-field",
    ),
    "a nameless variable": ([edited(ray(SPOT), {f"{WORKER}.env": [{"value": "1"}]})], "error invalid-value"),
    "our own CRD patch": ([ray(cluster={"autoscalerOptions": {"idleTerminationSeconds": 600}})], ""),
    "a pod's name": ([ray(Group("a_b", pool="spot"), mode="pod")], "error invalid-value"),
    "no selector": ([ray(), *queue(namespaceSelector=None)], "error namespace-not-selected"),
    "another namespace": ([ray(), *selecting(matchLabels={NAME: "other"})], "error namespace-not-selected"),
    "this namespace": ([ray(), *selecting(matchLabels={NAME: "default"})], ""),
    "labels that are not known": ([ray(), *selecting(matchLabels={"team": "a"})], ""),
    "a flavor that does not exist": (
        [ray(SPOT), *queue({"spot": 1, "typo": 1})[-2:]],
        "error queue-unavailable",
    ),
    "all the quota": ([ray(Group("reserved", replicas=2))], ""),
    "more than the quota": ([ray(Group("reserved", replicas=3))], "error exceeds-quota"),
    "two groups together": (
        [ray(Group("a", pool="reserved", replicas=1), Group("b", pool="reserved", replicas=2))],
        "error exceeds-quota",
    ),
    "quota that others use now": (
        [ray(Group("reserved", replicas=2)), holder("x", "main", "reserved", 2)],
        "",
    ),
    "quota that it can borrow": (
        [ray(Group("reserved", replicas=4)), *queue(cohortName="all"), *lender("Never")],
        "",
    ),
    "a start that the controller shrinks": (
        [ray(Group("reserved", replicas=3), annotations={names.ON_REFUSAL: "fall-back"})],
        "",
    ),
    "workers wait in pod mode": ([ray(Group("reserved", replicas=3), mode="pod")], ""),
    "a head that is too large": (
        [ray(mode="pod"), *queue({"system": 1, "reserved": 2, "spot": 8})],
        "error exceeds-quota",
    ),
    "a lender that reclaims": (
        [ray(), *queue(cohortName="all"), *lender()],
        "warning borrowing-preempts-cluster",
    ),
    "no borrowing": ([ray(), *queue(cohortName="all", borrowing=NOTHING), *lender()], ""),
    "no lending": ([ray(), *queue(cohortName="all"), *lender(lending=NOTHING)], ""),
    "a lender elsewhere": ([ray(), *queue(cohortName="ours"), *lender()], ""),
    "borrowing in pod mode": ([ray(mode="pod"), *queue(cohortName="all"), *lender()], ""),
    "an admission check": (
        [ray(), *queue(admissionChecksStrategy=CHECKED)],
        "warning admission-check-suspends-cluster",
    ),
    "a check in pod mode": ([ray(mode="pod"), *queue(admissionChecksStrategy=CHECKED)], ""),
    "above a LimitRange": ([ray(Group("spot", size=4)), limit_range(max={"cpu": 2})], "error limit-range"),
    "the autoscaler below one": ([ray(), limit_range(min={"cpu": 1})], "error limit-range"),
    "above its default limit": ([ONLY_REQUESTS, limit_range(default={"cpu": "600m"})], "error limit-range"),
    "within a LimitRange": ([ray(), limit_range(max={"cpu": 1}, default={"cpu": "600m"})], ""),
    "a ResourceQuota with room": ([ray(SPOT), resource_quota({"pods": 11, "limits.cpu": "11500m"})], ""),
    "a ResourceQuota below the maximum": (
        [ray(SPOT), resource_quota({"pods": 10})],
        "warning resource-quota",
    ),
    "below the minimum of GPUs": (
        [
            ray(Group("spot", replicas=2, min=2, size={"cpu": 1, GPU: 1})),
            *queue({"spot": {"cpu": 8, GPU: 8}}),
            resource_quota({f"requests.{GPU}": 1}),
        ],
        "error resource-quota",
    ),
    "limits that it asks for": ([ONLY_REQUESTS, resource_quota({"limits.cpu": 99})], "error resource-quota"),
    "another scope": ([ray(SPOT), resource_quota({"pods": 0}, scopes=["BestEffort"])], ""),
}


@pytest.mark.parametrize(("objects", "want"), CASES.values(), ids=list(CASES))
def test_a_cluster_among_its_queues(objects, want):
    assert summary(*queue(), *objects) == want


SELECTORS = {
    "a label that it has": ({"matchLabels": {"team": "a"}}, True),
    "another value": ({"matchLabels": {"team": "b"}}, False),
    "a label that it lacks": ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
    "one that it must lack": (
        {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["x"]}]},
        True,
    ),
}


@pytest.mark.parametrize(("selector", "takes"), SELECTORS.values(), ids=list(SELECTORS))
def test_a_selector_is_held_against_the_labels_of_the_namespace(selector, takes):
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "a"}}}
    view = view_of(selecting(**selector), namespace, ray())
    (cluster,) = view.clusters
    assert [each.code for each in problems_of(view, cluster)] == ([] if takes else ["namespace-not-selected"])


def test_a_problem_says_what_it_stops():
    def stopped(obj):
        view = view_of(queue(), obj)
        (cluster,) = view.clusters
        return [(each.blocks, each.group) for each in problems_of(view, cluster) if each.stops_pods]

    no_image, too_much = {f"{WORKER}.image": None}, {f"{WORKER}.resources.requests": {"cpu": 2}}
    assert stopped(edited(ray(SPOT), no_image)) == [(Blocks.GROUP, "spot")]
    assert stopped(edited(ray(SPOT), too_much)) == [(Blocks.CLUSTER, "spot")]
    assert stopped(edited(ray(SPOT, mode="pod"), too_much)) == [(Blocks.GROUP, "spot")]
    assert stopped(edited(ray(SPOT), {f"{WORKER}.resources": None})) == [(Blocks.AUTOSCALING, "")]
    elsewhere = {f"{GROUP}.template.metadata.labels": {builders.QUEUE_LABEL: "gone"}}
    assert stopped(edited(ray(SPOT, mode="pod"), elsewhere)) == [(Blocks.GROUP, "spot")]


def running_job(obj):
    parent = stored(obj)
    metadata = {
        "name": "ray-x",
        "uid": "child",
        "ownerReferences": [{"kind": "RayJob", "name": "ray", "uid": "ray"}],
    }
    child = builders.manifest(kinds.RAY_CLUSTER, "", obj["spec"]["rayClusterSpec"])
    return parent, child | {"metadata": parent["metadata"] | metadata}


def test_a_running_job_gets_only_mends_that_can_work():
    v1 = {"autoscalerOptions": {"version": "v1"}}
    job = ray(SPOT, kind=kinds.RAY_JOB, enabled=False, cluster=v1, annotations={names.PRIORITIES: "spot"})
    mends = {each["check"]: each["mend"] for each in findings(*running_job(job))}
    assert "kubectl apply" not in mends["extension-missing"]
    assert "the next one" in mends["extension-missing"]
    assert "submit the RayJob again" in mends["autoscaler-v1"]
    assert "on RayCluster ray-x" in mends["invalid-value"]
    (waiting,) = findings(stored(ray(kind=kinds.RAY_JOB, enabled=False)))
    assert "kubectl get rayjob ray" in waiting["mend"]


def test_kuberays_own_word_stands_where_no_rule_applies():
    status = {"jobDeploymentStatus": "ValidationFailed", "message": "failed to unmarshal runtimeEnvYAML"}
    (finding,) = findings(stored(ray(kind=kinds.RAY_JOB)) | {"status": status})
    assert finding["problem"] == "KubeRay says: failed to unmarshal runtimeEnvYAML"


KUBERAYS = {
    "Ray 2.61 on 1.7": ((1, 7), {}, ["token-missing"]),
    "on 1.8": ((1, 8), {}, []),
    "on an unknown one": (None, {}, []),
    "with a token": ((1, 7), {"*.authOptions": {"mode": "token"}}, []),
    "turned off by hand": ((1, 7), mistakes.head_has("RAY_AUTH_MODE", "disabled"), []),
    "Ray 2.60": ((1, 7), {f"{mistakes.HEAD_RAY}.image": "rayproject/ray:2.60.0"}, []),
    "a restart policy": (
        (1, 7),
        {f"{GROUP}.template.spec.restartPolicy": "Always"},
        ["invalid-spec", "token-missing"],
    ),
}


@pytest.mark.parametrize(("version", "edits", "want"), KUBERAYS.values(), ids=list(KUBERAYS))
def test_what_only_kuberay_1_7_cannot_run(version, edits, want):
    snapshot = Snapshot(live=False)
    snapshot.add(Entry(edited(ray(SPOT), edits)))
    assert [each.check for each in examine(snapshot, subjects_in(snapshot), 0, kuberay=version)] == want


def test_a_crd_that_helm_did_not_upgrade():
    (finding,) = Installation(kuberay=["v1.8.0"], old_crds=["RayJob"], deployments=None).findings(set(), 0)
    assert (finding.check, finding.problem[:17]) == ("kuberay-crd-outdated", "The CRD of RayJob")


def paths_in(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*path, key)
        yield from paths_in(part, (*path, key))


RICH = edited(
    ray(SPOT, kind=kinds.RAY_JOB),
    mistakes.REDIS
    | mistakes.head_has("A")
    | {"*.authOptions": {"mode": "token"}, f"{GROUP}.labels": {"a": "b"}, f"{GROUP}.resources": {"a": "1"}}
    | {f"{GROUP}.rayStartParams.resources": "", "status": {"conditions": [{"reason": "A"}]}},
)
SPOILABLE = [RICH, queue(admissionChecksStrategy=CHECKED, namespaceSelector={"matchLabels": {"a": "b"}})[-2]]
PLACES = [(obj, path) for obj in SPOILABLE for path in paths_in(obj) if path[0] in ("spec", "status")]
JUNK = ["", "x" * 5000, -1, 1.5, 10**30, True, [], [None], [[1]], {}, {"a": {"b": 1}}]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(PLACES), st.sampled_from(JUNK))
def test_no_value_in_any_field_breaks_the_checks(place, junk):
    found = findings(*queue(), ray(name="other", enabled=False), edited(place[0], {place[1]: junk}))
    checks = [each["check"] for each in found]
    assert "extension-missing" in checks
    assert "assessment-failed" not in checks
