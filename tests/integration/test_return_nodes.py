"""What a return asks of real Ray nodes, and what the manual says of a drain.

Ray runs in namespaces of its own, without an uplink. This file is also the program that runs in there.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from scalegate.autoscaler.seams.drains import RayNodes

pytestmark = pytest.mark.live_ray

ADDRESS = "127.0.0.1:6379"
START = [str(Path(sys.executable).with_name("ray")), "start", "--node-ip-address=127.0.0.1"]
SMALL = "--object-store-memory=80000000"


def until(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def observe():
    import ray
    from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_IDLE_TERMINATION
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def error_of(reference):
        with pytest.raises(ray.exceptions.RayError) as caught:
            ray.get(reference, timeout=60)
        return type(caught.value).__name__

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run([*START, SMALL, "--head", "--num-cpus=0", "--include-dashboard=false"], check=True)
    ray.init(ADDRESS, log_to_driver=False)
    command = subprocess.Popen([*START, SMALL, f"--address={ADDRESS}", "--num-cpus=2", "--block"])
    (worker,) = until(lambda: [node["NodeID"] for node in ray.nodes() if "CPU" in node["Resources"]])
    head, nodes, seen = ray.get_runtime_context().get_node_id(), RayNodes(ADDRESS, timeout=30), {}
    on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.01}}
    task = ray.remote(max_retries=0)(lambda work: work())
    actor = ray.remote(type("Cache", (), {"ping": lambda self: 1}))

    result = task.remote(lambda: b"x" * 500_000)
    ray.get(result)
    seen["result"] = nodes.processes(worker), nodes.actors().get(worker)
    seen["driver"] = nodes.processes(head)

    owned = ray.get(task.remote(lambda: actor.options(**on_head).remote()))
    ray.get(owned.ping.remote())
    seen["owned actor"] = nodes.actors().get(worker)
    here = actor.options(num_cpus=1).remote()
    ray.get(here.ping.remote())
    ray.kill(owned)
    seen["actor"] = until(lambda: (reason := nodes.actors()[worker]).startswith("actor") and reason)

    gang = ray.util.placement_group([{"CPU": 1}])
    seen["bundle"] = until(lambda: "bundle" in (reason := nodes.actors()[worker]) and reason)
    ray.util.remove_placement_group(gang)

    (inner,) = ray.get(task.remote(lambda: [task.options(**on_head).remote(lambda: time.sleep(600))]))
    seen["owned object"] = nodes.processes(worker)

    nodes.drain(worker)
    until(lambda: any(node.status == "DRAINING" for node in nodes.load().nodes))
    pinned = NodeAffinitySchedulingStrategy(worker, soft=False)
    seen["pinned task"] = error_of(task.options(scheduling_strategy=pinned).remote(int))
    seen["while draining"] = ray.get(here.ping.remote()), len(ray.get(result))
    ray.kill(here)
    del result
    until(lambda: len(nodes.load().nodes) == 1)
    seen["after its owner"] = error_of(inner)
    seen["the pod's command"] = command.poll()

    subprocess.Popen([*START, SMALL, f"--address={ADDRESS}", "--num-cpus=1", "--block"])
    (idle,) = until(lambda: [node.id for node in nodes.load().nodes if not node.is_head])
    gcs = ray._private.worker.global_worker.gcs_client
    until(lambda: gcs.drain_node(idle, DRAIN_NODE_REASON_IDLE_TERMINATION, "idle", 0)[0])
    until(lambda: len(nodes.load().nodes) == 1)
    seen["drained"] = [nodes.was_drained(each) for each in (worker, idle, head)]
    return seen


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(observe()))


def test_what_holds_a_node_is_seen_and_a_drain_ends_only_what_the_manual_says(tmp_path):
    isolate = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, since Ray's sockets go below it
        env = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
        env |= {"RAY_AUTH_TOKEN": os.urandom(16).hex(), "RAY_enable_autoscaler_v2": "1"}
        subprocess.run(
            [*isolate, sys.executable, __file__, tmp_path / "seen"], env=os.environ | env, check=True
        )
    seen = json.loads((tmp_path / "seen").read_text())

    assert seen["result"] == ["", None]
    assert seen["driver"].startswith("a driver runs on it")
    assert seen["owned actor"] == "a process on it owns actor Cache, which would end with it"
    assert seen["actor"] == "actor Cache runs on it"
    assert seen["bundle"] == "it holds a bundle of a placement group"
    assert "owns objects" in seen["owned object"]
    assert seen["pinned task"] == "TaskUnschedulableError"
    assert seen["while draining"] == [1, 500_000]
    assert seen["after its owner"] in ("OwnerDiedError", "WorkerCrashedError")
    assert seen["drained"] == [True, True, False]
    assert seen["the pod's command"] is None, "KubeRay would replace the pod, or delete its whole replica"
