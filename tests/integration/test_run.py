"""`scalegate run` as an admin meets it: scope, dry run, rights, and the idle mark alone."""

import json
import signal
import subprocess
import sys

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.kube.kinds import RAY_CLUSTER, Kind
from scalegate.manifests.enabling.objects import enable
from scalegate.policy import notices
from scalegate.sandbox.builders import merged
from tests.support.scene import LiveScene

MARKED = {names.IDLE_SECONDS: "2", names.IDLE_EXPIRED: "true"}
RBAC = [Kind("rbac.authorization.k8s.io/v1", name, f"{name.lower()}s") for name in ("Role", "RoleBinding")]
QUICK = {"autoscalerOptions": {"idleTimeoutSeconds": 1}}


def marked(scene, name, marks=None, make="ray_cluster", mode=None):
    return getattr(scene, make)(name=name, mode=mode, annotations=MARKED | (marks or {}), cluster=QUICK)


def alive(scene):
    return {each["metadata"]["name"] for each in scene.client.list(RAY_CLUSTER, scene.namespace)}


def cli(scene, *args):
    argv = [sys.executable, "-m", "scalegate.cli", *args, "-n", scene.namespace]
    done = subprocess.run([*argv, "--kubeconfig", scene.backend.kubeconfig], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_idle_mark_alone_ends_nothing(scene, stopped_controller):
    original = scene.apply(enable(marked(scene, "reborn")))["metadata"]["uid"]
    scene.delete(RAY_CLUSTER, "reborn")
    scene.wait_for(lambda: not alive(scene), "the deletion")
    record = {names.AUTOSCALER: format_status(AutoscalerStatus(uid=original, expired_at=0, confirmed_at=99))}
    scene.apply(enable(marked(scene, "reborn", record)))
    scene.apply(marked(scene, "copied", record))
    scene.apply(enable(marked(scene, "unconfirmed")))
    scene.apply(marked(scene, "no-setting", {names.IDLE_SECONDS: None}))
    scene.apply(marked(scene, "bad-setting", {names.IDLE_SECONDS: "-5"}))
    for parent in "ray_job", "ray_service":
        child = scene.start(marked(scene, parent.replace("_", "-"), make=parent))
        scene.patch(RAY_CLUSTER, child, {"metadata": {"annotations": MARKED}})
    kept = alive(scene)

    scene.apply(
        marked(scene, "opted-in")
    )  # with another writer of the mark: it shows that time enough passed
    stopped_controller.start("--idle-grace=1s")
    scene.wait_for(lambda: scene.events(notices.IDLE_DELETED, "opted-in"), "the one that may go")
    scene.holds(lambda: alive(scene) == kept, 3)
    assert {event["regarding"]["name"] for event in scene.events(notices.IDLE_KEPT)} == kept
    assert scene.events(notices.INVALID_VALUE, "bad-setting")
    (warning,) = scene.events(notices.IDLE_EXPIRED)
    assert (warning["type"], "will be deleted in 1s" in warning["note"]) == ("Warning", True)


def test_without_the_rights_it_says_so_and_changes_nothing(scene, stopped_controller):
    stopped_controller.values = {"idleActions": {"enabled": False}}
    controller = stopped_controller.start("--idle-grace=1s")
    scene.queue()
    scene.apply(marked(scene, "delete"))
    unmarked = {names.IDLE_ACTION: "suspend", names.IDLE_EXPIRED: None}  # it starts out suspended by Kueue
    scene.start(marked(scene, "suspend", unmarked, mode="elastic"))
    scene.patch(RAY_CLUSTER, "suspend", {"metadata": {"annotations": MARKED}})
    for name in "delete", "suspend":
        (event,) = scene.wait_for(lambda name=name: scene.events(notices.IDLE_FORBIDDEN, name), "the Event")
        assert f"may not {name}" in event["note"]
        assert names.IDLE_EXPIRED in annotations(scene.cluster(name))
    assert controller.metric("scalegate_idle_actions_total", result="forbidden") == 2
    assert not scene.events(notices.IDLE_EXPIRED), "it announces an end that will not come"


def test_a_dry_run_decides_logs_and_counts_and_writes_nothing(scene, stopped_controller):
    controller = stopped_controller.start("--dry-run", "--idle-grace=1s")  # with every right to write
    scene.queue()
    scene.apply(marked(scene, "idle"))
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4}, "ray")
    scene.wait_for(lambda: controller.metric("scalegate_gated_groups") == 1, "the decision")
    scene.wait_for(lambda: controller.metric("scalegate_idle_actions_total", result="dry_run"), "the ending")
    scene.set_quota("reserved", 5)
    scene.wait_for(
        lambda: controller.metric("scalegate_gate_changes_total", change="cleared"), "the clearing"
    )

    lines = [json.loads(line) for line in controller.log.splitlines()]
    told = [line["reason"] for line in lines if line.get("dryRun")]
    assert [told.count(each) for each in (notices.GATED, notices.GATE_CLEARED, notices.IDLE_DELETED)] == [
        1,
        1,
        1,
    ]
    assert controller.metric("scalegate_api_writes_total") == 0
    assert alive(scene) == {"idle", "ray"}


def test_a_selector_limits_the_clusters_and_release_takes_the_gates_off(scene, stopped_controller):
    controller = stopped_controller.start("--selector=team=blue")
    scene.queue()
    scene.start(scene.ray_cluster(name="other"))
    scene.start(merged(scene.ray_cluster(name="blue"), {"metadata": {"labels": {"team": "blue"}}}))
    for name in "other", "blue":
        scene.scale({"reserved": 4}, name)
    scene.wait_for(lambda: scene.gates("blue") and scene.gated("other"), "the gate")
    scene.holds(lambda: not scene.gates("other"), 3)
    assert controller.stop() == 0
    assert "Traceback" not in controller.log

    assert cli(scene, "release", "--dry-run") == (
        0,
        f"RayCluster {scene.namespace}/blue released (dry run)\n",
    )
    assert scene.gates("blue")
    assert cli(scene, "release")[0] == 0
    assert (scene.gates("blue"), scene.scale_gates("blue")) == ({}, {})


def test_a_namespace_that_is_gone_is_left_out_until_it_is_back(scene, stopped_controller):
    other = LiveScene(scene.backend)
    controller = stopped_controller.start(f"--namespace={other.namespace}", "--audit-interval=1s")
    assert f"leaving out namespace {other.namespace}" in controller.log
    scene.queue()
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")

    with other:
        rights = [each for kind in RBAC for each in scene.client.list(kind, scene.namespace)]
        for each in rights:
            other.apply(each | {"metadata": {"name": each["metadata"]["name"]}})
        assert controller.process.wait(60) == 1
    assert f"namespace {other.namespace} can be read now" in controller.log.splitlines()[-1]


def test_a_second_signal_does_not_disturb_the_end(controller):
    controller.process.send_signal(signal.SIGINT)
    assert controller.stop() == 0
    assert {json.loads(line)["level"] for line in controller.log.splitlines()} == {"info"}


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["run", "--selector", "a in ("], 1, "unable to parse"),
        (["resume", "nobody"], 1, "there is no RayCluster"),
    ],
)
def test_a_mistake_gives_one_line(scene, args, code, words):
    returned, output = cli(scene, *args)
    assert (returned, output.count("\n"), words in output) == (code, 1, True), output
