"""Fallback on real Ray where it is hard: nowhere to go, no extension, a broken one, gangs and many hosts."""

import base64
import io
import zipfile

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations, worker_groups
from scalegate.contract.gates import gate_names
from scalegate.contract.status import ACTIVE, parse_status
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.demo.story import CONTROLLER_FLAGS, gates_of
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from scalegate.sandbox.reader import is_gated
from tests.support.scene import Group

pytestmark = pytest.mark.live_ray

OFTEN = {"env": [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]}
GANG = """(
    gang := ray.util.placement_group([{"CPU": 1}] * 4),
    add(4, scheduling_strategy=ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(gang)),
)""".replace("\n", "")


@pytest.fixture
def stage(scene, stopped_controller):
    stopped_controller.start(*CONTROLLER_FLAGS, wait=False)
    with Stage(scene.backend, scene, Narrator()) as stage:
        yield stage


def ray_cluster(scene, *groups, mode="elastic", **options):
    return scene.ray_cluster(*groups, mode=mode, real=True, cluster={"autoscalerOptions": OFTEN | options})


def connect(stage, manifest):
    stage.scene.start(enable(manifest))
    return stage.connect("ray")


def ship(scene, data):
    zipped = {names.EXTENSION_ZIP: base64.b64encode(data).decode()}
    scene.apply(bundle.config_map() | {"binaryData": zipped})


def broken_zip():
    """It imports, and then every decision raises."""
    fault = b"\ndef cap(group):\n    raise RuntimeError('broken on purpose')\n"
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle.build_zip())) as good, zipfile.ZipFile(result, "w") as broken:
        for name in good.namelist():
            broken.writestr(name, good.read(name) + (fault if name.endswith("/caps.py") else b""))
    return result.getvalue()


def fallback_state(scene):
    record = annotations(scene.cluster()).get(names.AUTOSCALER)
    return record and parse_status(record).fallback


def restarts(scene):
    (head,) = scene.pods(role="head")
    return sum(container["restartCount"] for container in head["status"]["containerStatuses"])


def ever_admitted(stage):
    workers = (pod for pod in stage.pods.versions() if "-worker-" in pod.name)
    return {pod.name for pod in workers if not is_gated(pod.obj)}


def names_of(pods):
    return {pod["metadata"]["name"] for pod in pods}


def see_answers(stage, driver, actors):
    stage.wait_for(lambda: driver.answers() == actors, f"the actors to answer from {actors}")


def test_with_no_other_group_work_waits_for_quota_and_outlives_a_swap_of_the_zip(scene, stage):
    scene.queue({"reserved": 0})
    scene.apply(bundle.config_map())
    manifest = ray_cluster(scene, Group("reserved"))
    (head,) = manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    head["env"] = [{"name": "RAY_enable_infeasible_task_early_exit", "value": "true"}]
    driver = connect(stage, manifest)
    assert driver.evaluate("os.environ['RAY_enable_infeasible_task_early_exit']") == "true"

    # Before the first gate, so that all that follows would show a late import from the file.
    stage.wait_for(lambda: fallback_state(scene) == ACTIVE, "the extension's record")
    ship(scene, b"no zip")
    is_swapped = ["sh", "-c", f"head -c 6 {names.EXTENSION_PATH} | cksum"]
    wanted = scene.run(scene.head(), ["sh", "-c", "printf 'no zip' | cksum"])
    stage.wait_for(lambda: scene.run(scene.head(), is_swapped, "autoscaler") == wanted, "the new zip")

    # With no worker at all, Ray kills the actors as soon as its autoscaler calls them infeasible.
    driver.add_actors(3)
    stage.wait_for(lambda: scene.allowances() == {"reserved": 0}, "the gate")
    scene.holds(lambda: driver.answers() == {} and scene.gated() == {"reserved": 3}, 6, "waiting")

    scene.set_quota("reserved", 1)
    see_answers(stage, driver, {"reserved": 1})
    assert scene.allowances() == {"reserved": 1}

    scene.set_quota("reserved", 3)
    see_answers(stage, driver, {"reserved": 3})
    assert (scene.gated(), ever_admitted(stage)) == ({}, names_of(scene.pods()))
    assert (fallback_state(scene), restarts(scene)) == (ACTIVE, 0)


