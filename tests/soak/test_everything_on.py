"""The faults of tests/integration/test_faults.py in random order, with every feature on.

SCALEGATE_TEST_SOAK says for how long, and SCALEGATE_TEST_SEED picks the run.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scalegate.autoscaler.api import MERGE_PATCH
from scalegate.kube.kinds import WORKLOAD
from scalegate.sandbox.reader import condition, is_true
from tests.soak.everything_on import FEATURES, EverythingOn
from tests.soak.settings import SEED, SOAK
from tests.support.backend import setting
from tests.support.faults import DISRUPTIVE, LOCAL, deleted_in_a_gap, killed
from tests.support.restore import snapshot_etcd
from tests.support.scene import LiveScene

pytestmark = [pytest.mark.sandbox_only, pytest.mark.timeout(SOAK + 900)]

MIB = 2**20
# A sandbox that was there before may have other users.
IS_OURS = not setting("SANDBOX")


@pytest.fixture(scope="module")
def chaos(backend, tmp_path_factory):
    with LiveScene(backend) as scene, EverythingOn(scene, tmp_path_factory.mktemp("chaos"), SEED) as chaos:
        yield chaos


def resident(chaos):
    return chaos.controller.metric("process_resident_memory_bytes") / MIB


def finished(scene):
    return [each for each in scene.client.list(WORKLOAD, scene.namespace) if is_true(each, "Finished")]


def test_no_harm_is_done_and_memory_stays_level(chaos):
    faults = [*FEATURES, *LOCAL, *(DISRUPTIVE if IS_OURS else [])]
    started, memory, struck = time.monotonic(), [], 0
    while (spent := time.monotonic() - started) < SOAK:
        for fault in chaos.random.sample(faults, len(faults)):
            # Kills end after the first third, so that a leak has time to show.
            if (spent := time.monotonic() - started) > SOAK or (fault is killed and spent > SOAK / 3):
                continue
            fault(chaos)
            chaos.settle()
            memory, struck = [] if fault is killed else [*memory, resident(chaos)], struck + 1
            took = time.monotonic() - started - spent
            print(f"seed {SEED}: {fault.__name__} took {took:.0f} s; {resident(chaos):.1f} MiB")
    print(f"{struck} faults have left {len(finished(chaos.scene))} finished Workloads")
    third = len(memory) // 3
    assert third, "the soak was too short to judge memory"
    assert statistics.median(memory[-third:]) - statistics.median(memory[third:-third]) < 5, memory


def test_memory_does_not_grow_with_finished_workloads(chaos):
    """Kueue keeps one for each growth of an elastic cluster. These copies stand for weeks of that."""
    scene, real = chaos.scene, finished(chaos.scene)[0]

    def copy(_):
        metadata = {"generateName": "copy-", "namespace": scene.namespace}
        inactive = {"metadata": metadata, "spec": real["spec"] | {"active": False}, "status": None}
        made = scene.client.create(WORKLOAD, real | inactive)
        path = f"{WORKLOAD.path(scene.namespace, made['metadata']['name'])}/status"
        status = {"conditions": [condition(real, "Finished")]}
        scene.client.request("PATCH", path, {"status": status}, content_type=MERGE_PATCH)

    def peak_after(copies):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(copy, range(copies)))
        deleted_in_a_gap(chaos)  # so that the controller lists them all
        chaos.settle()
        print(f"{len(finished(scene))} finished Workloads; at most {chaos.controller.peak_mib():.1f} MiB")
        return chaos.controller.peak_mib()

    # The first are there to fill a page of a list, which takes memory while it is read. Python gives
    # back less of that after each list, so only the peak tells whether the Workloads themselves cost any.
    before = peak_after(500)
    assert peak_after(max(500, int(3 * SOAK))) - before < 5


if IS_OURS:

    def test_the_gates_come_right_after_etcd_is_restored(chaos):
        """No work runs meanwhile, since a restore would take away the pods that were made after it."""
        scene = chaos.scene
        for ray in *chaos.rays.values(), *(each.ray for each in chaos.movers):
            ray.gcs.set_actors(0)
            ray.gcs.set_tasks(0)
        scene.wait_for(lambda: len(scene.pods()) == len(scene.pods(chaos.short)), "the workers to go")
        chaos.settle()
        restore, then = snapshot_etcd(scene.backend), (chaos.short, dict(chaos.quota))
        chaos.stir_witnesses()
        chaos.settle()
        restore()
        chaos.short, chaos.quota = then
        chaos.settle()
        chaos.stir()
        chaos.settle()
