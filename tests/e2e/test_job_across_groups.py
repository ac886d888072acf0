"""A RayJob that asks for more than its quota, on real Ray."""

import shlex

import pytest

from scalegate.contract import names
from scalegate.contract.fields import dig
from scalegate.kube import kinds
from tests.support.scene import Group

# It ends only once both actors live, and each takes a whole worker.
JOB = """
import ray
Worker = ray.remote(num_cpus=1)(type("Worker", (), {"group": lambda _: ray.util.get_node_ip_address()}))
workers = [Worker.remote() for _ in range(2)]
assert len(set(ray.get([each.group.remote() for each in workers]))) == 2
"""


@pytest.mark.live_ray
def test_a_job_above_its_quota_runs_to_its_end_across_two_groups(scene, controller):
    scene.queue({"reserved": 1, "spot": 8})
    groups = Group("reserved", priority=10, replicas=2, max=2), Group("spot", priority=1, max=1)
    job = {"entrypoint": shlex.join(["python", "-c", JOB])}
    child = scene.start(
        scene.ray_job(*groups, real=True, annotations={names.ON_REFUSAL: "fall-back"}, spec=job)
    )
    assert scene.ready(child) == {"reserved": 1, "spot": 1}

    def result():
        status = dig(scene.get(kinds.RAY_JOB, "job"), "status", "jobStatus")
        return status if status in ("SUCCEEDED", "FAILED") else None

    assert scene.wait_for(result, "the job's end", timeout=180) == "SUCCEEDED"
