"""A live Ray cluster lives through an upgrade and an uninstall of the chart."""

import shutil
import zipfile

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.kube.kinds import POD
from scalegate.manifests.enabling.objects import enable
from tests.support.install import CHART, Release
from tests.support.scene import Group

pytestmark = [pytest.mark.sandbox_only, pytest.mark.live_ray]

DRIVER = """
    import ray

    @ray.remote(num_cpus=1)
    class Worker:
        def ping(self):
            return "pong"

    ray.init(log_to_driver=False)
    actors = [Worker.remote(), Worker.remote()]
    ray.wait([actor.ping.remote() for actor in actors])
    print("one runs")
    input()
    actors.append(Worker.remote())
    print(*ray.get([actor.ping.remote() for actor in actors]))
"""


def chart_with_another_zip(directory):
    chart = shutil.copytree(CHART, directory / "chart")
    with zipfile.ZipFile(chart / "extension" / names.EXTENSION_ZIP, "a") as archive:
        archive.writestr("newer.txt", "")
    return chart


def test_ray_goes_on_autoscaling(scene, tmp_path):
    def zip_in_pod():
        return scene.run(head, ["sh", "-c", f"cksum {names.EXTENSION_PATH}"], "autoscaler")

    def undisturbed():
        (pod,) = scene.pods(role="head")
        restarts = sum(container["restartCount"] for container in pod["status"]["containerStatuses"])
        return (pod["metadata"]["name"], restarts) == (head, 0)

    with Release(scene) as release:
        one_pod = {"replicas": 1, "leaderElection": {"enabled": False}}
        release.install(one_pod | {"extension": {"namespaces": [scene.namespace]}})
        scene.queue({"reserved": 1})
        scene.start(enable(scene.ray_cluster(Group("reserved"), real=True)))
        head, driver = scene.head(), scene.driver(DRIVER)
        scene.wait_for(lambda: scene.allowances() == {"reserved": 1}, "the gate", 120)
        assert driver.stdout.readline() == "one runs\n"
        assert names.AUTOSCALER in annotations(scene.cluster()), "the chart's zip does not run"

        old_zip, old_head = zip_in_pod(), scene.cluster()["spec"]["headGroupSpec"]
        release.upgrade(chart=chart_with_another_zip(tmp_path))
        scene.wait_for(lambda: zip_in_pod() != old_zip, "the new zip in the pod")
        assert scene.cluster()["spec"]["headGroupSpec"] == old_head

        assert scene.allowances() == {"reserved": 1}
        # Helm 4.2's default way of waiting can give up at once on a Deployment that is still terminating.
        release.helm("uninstall", "--cascade=foreground", "--wait=legacy")
        assert scene.client.list(POD, release.namespace, "app.kubernetes.io/component=controller") == []
        assert (scene.gates(), scene.scale_gates()) == ({}, {})

    scene.set_quota("reserved", 3)
    assert driver.communicate("\n", timeout=180)[0] == "pong pong pong\n"
    assert scene.admitted() == {"reserved": 3}
    assert undisturbed()