def test_without_the_config_map_stock_ray_autoscales_and_the_gate_that_it_erases_is_put_back(scene, stage):
    def has_field(version):
        return gate_names(worker_groups(version.obj)[0]) == (names.QUOTA_GATE,)

    scene.queue({"reserved": 1})
    driver = connect(stage, ray_cluster(scene, Group("reserved"), mode="pod", idleTimeoutSeconds=1))
    driver.add_actors(2)
    see_answers(stage, driver, {"reserved": 1})
    assert "starting Ray's stock autoscaler" in scene.autoscaler_log()
    assert fallback_state(scene) is None
    stage.wait_for(lambda: scene.allowances() == {"reserved": 1}, "the gate")

    # Ray removes the idle worker by replacing `scaleStrategy`. With no quota, the gate has to stay.
    scene.set_quota("reserved", 0)
    driver.evaluate("[ray.kill(actor) for actor, _ in reversed(actors)]")
    erased = stage.wait_for(
        lambda: stage.clusters.first(lambda each: gates_of(each) and not has_field(each)), "Ray's patch"
    )
    assert worker_groups(erased.obj)[0]["scaleStrategy"]["workersToDelete"]
    repaired = stage.wait_for(lambda: stage.clusters.first(has_field, since=erased.at), "the repair")
    assert gates_of(repaired)["reserved"].since == gates_of(erased)["reserved"].since


def test_a_fault_in_the_extension_leaves_ray_autoscaling(scene, stage):
    scene.queue()
    ship(scene, broken_zip())
    driver = connect(stage, ray_cluster(scene, Group("reserved")))
    stage.wait_for(lambda: "broken on purpose" in (fallback_state(scene) or ""), "the record of the fault")
    driver.add_actors(1)
    see_answers(stage, driver, {"reserved": 1})
    assert scene.autoscaler_log().count("scalegate: fallback failed") == 1
    assert restarts(scene) == 0


def test_a_placement_group_larger_than_the_allowances_queues_whole(scene, stage):
    def queues_whole():
        return sum(scene.gated().values()) == 4 and set(scene.allowances()) == {"reserved", "spot"}

    scene.queue({"reserved": 2, "spot": 1})
    scene.apply(bundle.config_map())
    driver = connect(stage, ray_cluster(scene))
    driver.evaluate(GANG)
    stage.wait_for(queues_whole, "both groups to be gated")
    scene.holds(queues_whole, 5, "the place in the queue")
    assert (ever_admitted(stage), driver.answers()) == (set(), {})
    assert scene.allowances() == {"reserved": 2, "spot": 1}

    scene.set_quota("spot", 2)
    see_answers(stage, driver, {"reserved": 2, "spot": 2})
    assert ever_admitted(stage) == names_of(scene.pods())
    assert (scene.admitted(), scene.gated()) == ({"reserved": 2, "spot": 2}, {})


# In pod mode Kueue admits the odd pod, and a lone actor that got there first would rightly keep it.
@pytest.mark.parametrize(("mode", "demand"), [("elastic", "add(4)"), ("pod", GANG)], ids=["elastic", "pod"])
def test_room_for_three_pods_holds_one_replica_of_two_hosts(scene, stage, mode, demand):
    scene.queue({"reserved": 3, "spot": 8})
    scene.apply(bundle.config_map())
    # KubeRay's init container is off in the sandbox. Without one, the odd pod starts before it is withdrawn.
    first = [{"name": "wait", "image": scene.ray_image, "command": ["sleep", "8"]}]
    spec = {"template": {"spec": {"initContainers": first}}} if mode == "pod" else {}
    groups = Group("reserved", priority=10, hosts=2, spec=spec), Group("spot", priority=1)
    driver = connect(stage, ray_cluster(scene, *groups, mode=mode))
    driver.evaluate(demand)
    see_answers(stage, driver, {"reserved": 2, "spot": 2})
    stage.wait_for(lambda: scene.reservation().get("reserved") == 2, "the odd pod's quota")
    assert (scene.allowances(), scene.replicas()) == ({"reserved": 1}, {"reserved": 1, "spot": 2})
    assert (scene.admitted(), scene.gated()) == ({"reserved": 2, "spot": 2}, {})
    hosts = scene.pods(group="reserved")
    assert len({pod["metadata"]["labels"]["ray.io/worker-group-replica-name"] for pod in hosts}) == 1
