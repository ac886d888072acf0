"""The controller against real Kueue and KubeRay. The tests play the autoscaler by scaling by hand."""

import time

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.kube import kinds
from scalegate.policy import notices
from scalegate.sandbox.builders import manifest, merged
from tests.support.admission_checks import create_check
from tests.support.scene import Group

MODES = pytest.mark.parametrize("mode", ["elastic", "pod"])


def refuse(scene, obj=None, allow=2):
    name = scene.start(obj or scene.ray_cluster())
    scene.scale({"reserved": 4}, name)
    scene.wait_for(lambda: scene.allowances(name) == {"reserved": allow}, "the gate")
    return name


def changes(controller, change):
    return controller.metric("scalegate_gate_changes_total", change=change)


def uids(objects):
    return {each["metadata"]["uid"] for each in objects}


@MODES
def test_a_gate_outlasts_the_trim_and_a_restart_and_clears_when_quota_frees(scene, stopped_controller, mode):
    controller = stopped_controller.start("--retry-after=10m")  # so that no retry is what clears it
    scene.queue()
    refuse(scene, scene.ray_cluster(mode=mode))
    gate = scene.gates()["reserved"]
    (event,) = scene.wait_for(lambda: scene.events(notices.GATED), "the Event")
    queue = {"cluster_queue": scene.unique("main")}
    scene.wait_for(lambda: controller.metric("scalegate_replicas_held_back", **queue) == 2, "the metric")
    assert "held at 2 of" in event["note"]

    scene.scale({"reserved": 2, "spot": 2})
    scene.wait_for(lambda: scene.admitted() == {"reserved": 2, "spot": 2}, "the trimmed request")
    scene.wait_for(lambda: scene.events(notices.FELL_BACK), "the last write of the first controller")
    controller.restart()
    scene.holds(lambda: scene.gates() == {"reserved": gate}, 3)
    assert controller.metric("scalegate_api_writes_total") == 0

    scene.set_quota("reserved", 3)
    scene.wait_for(lambda: not scene.gates(), "the gate to clear")
    assert names.GATES not in annotations(scene.cluster())
    assert scene.scale_gates() == {}
    scene.wait_for(lambda: scene.events(notices.GATE_CLEARED), "the Event")
    assert (changes(controller, "cleared"), changes(controller, "lifted")) == (1, 0)
    assert time.time() < gate.retry_at


@MODES
@pytest.mark.parametrize("kind", ["ray_job", "ray_service"])
def test_a_parents_cluster_is_gated_and_cleared_and_nothing_is_made_anew(scene, controller, kind, mode):
    scene.queue({"reserved": 5, "spot": 8})
    name = scene.start(getattr(scene, kind)(Group("reserved", hosts=2), Group("spot"), mode=mode))
    if kind == "ray_service":  # no Serve runs here, so KubeRay never promotes the cluster by itself
        status = {"status": {"activeServiceStatus": {"rayClusterName": name}, "pendingServiceStatus": None}}
        path = kinds.RAY_SERVICE.path(scene.namespace, "service") + "/status"
        scene.client.request("PATCH", path, status, content_type="application/merge-patch+json")
    heads = uids(scene.pods(role="head"))
    scene.scale({"reserved": 4}, name)
    scene.wait_for(lambda: scene.allowances(name) == {"reserved": 2}, "the gate")
    scene.set_quota("reserved", 10)
    scene.wait_for(lambda: not scene.gates(name) and scene.admitted() == {"reserved": 8}, "the clearing")
    assert uids(scene.pods(role="head")) == heads
    assert scene.cluster()["metadata"]["name"] == name


def test_a_gate_recreates_no_pod_under_the_recreate_strategy(scene, controller):
    scene.queue()
    groups = Group("reserved", replicas=1), Group("spot")
    scene.start(scene.ray_cluster(*groups, cluster={"upgradeStrategy": {"type": "Recreate"}}))
    before = uids(scene.pods() + scene.pods(role="head"))
    scene.scale({"reserved": 4})
    scene.wait_for(scene.gates, "the gate")
    scene.holds(lambda: before <= uids(scene.pods() + scene.pods(role="head")), 2)
    scene.set_quota("reserved", 5)
    scene.wait_for(lambda: not scene.gates() and scene.ready() == {"reserved": 4}, "the clearing")
    assert before <= uids(scene.pods() + scene.pods(role="head"))


def test_lent_quota_is_reclaimed_without_a_lasting_gate(scene, controller):
    scene.queue({"reserved": 4, "spot": 0}, cohort="all", preemption={"reclaimWithinCohort": "Any"})
    scene.queue({"reserved": 0}, "other", cohort="all")
    scene.neighbour("reserved", 4, queue="other")
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.admitted() == {"reserved": 4}, "the reclaimed quota")
    assert changes(controller, "raised") == 0


def test_usage_in_a_namespace_out_of_view_counts(scene, controller, backend):
    scene.queue({"reserved": 1, "spot": 0}, cohort="all")
    scene.queue({"reserved": 4}, "other", cohort="all")
    with type(scene)(backend) as elsewhere:
        elsewhere.apply(manifest(kinds.LOCAL_QUEUE, "main", {"clusterQueue": scene.unique("other")}))
        elsewhere.neighbour("reserved", 3)
        scene.wait_for(lambda: scene.reservation("other") == {"reserved": 3}, "the queue's status")
        refuse(scene)
        scene.scale({"reserved": 2})
        scene.wait_for(lambda: scene.admitted() == {"reserved": 2}, "the allowance")
        elsewhere.delete(kinds.POD, "neighbour")
        scene.wait_for(lambda: not scene.gates(), "the gate to clear")
    assert scene.wait_for(lambda: changes(controller, "cleared"), "its count") == 1


