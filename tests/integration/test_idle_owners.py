"""Defaults, keeping, waking and looking back, on the real API server and Kueue. No Ray runs here."""

import json
import subprocess
import sys
import time

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.settings import priorities_of, setting
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.kube.history import KEPT, add_to_history, read_history
from scalegate.kube.kinds import CLUSTER_QUEUE, CONFIG_MAP, NAMESPACE, RAY_CLUSTER, WORKLOAD
from scalegate.model.endings import Ended
from tests.support.install import kubectl
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

QUICK = {"autoscalerOptions": {"idleTimeoutSeconds": 1}}
MARKED = {names.IDLE_SECONDS: "2", names.IDLE_EXPIRED: "true", names.IDLE_ACTION: "suspend"}
WITH_DEFAULTS = {"namespaceDefaults": {"enabled": True}}
OWNER = "--as=owner"


def scalegate(scene, *args):
    """The exit code, and all that it printed on one line."""
    where = f"--kubeconfig={scene.backend.kubeconfig}", f"--namespace={scene.namespace}"
    command = [sys.executable, "-m", "scalegate.cli", *args, *where]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def add_owner(scene):
    """A user with rights on RayClusters alone."""
    admin, place = scene.backend.kubeconfig, f"--namespace={scene.namespace}"
    kubectl(admin, place, "create", "role", "owner", "--verb=get,list,patch", "--resource=rayclusters")
    kubectl(admin, place, "create", "rolebinding", "owner", "--role=owner", "--user=owner")


def annotate(scene, marks, name="ray"):
    scene.patch(RAY_CLUSTER, name, {"metadata": {"annotations": marks}})


def set_defaults(scene, defaults):
    scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": {"annotations": defaults}})


def is_down(scene, name="ray"):
    return scene.cluster(name)["spec"].get("suspend") and not scene.pods(name, role="head")


def test_with_idle_actions_off_nothing_is_suspended(scene, stopped_controller):
    stopped_controller.values = {"idleActions": {"enabled": False}}
    scene.queue()
    for name, mode in ("pod", "pod"), ("plain", None):
        scene.apply(scene.ray_cluster(name=name, mode=mode, cluster=QUICK, annotations=MARKED))
    stopped_controller.start("--idle-grace=0s")
    scene.wait_for(lambda: len(scene.events("IdleActionForbidden")) == 2, "both refusals")
    assert not any(scene.cluster(name)["spec"].get("suspend") for name in ("pod", "plain"))

    # With the flags of the first release, the right to patch is enough, as it was then.
    stopped_controller.restart("--idle-grace=0s", "--idle-actions")
    scene.wait_for(lambda: is_down(scene, "pod") and is_down(scene, "plain"), "both suspensions")
    stopped_controller.kill()
    add_owner(scene)
    assert scalegate(scene, "resume", "pod", OWNER) == (0, f"RayCluster {scene.namespace}/pod resumed")
    scene.head("pod")
    assert names.SUSPENDED not in annotations(scene.cluster("pod"))


def test_an_owner_wakes_what_the_controller_suspended_and_nothing_else(scene, stopped_controller):
    add_owner(scene)
    scene.queue()
    scene.start(scene.ray_cluster(Group("reserved", min=1, replicas=1), cluster=QUICK))
    stopped_controller.start("--idle-grace=0s")
    annotate(scene, MARKED)
    scene.wait_for(lambda: is_down(scene), "the suspension")
    record = annotations(scene.cluster())[names.SUSPENDED]
    assert json.loads(record)["workers"] == {"reserved": 1}
    assert json.loads(record)["quota"][scene.unique("reserved")]["cpu"] == "1"

    assert scalegate(scene, "resume", "ray", OWNER) == (0, f"RayCluster {scene.namespace}/ray resumed")
    scene.head()
    scene.wait_for(lambda: scene.events("Resumed"), "the Event")
    assert not {names.SUSPENDED, names.RESUME} & annotations(scene.cluster()).keys()

    # An administrator stops it, and the owner puts the old record back.
    (workload,) = scene.workloads()
    stop = "patch", "workload", workload["metadata"]["name"], "--type=merge", "-n", scene.namespace
    kubectl(scene.backend.kubeconfig, *stop, '--patch={"spec":{"active":false}}')
    scene.wait_for(lambda: is_down(scene), "the administrator's suspension")
    annotate(scene, {names.SUSPENDED: record})
    code, text = scalegate(scene, "resume", "ray", OWNER)
    assert (code, "deactivated by kubectl-patch, not by scalegate" in text) == (1, True), text
    assert scene.get(WORKLOAD, workload["metadata"]["name"])["spec"]["active"] is False
    assert scalegate(scene, "resume", "ray")[0] == 0
    scene.head()


def test_a_cluster_that_ray_suspended_is_resumed(scene):
    if "idleSuspend" not in scene.apply(scene.ray_cluster(mode=None, spec={"idleSuspend": True}))["spec"]:
        assert scalegate(scene, "resume", "ray")[1].endswith("is not suspended")  # KubeRay before 1.8
        return
    assert scalegate(scene, "resume", "ray") == (0, f"RayCluster {scene.namespace}/ray resumed")
    scene.head()


