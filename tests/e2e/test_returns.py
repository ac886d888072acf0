"""Workers move back on real Ray. tests/libraries has Serve, Data and Train."""

import base64
import io
import zipfile

import pytest

from scalegate.contract import names
from scalegate.manifests.shipping import bundle
from tests.support.streams import on_spot, run, see_at_rest, stage_with_controller, states  # noqa: F401

pytestmark = pytest.mark.live_ray


RESULTS = """
    @ray.remote(num_cpus=0, max_retries=0)
    def result():
        return b"x" * 1_000_000  # too large to be sent along, so it stays on its node

    def on(node):
        return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)

    workers = [node for node in ray.nodes() if "CPU" in node["Resources"]]
    results = [result.options(scheduling_strategy=on(node)).remote() for node in workers]
    ray.wait(results, num_returns=len(results), fetch_local=False)
    forever(count_takers)
"""


@pytest.mark.parametrize("mode", ["elastic", pytest.param("pod", marks=pytest.mark.long)])
def test_under_a_stream_of_tasks_all_workers_move_back_and_nothing_fails(scene, stage, mode):
    driver = on_spot(stage, 2, mode)
    run(driver, RESULTS)
    driver.evaluate("stream(), stream()")
    stage.wait_for(lambda: len(driver.evaluate("list({pod for _, pod, _ in done})")) == 2, "tasks on both")

    scene.set_quota("reserved", 2)
    stage.wait_for(lambda: states(scene) == ["draining"], "the first drain")
    stage.wait_for(lambda: driver.evaluate("done[-1][0]") == "reserved", "a task in reserved")
    scene.holds(lambda: scene.admitted()["spot"] == 2, 3, "the worker that holds a result")
    assert driver.evaluate("[len(each) for each in ray.get(results, timeout=30)]") == [1_000_000] * 2

    driver.evaluate("results.clear()")
    see_at_rest(stage, reserved=2)
    assert driver.evaluate("failures, min(takers)") == [[], 2]
    stage.wait_for(lambda: states(scene) == ["moved", "moved"], "the record of both moves")
    stage.wait_for(lambda: len(scene.events("Returned")) == len(scene.events("ReturnStarted")) == 2, "Events")
    ever = {pod.name for pod in stage.pods.versions() if "-worker-" in pod.name}
    assert sum("-reserved-" in name for name in ever) == 2, ever


# The drain waits until the test has put an actor on its node.
SLOW_DRAIN = b"""
import pathlib, time

def _late(self, node, drain=RayNodes.drain):
    pathlib.Path("/tmp/ray/draining").write_text(node)
    while not pathlib.Path("/tmp/ray/arrived").exists():
        time.sleep(0.1)
    drain(self, node)

RayNodes.drain = _late
"""


def with_slow_drain():
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle.build_zip())) as good, zipfile.ZipFile(result, "w") as slow:
        for name in good.namelist():
            slow.writestr(name, good.read(name) + (SLOW_DRAIN if name.endswith("/drains.py") else b""))
    data = {names.EXTENSION_ZIP: base64.b64encode(result.getvalue()).decode()}
    return bundle.config_map() | {"binaryData": data}


LATE_ACTOR = """
    @ray.remote(num_cpus=0)
    class Late:
        count = 0

        def add(self):
            self.count += 1
            return self.count

    node = open("/tmp/ray/draining").read()
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    late = Late.options(scheduling_strategy=there).remote()
    ray.get(late.add.remote())
    open("/tmp/ray/arrived", "w").close()
"""


def test_an_actor_that_arrives_between_the_last_look_and_the_drain_keeps_working(scene, stage):
    driver = on_spot(stage, 1, config_map=with_slow_drain())
    driver.evaluate("stream()")
    scene.set_quota("reserved", 1)
    stage.wait_for(lambda: driver.evaluate("os.path.exists('/tmp/ray/draining')"), "the last look")
    run(driver, LATE_ACTOR)
    stage.wait_for(lambda: states(scene) == ["draining"], "the drain")
    stage.wait_for(lambda: driver.evaluate("done[-1][0]") == "reserved", "a task in reserved")
    scene.holds(lambda: scene.admitted() == {"reserved": 1, "spot": 1}, 4, "the actor's worker")
    assert driver.evaluate("ray.get(late.add.remote())") == 2

    driver.evaluate("ray.kill(late)")
    see_at_rest(stage, reserved=1)
    assert driver.evaluate("failures") == []
