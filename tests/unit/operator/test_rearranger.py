"""Writing the replicas of a cluster that cannot start, with a server in memory."""

import asyncio

import pytest

from scalegate.contract import names
from scalegate.kube.client import ApiError
from scalegate.operator import rearranger as rearranger_module
from scalegate.operator.events import Events
from scalegate.operator.rearranger import Rearranger
from scalegate.operator.store import Store
from scalegate.sandbox.builders import merged
from tests.support.objects import Policy, cluster, group, queue, slices
from tests.support.operator import FakeServer, on_a_loop, until


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(rearranger_module, "_PAUSE", 0.01)
    server, store = FakeServer(), Store(None)
    spec = {"suspend": True, "enableInTreeAutoscaling": True}
    groups = group("a", 4, priority=10), group("b", 0)
    ray = server.save(cluster(*groups, spec=spec, annotations={names.ON_REFUSAL: "fall-back"}))
    store.put("RayCluster", ray)
    decision = Policy().show(queue(a=1, b=9), ray, slices(None, {"a": 4, "b": 0})).wait(5).decisions["ray"]
    return server, store, Rearranger(server, store, Events(server, dry_run=False), dry_run=False), decision


@on_a_loop
async def test_the_replicas_are_written_with_the_old_ones(world):
    server, _, rearranger, decision = world
    rearranger.start(decision)
    await until(lambda: not rearranger._busy)
    stored = server.clusters["ray"]
    assert [each["replicas"] for each in stored["spec"]["workerGroupSpecs"]] == [1, 3]
    assert stored["metadata"]["annotations"][names.REPLICAS_BEFORE] == "a=4,b=0"


@on_a_loop
async def test_a_write_that_lost_a_race_is_soon_decided_anew(world, caplog):
    server, store, rearranger, decision = world
    store.put("RayCluster", server.save(merged(server.clusters["ray"], {"spec": {"suspend": False}})))
    rearranger.start(decision)
    await until(lambda: not rearranger._busy)
    assert server.clusters["ray"]["spec"]["workerGroupSpecs"][0]["replicas"] == 4
    assert "write failed" not in caplog.text


@on_a_loop
async def test_a_write_that_the_server_calls_invalid_is_logged_and_not_repeated_at_once(world, caplog):
    server, _, rearranger, decision = world
    server.errors.append(ApiError(422, "a webhook finds it invalid"))
    rearranger.start(decision)
    await until(lambda: "a webhook finds it invalid" in caplog.text or not rearranger._busy)
    await asyncio.sleep(0.05)
    assert "a webhook finds it invalid" in caplog.text
    assert rearranger._busy