def test_defaults_reach_a_running_cluster_and_edits_are_undone(scene, start_replica):
    def ranks():
        return priorities_of(scene.cluster(), pytest.fail)

    def threshold():
        return (found := setting(scene.cluster(), names.IDLE_SECONDS)) and found.value

    scene.queue()
    scene.start(scene.ray_cluster(Group("spot"), Group("reserved"), annotations={names.PRIORITIES: None}))
    set_defaults(scene, {names.IDLE_SECONDS: "7200"})
    assert "(defaults-not-applied)" in scalegate(scene, "doctor")[1]
    _, controller = start_replica(WITH_DEFAULTS)
    scene.wait_for(lambda: (ranks(), threshold()) == ({}, "7200"), "the first default")

    set_defaults(scene, {names.IDLE_SECONDS: "3600", names.RANK_BY: "flavor-order"})
    scene.wait_for(lambda: (ranks(), threshold()) == ({"reserved": 2, "spot": 1}, "3600"), "the defaults")
    flavors = "/spec/resourceGroups/0/flavors"
    scene.patch(CLUSTER_QUEUE, "main", [{"op": "move", "from": f"{flavors}/2", "path": f"{flavors}/1"}])
    scene.wait_for(lambda: ranks() == {"spot": 2, "reserved": 1}, "the new order")

    set_defaults(scene, {names.ENFORCE: "true", names.CAUSES: "x" * 200_000})
    (event,) = scene.wait_for(lambda: scene.events("InvalidValue"), "the answer")
    assert f"{names.CAUSES} on the Namespace: is longer than 512 characters" in event["note"]
    true_copy = annotations(scene.cluster())[names.DEFAULTS]
    for edit in true_copy.replace("3600", "61"), None:
        annotate(scene, {names.DEFAULTS: edit, names.IGNORE: "true", names.IDLE_SECONDS: "99999"})
        scene.wait_for(lambda: annotations(scene.cluster()).get(names.DEFAULTS) == true_copy, "the true copy")
    assert threshold() == "3600"

    # The proxy sees a write before it is stored. The controller's metric counts it only after the answer.
    since = time.monotonic()
    scene.holds(
        lambda: all(each.method != "PATCH" for each in controller.proxy.writes(since=since)), 1, "rest"
    )
    controller.kill()
    assert scalegate(scene, "release")[0] == 0
    assert names.DEFAULTS not in annotations(scene.cluster())


def test_a_kept_cluster_outlives_an_old_extensions_mark_and_its_end_is_remembered(scene, stopped_controller):
    stopped_controller.values = WITH_DEFAULTS
    add_owner(scene)
    scene.queue()
    set_defaults(scene, {names.IDLE_SECONDS: "4", names.MAX_KEEP: "3600"})
    scene.start(scene.ray_cluster(Group("reserved", min=2, replicas=2), cluster=QUICK))
    controller = stopped_controller.start("--idle-grace=1s")
    scene.wait_for(lambda: names.DEFAULTS in annotations(scene.cluster()), "the defaults")
    code, text = scalegate(scene, "keep", "ray", "--for=2h", OWNER)
    assert (code, "may be kept for at most 1h" in text) == (1, True), text
    assert "is kept until" in scalegate(scene, "keep", "ray", "--for=30m", OWNER)[1]

    uid, since = scene.cluster()["metadata"]["uid"], time.time() - 100

    def confirmed():
        """As the first release does in every loop, whatever `keep-until` says."""
        status = AutoscalerStatus(
            "0.1.0", uid=uid, idle_since=since, expired_at=since + 4, confirmed_at=time.time()
        )
        annotate(scene, {names.AUTOSCALER: format_status(status), names.IDLE_EXPIRED: "true"})
        return True

    scene.holds(confirmed, 4, "the cluster's life")
    assert f"{names.KEEP_UNTIL} keeps it" in scene.events("IdleMarkIgnored")[0]["note"]
    assert scalegate(scene, "keep", "ray", "--cancel", OWNER)[0] == 0
    confirmed()
    scene.wait_for(lambda: scene.events("IdleSoon"), "the warning")
    expiring = {"cluster_namespace": scene.namespace, "action": "delete"}
    assert controller.metric("scalegate_idle_clusters_expiring", **expiring) == 1
    scene.wait_for(lambda: read_history(scene.client, scene.namespace), "the record of the deletion")
    assert not scene.cluster()
    assert controller.metric("scalegate_idle_clusters_expiring") == 0

    # On Monday the Events are gone. A user who may read only those is told for as long as they last.
    details = "Namespace's threshold was 4s. It had a head and 2 replicas of reserved, with quota for 2 cpu"
    admin, place = scene.backend.kubeconfig, f"--namespace={scene.namespace}"
    kubectl(admin, place, "create", "role", "events", "--verb=list", "--resource=events")
    kubectl(admin, place, "create", "rolebinding", "events", "--role=events", "--user=owner")
    scene.wait_for(lambda: scene.events("IdleDeleted"), "the Event")
    assert details in scalegate(scene, "why", "ray", OWNER)[1]
    kubectl(admin, place, "delete", "events", "--all", "--wait=false")
    code, text = scalegate(scene, "why", "ray")
    assert (code, "ray was deleted for being idle at" in text, details in text) == (0, True, True), text
    assert scalegate(scene, "why", "rya")[1].endswith("Last deleted for being idle: ray")


def test_the_history_keeps_the_newest_and_leaves_other_keys_alone(scene):
    def ended(moment):
        return Ended(uid="u", action="delete", time=moment, threshold=60)

    data = {f"ray-{n}": ended(1e9 + n).as_text() for n in range(KEPT)} | {"note": "mine"}
    scene.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scalegate-ended"}, "data": data}
    )
    add_to_history(scene.client, scene.namespace, "ray.new", ended(2e9))
    stored = scene.get(CONFIG_MAP, "scalegate-ended")["data"]
    assert stored.keys() == data.keys() - {"ray-0"} | {"ray.new"}
