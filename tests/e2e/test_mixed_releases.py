"""The halves are upgraded separately, so each runs with the other half of release 0.1.0, from git's history.

Ray's head and its autoscaler are live. The workers get their nodes and never start.
"""

import base64
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate import __version__
from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import NO_CAPACITY
from scalegate.contract.status import ACTIVE, parse_status
from scalegate.demo.driver import Driver
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from scalegate.sandbox.controller import fetch, free_addresses
from scalegate.sandbox.names import PENDING
from tests.support.scene import Group

pytestmark = [pytest.mark.live_ray, pytest.mark.sandbox_only]

RELEASE, COMMIT = "0.1.0", "fc91411"
ZIP = f"config/chart/extension/{names.EXTENSION_ZIP}"
GROUPS = Group("reserved", priority=10, pods=PENDING), Group("spot", priority=1, pods=PENDING)
QUICK = {"idleTimeoutSeconds": 1, "env": [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]}
TIMERS = "--retry-after=30m", "--idle-grace=2s"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    argv = ["git", "archive", COMMIT, "controller", ZIP]
    archive = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        said = archive.stderr.decode().strip()
        pytest.fail(
            f"this test needs commit {COMMIT} ({said}); use a git clone, and run git fetch --unshallow"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def released_controller(scene, released):
    """The address of its metrics. Its log is in the test's captured output."""
    health, metrics = free_addresses(2)
    flags = [f"--kubeconfig={scene.backend.kubeconfig}", f"--namespace={scene.namespace}", *TIMERS]
    flags += [f"--health-probe-bind-address={health}", f"--metrics-bind-address={metrics}"]
    env = os.environ | {"PYTHONPATH": str(released / "controller")}
    with subprocess.Popen([sys.executable, "-Pm", "scalegate.cli", "run", *flags], env=env) as process:
        try:
            yield metrics
        finally:
            process.kill()


@contextlib.contextmanager
def cluster_with(scene, extension, version):
    """Yields a driver. Afterwards the cluster is left idle, and must be deleted."""
    scene.apply(
        bundle.config_map() | {"binaryData": {names.EXTENSION_ZIP: base64.b64encode(extension).decode()}}
    )
    name = scene.start(enable(scene.ray_cluster(*GROUPS, real=True, cluster={"autoscalerOptions": QUICK})))
    with Driver(scene.backend, scene.namespace, scene.head()) as driver:
        status = parse_status(
            scene.wait_for(lambda: annotations(scene.cluster()).get(names.AUTOSCALER), "a record")
        )
        assert (status.version, status.fallback) == (version, ACTIVE)
        yield driver
        driver.evaluate("ray.shutdown()")
    scene.patch(RAY_CLUSTER, name, {"metadata": {"annotations": {names.IDLE_SECONDS: "2"}}})

    def ended():
        # Ray gives up on a worker that never starts only after an hour, so the test removes them. It may have
        # to do so again: Ray asks for new ones until it has noticed that the driver's actors are gone.
        if any(scene.replicas().values()):
            scene.scale({"reserved": 0, "spot": 0})
        return not scene.cluster()

    scene.wait_for(ended, "the idle cluster's end")


def add(scene, driver, actors, **workers):
    driver.add_actors(actors)
    scene.wait_for(lambda: scene.admitted() == scene.replicas() == workers, f"{workers} admitted workers")


def test_the_released_extension_under_this_controller(scene, stopped_controller, released):
    stopped_controller.start(*TIMERS, "--unschedulable-after=2s", wait=False)
    scene.nodes("reserved", 2)
    scene.queue({"reserved": 3, "spot": 8})
    with cluster_with(scene, (released / ZIP).read_bytes(), RELEASE) as driver:
        add(scene, driver, 4, reserved=3, spot=1)
        scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the stock-out's lower allowance")
        scene.set_quota("reserved", 8)
        scene.wait_for(lambda: scene.gates()["reserved"].reasons == (NO_CAPACITY,), "the stock-out alone")
        assert scene.scale_gates() == {}

        # It withdraws no admitted pod, but the new reason caps the group all the same.
        add(scene, driver, 1, reserved=3, spot=2)
        scene.nodes("reserved", 4)
        scene.wait_for(lambda: not scene.gates(), "the gate to clear")
        add(scene, driver, 1, reserved=4, spot=2)


def test_this_extension_under_the_released_controller(scene, released_controller):
    scene.queue({"reserved": 2, "spot": 8})
    with cluster_with(scene, bundle.build_zip(), __version__) as driver:
        metrics = scene.wait_for(lambda: fetch(released_controller, "/metrics"), "the controller's metrics")
        assert f'version="{RELEASE}"' in metrics
        add(scene, driver, 4, reserved=2, spot=2)
        scene.set_quota("reserved", 3)
        scene.wait_for(lambda: not scene.gates(), "the gate to clear")
        add(scene, driver, 1, reserved=3, spot=2)
