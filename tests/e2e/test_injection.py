"""Manifests that know nothing of scalegate, in a labelled namespace, on real Ray."""

import signal

import pytest

from scalegate.contract import names
from scalegate.contract.injection import INJECTED_CONFIG_MAP
from scalegate.demo.driver import Driver
from scalegate.kube.kinds import CONFIG_MAP
from scalegate.manifests.shipping.command import START_VARIABLE
from scalegate.sandbox.builders import merged
from tests.support.scene import Group
from tests.support.webhook import External, label_namespace

pytestmark = [pytest.mark.live_ray, pytest.mark.sandbox_only]

PATIENCE = 120
UNSAVED = {names.PRIORITIES: None}  # the scene's manifests would carry the annotation
OFTEN = {"idleTimeoutSeconds": 1, "env": [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Without their priorities the small group would be asked first, and nothing would be refused.
GROUPS = Group("spot", priority=1), Group("reserved", priority=10, size=2)


def falls_back(scene, driver):
    driver.add_actors(1)
    scene.wait_for(lambda: driver.answers() == {"spot": 1}, "the actor in the second group", PATIENCE)
    assert (scene.allowances(), scene.gated()) == ({"reserved": 0}, {})


def test_a_restricted_cluster_with_a_token_and_a_script_falls_back_and_is_ended_by_the_namespace(
    scene, tmp_path
):
    own = {"args": [f"echo my own line; ulimit -n 4096; ${START_VARIABLE}"], "securityContext": RESTRICTED}
    spec = {"autoscalerOptions": OFTEN | own, "authOptions": {"mode": "token"}}
    manifest = scene.ray_cluster(*GROUPS, real=True, annotations=UNSAVED, cluster=spec)
    for group in manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]:
        group["template"]["spec"]["containers"][0]["securityContext"] = RESTRICTED

    scene.queue({"reserved": 0, "spot": 8})
    with External(tmp_path, scene, flags=["--idle-grace=2s"]):
        label_namespace(scene, **{"pod-security.kubernetes.io/enforce": "restricted"})
        scene.start(manifest, PATIENCE)
        with Driver(scene.backend, scene.namespace, scene.head()) as driver:
            assert driver.evaluate("os.environ['RAY_AUTH_MODE']") == "token"
            falls_back(scene, driver)
            assert scene.autoscaler_log().startswith("my own line")
            label_namespace(scene, {names.IDLE_SECONDS: "3"})
            driver.evaluate("ray.shutdown()")
        scene.wait_for(lambda: not scene.cluster(), "the Namespace's default to end the cluster", PATIENCE)
        assert scene.wait_for(lambda: scene.events("IdleDeleted"), "the Event")


def test_a_jobs_cluster_falls_back_and_outlives_the_webhooks_removal(scene, tmp_path):
    scene.queue({"reserved": 0, "spot": 8})
    with External(tmp_path, scene) as webhook:
        scene.start(
            scene.ray_job(*GROUPS, real=True, annotations=UNSAVED, cluster={"autoscalerOptions": OFTEN}),
            PATIENCE,
        )
        head = scene.head()
        with Driver(scene.backend, scene.namespace, head) as driver:
            falls_back(scene, driver)

            assert webhook.stop() == 0
            scene.wait_for(lambda: not scene.get(CONFIG_MAP, INJECTED_CONFIG_MAP), "the zip to go")
            is_gone = ["sh", "-c", f"test -e {names.EXTENSION_PATH} || echo gone"]
            scene.wait_for(lambda: scene.run(head, is_gone, "autoscaler"), "the volume to be emptied")
            scene.backend.signal(scene.namespace, head, signal.SIGKILL, "autoscaler")
            scene.wait_for(lambda: "starting Ray's stock autoscaler" in scene.autoscaler_log(), "the restart")
            seen = len(scene.autoscaler_log())
            scene.wait_for(
                lambda: "Listing pods" in scene.autoscaler_log()[seen:], "Ray's own loop", PATIENCE
            )
            assert (driver.answers(), scene.head()) == ({"spot": 1}, head)


def test_a_services_cluster_falls_back_and_does_not_roll(scene, tmp_path):
    scene.queue({"reserved": 0, "spot": 8})
    manifest = scene.ray_service(*GROUPS, mode="pod", real=True, annotations=UNSAVED)
    with External(tmp_path, scene):
        cluster = scene.start(
            merged(manifest, {"spec": {"rayClusterConfig": {"autoscalerOptions": OFTEN}}}), PATIENCE
        )
        with Driver(scene.backend, scene.namespace, scene.head()) as driver:
            falls_back(scene, driver)
        assert scene.cluster()["metadata"]["name"] == cluster