def test_behind_a_strict_fifo_head_only_a_group_without_room_is_gated(scene, controller):
    scene.queue(queueingStrategy="StrictFIFO")
    for name in "head", "fits", "short":
        scene.start(scene.ray_cluster(name=name))
    scene.scale({"spot": 10}, "head")
    scene.wait_for(lambda: scene.gates("head"), "the head's refusal")
    time.sleep(1)  # Kueue orders by timestamps of whole seconds
    scene.scale({"reserved": 1}, "fits")
    scene.wait_for(lambda: scene.gated("fits"), "the pod that would fit")
    time.sleep(1)
    scene.scale({"reserved": 4}, "short")
    scene.wait_for(lambda: scene.allowances("short") == {"reserved": 1}, "the gate")
    assert len(scene.refused()) == 1
    assert scene.gates("fits") == {}


def test_what_is_no_refusal_gets_one_event_and_no_gate(scene, controller):
    scene.queue()
    scene.queue(name="stopped", stopPolicy="Hold")
    scene.queue(name="checked", **create_check(scene))
    scene.queue(name="picky", namespaceSelector={"matchLabels": {"team": "another"}})
    causes = {
        "stopped": ("stopped", notices.QUEUE_UNAVAILABLE, "is stopped"),
        "missing": ("missing", notices.QUEUE_UNAVAILABLE, "LocalQueue missing does not exist"),
        "checked": ("checked", notices.CHECK_PENDING, scene.unique("nodes")),
        "picky": ("picky", notices.MISCONFIGURED, "namespace"),
        "flavorless": ("main", notices.NO_ELIGIBLE_FLAVOR, "group reserved"),
    }
    for name, (queue, _, _) in causes.items():
        group = Group("reserved", replicas=1, pool="nowhere" if name == "flavorless" else None)
        scene.apply(scene.ray_cluster(group, name=name, queue=queue))
    for name, (_, reason, _) in causes.items():
        scene.wait_for(lambda name=name, reason=reason: scene.events(reason, name), f"{reason} for {name}")
    controller.restart()
    scene.holds(lambda: not any(map(scene.gates, causes)), 4)
    for name, (_, reason, words) in causes.items():
        (event,) = scene.events(reason, name)
        assert words in event["note"]


def test_a_cluster_refused_as_a_whole_is_gated_until_it_starts(scene, controller):
    scene.queue()
    scene.apply(scene.ray_cluster(Group("reserved", replicas=4)))
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    scene.wait_for(lambda: scene.events(notices.CLUSTER_REFUSED), "the Event")
    scene.set_quota("reserved", 5)
    scene.wait_for(lambda: not scene.gates() and scene.admitted() == {"reserved": 4}, "the start")


@pytest.mark.sandbox_only
def test_topology_that_cannot_be_computed_ends_in_a_disagreement_and_a_retry(scene, stopped_controller):
    controller = stopped_controller.start("--disagree-after=2s", "--retry-after=3s")
    scene.nodes("reserved", 0)
    scene.queue()
    levels = {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}
    topology = kinds.Kind(kinds.WORKLOAD.api_version, "Topology", "topologies", namespaced=False)
    scene.apply(manifest(topology, scene.unique("hosts"), levels))
    scene.patch(kinds.FLAVOR, "reserved", {"spec": {"topologyName": scene.unique("hosts")}})
    placed = {
        "template": {"metadata": {"annotations": {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}}}
    }
    scene.start(scene.ray_cluster(Group("reserved", spec=placed), mode="pod"))
    scene.scale({"reserved": 1})
    gate = scene.wait_for(scene.gates, "the gate")["reserved"]
    assert (gate.allow, gate.reason) == (0, KUEUE_DISAGREES)
    scene.wait_for(lambda: changes(controller, "renewed"), "a renewal while the pod is queued")
    scene.scale({"reserved": 0})
    scene.wait_for(lambda: changes(controller, "lifted") and not scene.gates(), "the retry")
    assert changes(controller, "cleared") == 0


def test_a_malformed_annotation_gets_an_event_and_harms_no_other_cluster(scene, controller):
    scene.queue()
    bad = {names.GATES: '{"reserved": {"allow": "two"}}', names.PRIORITIES: "reserved:10"}
    scene.start(scene.ray_cluster(name="bad", annotations=bad))
    refuse(scene, scene.ray_cluster(name="good"))
    scene.wait_for(lambda: len(scene.events(notices.INVALID_VALUE, "bad")) == 2, "an Event for each")
    assert names.GATES not in annotations(scene.cluster("bad"))
    assert annotations(scene.cluster("bad"))[names.PRIORITIES] == "reserved:10"


def test_priorities_are_saved_before_kueue_erases_them(scene, controller):
    scene.apply(merged(scene.ray_cluster(), {"metadata": {"annotations": {names.PRIORITIES: None}}}))
    saved = scene.wait_for(lambda: annotations(scene.cluster()).get(names.PRIORITIES), "the copy")
    assert saved == "reserved=10,spot=1"
