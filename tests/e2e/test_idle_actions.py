"""Suspend, resume and delete on real Ray, and the quota that they give back."""

import subprocess
import sys
import time

import pytest

from scalegate.autoscaler.idle.marks import Marks
from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.status import AutoscalerStatus
from scalegate.kube.client import ApiError
from scalegate.kube.kinds import RAY_CLUSTER
from tests.support.idle import PATIENCE, THRESHOLD, Ray
from tests.support.scene import Group


@pytest.mark.live_ray
@pytest.mark.parametrize("mode", [pytest.param("elastic", marks=pytest.mark.long), "pod"])
def test_idle_workers_are_suspended_resumed_and_deleted(scene, stopped_controller, mode):
    scene.queue()
    ray = Ray(scene, Group("reserved", min=1, replicas=1), mode=mode, action="suspend")
    ray.expires()
    assert set(scene.reservation()) == {"system", "reserved"}
    stopped_controller.start("--idle-grace=2s")
    ray.is_ended("IdleSuspended")
    scene.wait_for(lambda: scene.cluster()["spec"].get("suspend"), "the suspension")
    assert {event["type"] for event in scene.events("IdleExpired")} == {"Warning"}
    scene.wait_for(lambda: not scene.pods(role="head") and not scene.pods(), "the pods to go")
    assert names.IDLE_EXPIRED not in annotations(scene.cluster())

    ray.annotate({names.IDLE_SECONDS: "3600", names.IDLE_ACTION: "delete"})
    resumed_at = time.time()
    where = f"--kubeconfig={scene.backend.kubeconfig}", f"--namespace={scene.namespace}"
    subprocess.run([sys.executable, "-m", "scalegate.cli", "resume", "ray", *where], check=True)
    ray.drive("assert ray.get(ray.remote(lambda: 6 * 7).remote()) == 42")
    assert scene.wait_for(lambda: ray.status().idle_since, "a fresh timer", PATIENCE) > resumed_at
    assert scene.reservation()

    ray.annotate({names.IDLE_SECONDS: str(THRESHOLD)})
    ray.is_ended("IdleDeleted")
    scene.wait_for(lambda: not scene.cluster(), "the RayCluster to go")


def test_the_api_server_refuses_marks_on_a_new_cluster_of_the_same_name(scene):
    manifest = scene.ray_cluster(mode=None, spec={"suspend": True})
    uid = scene.apply(manifest)["metadata"]["uid"]
    marks = Marks(uid, lambda body: scene.patch(RAY_CLUSTER, "ray", body))
    marks.write(AutoscalerStatus(uid=uid), now=0, pace=0)
    assert names.AUTOSCALER in annotations(scene.cluster())

    scene.delete(RAY_CLUSTER, "ray")
    scene.wait_for(lambda: not scene.cluster(), "the first cluster to go")
    scene.apply(manifest)
    with pytest.raises(ApiError, match=r"(?i)uid"):
        marks.write(AutoscalerStatus(uid=uid, expired_at=1, confirmed_at=1), now=1, pace=0)
    assert not {names.AUTOSCALER, names.IDLE_EXPIRED} & set(annotations(scene.cluster()))
