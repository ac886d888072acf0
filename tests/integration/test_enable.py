"""`enable` and `disable` against real kubectl, the API server and KubeRay."""

import base64
import json
import subprocess
import sys

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations, runs_extension
from scalegate.kube.kinds import CONFIG_MAP, RAY_CLUSTER
from scalegate.manifests.shipping import bundle
from scalegate.manifests.shipping.command import SCRIPT, START_VARIABLE
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.sandbox.programs import tool
from tests.support.install import run
from tests.support.manifests import SAMPLE, SCALARS, disabled, enabled, objects_in

MAIN = [sys.executable, "-m", "scalegate.cli"]


def as_kubectl_reads(text):
    output = run(tool("kubectl"), "patch", "--local", "--type=merge", "-p={}", "-o=json", "-f=-", stdin=text)
    return objects_in(output)


def test_kubectl_reads_scalars_as_we_do_before_and_after_enable():
    lines = "".join(f"- {text}\n" for text in SCALARS)
    text = f"{SAMPLE.read_text()}scalars:\n{lines}"
    *_, cluster = as_kubectl_reads(text)
    assert cluster == objects_in(text)[-1]
    assert json.dumps(cluster["scalars"], sort_keys=True) == json.dumps([*SCALARS.values()], sort_keys=True)
    from_json = enabled(json.dumps(cluster | {"texts": list(SCALARS)}))
    for output in (enabled(text), from_json):
        assert as_kubectl_reads(output) == objects_in(output)


def test_the_output_is_utf8_in_any_locale():
    env = {"LC_ALL": "C", "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*MAIN, "enable", "-f", SAMPLE], env=env, capture_output=True, check=True)
    assert done.stdout.decode() == enabled(SAMPLE.read_text("utf-8"))


@pytest.fixture
def kubectl(scene):
    flags = [f"--kubeconfig={scene.backend.kubeconfig}", f"--namespace={scene.namespace}"]
    return lambda *args, stdin=None: run(tool("kubectl"), *flags, *args, stdin=stdin)


def test_client_side_apply_and_kuberay_take_all_three_kinds(scene, kubectl):
    scene.queue()
    # Under Kueue a RayService's cluster can stay suspended: KubeRay copies `suspend` only at its creation.
    objects = scene.ray_cluster(), scene.ray_job(), scene.ray_service(mode=None)
    kubectl("apply", "-f=-", stdin=enabled("---\n".join(map(dump_yaml, objects))))

    stored = scene.get(CONFIG_MAP, names.EXTENSION_CONFIG_MAP)["binaryData"][names.EXTENSION_ZIP]
    assert base64.b64decode(stored) == bundle.build_zip()
    scene.wait_for(lambda: len(scene.pods(role="head")) == 3, "three head pods")
    for cluster in scene.client.list(RAY_CLUSTER, scene.namespace):
        assert annotations(cluster)[names.PRIORITIES] == "reserved=10,spot=1"
    for head in scene.pods(role="head"):
        (container,) = [each for each in head["spec"]["containers"] if each["name"] == "autoscaler"]
        assert (container["command"], container["args"]) == (["/bin/bash", "-c", "--"], [SCRIPT])
        (start,) = [each["value"] for each in container["env"] if each["name"] == START_VARIABLE]
        assert start.startswith("ray kuberay-autoscaler --")
        assert names.EXTENSION_MOUNT in [each["mountPath"] for each in container["volumeMounts"]]


def test_a_running_cluster_is_switched_on_and_off_and_keeps_its_pods(scene, kubectl):
    def pods():
        return {pod["metadata"]["uid"] for pod in scene.pods()}

    def switch(how, **flags):
        """From the live object, as the docs say. A status update in between is a conflict."""
        scene.wait_for(lambda: applies(how(kubectl("get", "raycluster", "-o=yaml"), **flags)), "an apply")

    def applies(text):
        try:
            return kubectl("apply", "-f=-", stdin=text)
        except AssertionError as error:
            if "Conflict" not in str(error):
                raise

    scene.queue()
    kubectl("apply", "-f=-", stdin=dump_yaml(scene.ray_cluster()))
    scene.head()
    scene.scale({"reserved": 1})
    scene.wait_for(lambda: scene.ready().get("reserved") == 1, "a worker")
    before = pods()

    switch(enabled, idle_seconds=1800)
    assert runs_extension(scene.cluster())
    assert annotations(scene.cluster())[names.PRIORITIES] == "reserved=10,spot=1"
    scene.holds(lambda: pods() == before and not scene.cluster()["spec"].get("suspend"), 2)
    live = kubectl("get", "configmap,raycluster", "-o=yaml")
    assert enabled(live) == live

    switch(disabled)
    assert not runs_extension(scene.cluster())
    assert "volumes" not in scene.cluster()["spec"]["headGroupSpec"]["template"]["spec"]
    assert names.IDLE_SECONDS not in annotations(scene.cluster())
    assert pods() == before


def test_jobs_with_a_generated_name_are_created_twice_and_start_their_minimum(scene, kubectl):
    scene.queue()
    job = scene.ray_job()
    job["metadata"]["generateName"] = f"{job['metadata'].pop('name')}-"
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0] |= {"replicas": 0, "minReplicas": 1}
    text = dump_yaml(job)
    kubectl("apply", "-f=-", "-l", "app.kubernetes.io/name=scalegate", stdin=enabled(text))
    assert scene.get(CONFIG_MAP, names.EXTENSION_CONFIG_MAP)
    for _ in range(2):
        kubectl("create", "-f=-", stdin=enabled(text, config_map=False))

    def admitted_workers():
        return [pod for pod in scene.pods(role="worker") if not pod["spec"].get("schedulingGates")]

    scene.wait_for(lambda: len(admitted_workers()) == 2, "a worker for each job")
