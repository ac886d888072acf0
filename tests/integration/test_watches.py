"""What the controller watches, what that costs at rest, and how it does without a right."""

import json
from collections import Counter

import pytest

from scalegate.contract.gates import KUEUE_REASONS, REASONS
from scalegate.kube.kinds import CORE_EVENT
from scalegate.sandbox.reader import is_true
from tests.support.controller import VALUES
from tests.support.install import RIGHTS, kubectl, render

pytestmark = pytest.mark.sandbox_only

OPTIONAL = ["events", "nodes", "resourcequotas"]


def watches(replica):
    return [each for each in list(replica.proxy.exchanges) if "watch" in each.query]


def plural(exchange):
    return exchange.path.rpartition("/")[2]


def complaints(replica):
    return [line["message"] for line in map(json.loads, replica.log.splitlines()) if line["level"] != "info"]


def test_a_missing_right_turns_one_cause_off_with_one_warning_until_it_is_granted(scene, start_replica):
    installed, replica = start_replica(
        {"causes": KUEUE_REASONS}, f"--causes={','.join(REASONS)}", "--audit-interval=1s"
    )

    def forbidden():
        return [each for each in OPTIONAL if replica.metric("scalegate_watch_forbidden", resource=each)]

    def refusals(name):
        return sum(plural(each) == name and each.status == 403 for each in list(replica.proxy.exchanges))

    def grant(causes, verbs=("list", "watch")):
        values = VALUES | {"scope": {"namespaces": [scene.namespace]}, "causes": causes}
        objects = render(values, name=installed.name, namespace=installed.namespace)
        for rule in (rule for obj in objects for rule in obj.get("rules", ())):
            if rule["resources"] == ["resourcequotas"]:
                rule["verbs"] = verbs
        roles = [each for each in objects if each["kind"] in RIGHTS]
        kubectl(scene.backend.kubeconfig, "apply", "--server-side", "-f", "-", objects=roles)

    scene.queue()
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "a gate for Kueue's quota")
    scene.set_quota("reserved", 5)
    scene.wait_for(lambda: not scene.gates() and refusals("nodes") >= 3, "the clearing, and further tries")
    scene.resource_quota({"pods": 5})
    scene.scale({"spot": 1})
    scene.wait_for(lambda: is_true(scene.cluster(), "ReplicaFailure"), "a refusal that we cannot look into")
    scene.holds(lambda: not scene.gates(), 1.5)
    assert forbidden() == OPTIONAL
    said = sorted(complaint for complaint in complaints(replica) if "may not" in complaint)
    assert [each.split(",")[0] for each in said] == [f"may not list and watch {each}" for each in OPTIONAL]
    assert "so NoCapacity gates no group" in said[1]
    assert "will retry" not in replica.log

    grant(REASONS, verbs=["list"])
    scene.wait_for(lambda: forbidden() == ["resourcequotas"], "the rights to be noticed")
    scene.wait_for(lambda: any(plural(each) == "resourcequotas" for each in watches(replica)), "a watch")
    assert forbidden() == ["resourcequotas"], "the right to list alone would leave the view stale"
    grant(REASONS)
    scene.wait_for(lambda: not forbidden(), "the last right to be noticed")
    scene.wait_for(lambda: scene.allowances().get("spot") == 0, "the cause to gate")

    grant(["NoCapacity"])  # an open watch outlives its right
    scene.wait_for(lambda: forbidden() == ["resourcequotas"], "the loss to be noticed")
    assert replica.is_ready()


def test_a_cause_that_is_left_out_has_no_watch(scene, start_replica):
    _, replica = start_replica({"causes": KUEUE_REASONS})
    assert not {plural(each) for each in replica.proxy.exchanges} & set(OPTIONAL)
    assert complaints(replica) == []


def test_only_a_node_autoscalers_events_arrive_and_watches_at_rest_stay_open(scene, start_replica):
    _, replica = start_replica({})
    sent = {
        "coming": ("cluster-autoscaler", "TriggeredScaleUp", "Pod"),
        "stock-out": ("cluster-autoscaler", "FailedScaleUp", "Pod"),
        "karpenter": ("karpenter", "FailedScheduling", "Pod"),
        "scheduler": ("default-scheduler", "FailedScheduling", "Pod"),
        "kubelet": ("kubelet", "Pulling", "Pod"),
        "scale-down": ("cluster-autoscaler", "ScaleDown", "Pod"),
        "status": ("cluster-autoscaler", "ScaledUpGroup", "ConfigMap"),
    }
    for name, (source, reason, kind) in sent.items():
        about = {"kind": kind, "namespace": scene.namespace, "name": "some"}
        event = {"metadata": {"name": name, "namespace": scene.namespace}, "involvedObject": about}
        scene.client.create(CORE_EVENT, event | {"source": {"component": source}, "reason": reason})

    def opened():
        return Counter((plural(each), each.query.get("fieldSelector")) for each in watches(replica))

    scene.wait_for(lambda: opened()["runtimeclasses", None] == 2, "the one short watch to be opened again")
    assert [name for (name, _), count in opened().items() if count > 1] == ["runtimeclasses"]
    selected = [
        event["metadata"]["name"]
        for name, fields in opened()
        if name == "events"
        for page in scene.client.pages(CORE_EVENT, scene.namespace, {"fieldSelector": fields})
        for event in page["items"]
    ]
    assert sorted(selected) == ["coming", "karpenter", "stock-out"]
    assert complaints(replica) == []
