"""A live Ray cluster whose workers are to move back, and a stream of tasks that must not notice."""

import textwrap

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.status import parse_status
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from tests.support.scene import Group

# Each stream has one task of 1 s under way at all times. `takers` counts the workers that take tasks.
TASKS = """
    import threading, time

    @ray.remote(num_cpus=1, max_retries=0)
    def task():
        started = time.time()
        time.sleep(1)
        return os.environ["RAY_NODE_TYPE_NAME"], os.environ["RAY_CLOUD_INSTANCE_ID"], started

    done, failures, takers = [], [], []

    def forever(step):
        def repeat():
            while True:
                try:
                    step()
                except Exception as error:
                    failures.append(repr(error))
                    time.sleep(0.2)

        threading.Thread(target=repeat, daemon=True).start()

    def stream(**options):
        forever(lambda: done.append(ray.get(task.options(**options).remote())))

    def count_takers():
        from ray.autoscaler.v2.sdk import get_cluster_resource_state
        from ray.core.generated.autoscaler_pb2 import NodeStatus

        nodes = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client).node_states
        taking = NodeStatus.RUNNING, NodeStatus.IDLE
        takers.append(sum(node.status in taking and "CPU" in node.total_resources for node in nodes))
        time.sleep(0.1)
"""


def run(driver, code):
    driver.evaluate(f"exec({textwrap.dedent(code)!r}, globals())")


def returns_of(scene):
    return parse_status(annotations(scene.cluster()).get(names.AUTOSCALER, "{}")).returns


@pytest.fixture(name="stage")
def stage_with_controller(scene, stopped_controller):
    stopped_controller.start("--retry-after=30m", "--steady-room=2s", wait=False)
    with Stage(scene.backend, scene, Narrator()) as stage:
        yield stage


def on_spot(stage, workers, mode="elastic", config_map=None, env=None):
    """A driver on a cluster that began with its workers in spot, since reserved has no quota."""
    scene = stage.scene
    scene.queue({"reserved": 0, "spot": 8})
    scene.apply(config_map or bundle.config_map())
    groups = Group("reserved", priority=10), Group("spot", priority=1, replicas=workers)
    # Ray must not be the one that removes an old worker.
    options = {"autoscalerOptions": {"idleTimeoutSeconds": 3600}}
    manifest = scene.ray_cluster(
        *groups, mode=mode, real=True, cluster=options, annotations={names.RETURN_AFTER: "1"}
    )
    for group in manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]:
        group["template"]["spec"]["containers"][0]["env"] = [
            {"name": name, "value": value} for name, value in (env or {}).items()
        ]
    scene.start(enable(manifest))
    driver = stage.connect("ray")
    run(driver, TASKS)
    return driver


def states(scene):
    return sorted(move.state for move in returns_of(scene).moves)


def see_at_rest(stage, **workers):
    scene, head = stage.scene, {"system": "any"}
    stage.wait_for(lambda: scene.admitted() == workers, f"only the workers {workers}")
    stage.wait_for(lambda: scene.reservation() | head == workers | head, "no more than their quota")
    assert (scene.gated(), {name: n for name, n in scene.replicas().items() if n}) == ({}, workers)
