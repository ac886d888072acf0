"""What the writer does with a decision when the server agrees, races or fails."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from scalegate.contract.gates import QUOTA_EXCEEDED, Gate
from scalegate.kube.client import ApiError
from scalegate.kube.crd import GateShape
from scalegate.operator.metrics import Metrics
from scalegate.operator.store import Store
from scalegate.operator.writer import Writer
from scalegate.policy import notices
from scalegate.policy.decide import Decision
from scalegate.policy.gates import Change, Step
from scalegate.policy.memory import Backoff, Memory
from scalegate.policy.notices import Notice
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, cluster, group
from tests.support.operator import FakeServer, on_a_loop, until

GATE = Gate(2, QUOTA_EXCEEDED, T0, T0 + 60)


class World:
    def __init__(self, dry_run=False):
        self.server, self.store, self.memory, self.told = FakeServer(), Store(None), Memory(), []
        self.writer = Writer(self.server, self.store, self.memory, self, Metrics(), dry_run)
        self.add("ray")

    def add(self, name, **more):
        self.store.put("RayCluster", self.server.save(cluster(group("a", 4), name=name, **more)))

    def tell(self, ray, notice, _occasion=""):
        self.told.append((ray.name, notice.reason))

    def write(self, name="ray", step=Step.RAISED, gate=GATE):
        ray = self.store.view.clusters.get(name)
        change = Change("a", step, ray.gates.get("a"), gate, Notice(notices.GATED, ""), Backoff(60, 2, T0))
        self.store.dirty_clusters.clear()
        decision = Decision(ray, {"a": gate} if gate else {}, [change], [], [])
        self.writer.write_gates(decision, GateShape.OBJECTS, time.monotonic())

    async def finish(self):
        await until(lambda: not self.writer._busy)

    def took_effect(self):
        """In the view, in the memory and as an Event."""
        ray = self.store.view.clusters.get("ray")
        return bool(ray and ray.gates), "ray" in self.memory.backoffs, bool(self.told)


@on_a_loop
async def test_a_change_counts_only_once_it_is_stored_and_a_cluster_has_one_request_at_a_time():
    world = World()
    world.server.open.clear()
    world.write()
    await until(lambda: world.server.patches)
    world.write()
    assert world.took_effect() == (False, False, False)

    world.server.open.set()
    await world.finish()
    assert (world.server.patches, world.server.allowances()) == (["ray"], {"a": 2})
    assert world.took_effect() == (True, True, True)
    assert "ray" in world.store.dirty_clusters, "the decision that was passed over must be made again"


@on_a_loop
async def test_nothing_is_sent_when_the_cluster_is_as_decided_or_is_being_deleted():
    world = World()
    world.write()
    await world.finish()
    world.write()
    world.add("leaving", deletionTimestamp="2026-01-01T00:00:00Z")
    world.write("leaving")
    await world.finish()
    assert world.server.patches == ["ray"]


@on_a_loop
async def test_after_a_race_the_view_is_refreshed_and_the_request_is_not_repeated():
    world = World()
    world.server.save(merged(world.server.clusters["ray"], {"spec": {"workerGroupSpecs": [group("a", 1)]}}))
    world.write()
    await world.finish()
    assert (world.server.patches, world.server.allowances()) == (["ray"], {})
    assert world.took_effect() == (False, False, False)
    assert world.store.view.clusters.get("ray").groups[0].replicas == 1


@pytest.mark.parametrize("successor", [False, True])
@on_a_loop
async def test_a_cluster_that_is_gone_leaves_the_view_and_its_successor_gets_no_gate(successor):
    world = World()
    del world.server.clusters["ray"]
    if successor:
        world.server.save(cluster(group("a", 4), uid="another"))
    world.write()
    await world.finish()
    assert world.store.view.clusters.get("ray") is None
    assert not successor or world.server.allowances() == {}


@on_a_loop
async def test_a_throttled_write_waits_as_long_as_it_was_told():
    world, began = World(), time.monotonic()
    world.server.errors.append(ApiError(429, "slow down", retry_after=0.3))
    world.write()
    await world.finish()
    assert time.monotonic() - began >= 0.3
    assert (world.took_effect(), list(world.store.dirty_clusters)) == ((False, False, False), ["ray"])


@on_a_loop
async def test_a_wave_of_clearings_does_not_stand_before_a_new_gate():
    world = World()
    world.server.open.clear()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(8))
    for number in range(20):
        world.add(f"old-{number}", gates={"a": GATE})
        world.write(f"old-{number}", Step.CLEARED, None)
    world.write()
    await until(lambda: "ray" in world.server.patches)
    assert len(world.server.patches) <= 5
    world.server.open.set()
    await world.finish()
    assert [name for name in world.server.clusters if world.server.allowances(name)] == ["ray"]


@on_a_loop
async def test_a_new_gate_does_not_wait_for_its_own_clusters_place_in_that_wave():
    world = World()
    world.server.open.clear()
    for number in range(5):
        world.add(f"old-{number}", gates={"a": GATE})
        world.write(f"old-{number}", Step.CLEARED, None)
    await until(lambda: len(world.server.patches) == 4)
    for name in "old-0", "old-4":
        world.write(name, Step.ADJUSTED, replace(GATE, allow=1))
    await until(lambda: "old-4" in world.store.dirty_clusters)
    assert "old-0" in world.writer._busy, "a request that has been sent is waited for"
    world.write("old-4", Step.ADJUSTED, replace(GATE, allow=1))
    await until(lambda: "old-4" in world.server.patches)
    world.server.open.set()
    await world.finish()
    assert world.server.allowances("old-4") == {"a": 1}


@on_a_loop
async def test_a_dry_run_sends_nothing_and_goes_on_as_if_it_had():
    world = World(dry_run=True)
    world.write()
    world.store.put(
        "RayCluster", world.server.save(merged(world.server.clusters["ray"], {"status": {"a": 1}}))
    )
    assert (world.server.patches, world.took_effect()) == ([], (True, True, True))
