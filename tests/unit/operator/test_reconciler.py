"""The loop from a change in the store to a write, with the real policy and a server in memory."""

import asyncio
import math
import time
from types import SimpleNamespace

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.room import parse_room
from scalegate.kube.client import ApiError
from scalegate.kube.crd import GateShape
from scalegate.operator import reconciler as reconciler_module
from scalegate.operator.events import Events
from scalegate.operator.metrics import Metrics
from scalegate.operator.reconciler import Reconciler
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.policy import assessment, notices
from scalegate.policy.memory import Timers
from scalegate.sandbox.builders import merged
from tests.support.objects import cluster, group, queue, slices
from tests.support.operator import FakeServer, on_a_loop, until


class World:
    def __init__(self, active=True):
        self.active, self.trusted, self._version = active, True, 1
        self.server, self.store, self.metrics = FakeServer(), Store(None), Metrics()
        events, installation = Events(self.server, dry_run=False), SimpleNamespace(shape=GateShape.OBJECTS)
        settings = Settings(timers=Timers(settle=0.02, turn=0.05, steady_room=0))
        self.reconciler = Reconciler(settings, self.server, self.store, installation, events, self.metrics)
        loop = self.reconciler.run_forever(lambda: self.active, lambda: self.trusted)
        self._tasks = [asyncio.create_task(job) for job in (loop, events.post_forever())]

    def show(self, objects):
        for each in objects:
            self._version += 1
            stored = {"uid": each["metadata"]["name"], "resourceVersion": str(self._version)}
            self.store.put(each["kind"], merged(each, {"metadata": stored}))

    def refuse(self, name="ray"):
        """It has 2 replicas and asks for 4."""
        self.store.put("RayCluster", self.server.save(cluster(group("a", 4), name=name)))
        self.show(slices({"a": 2}, {"a": 4}, owner=("RayCluster", name)))

    async def come_to_rest(self):
        store = self.store
        await until(lambda: not (store.dirty_clusters or store.dirty_queues or self.reconciler.writer._busy))

    def gated_groups(self):
        labels = {"cluster_queue": "main", "reason": "QuotaExceeded"}
        return self.metrics.registry.get_sample_value("scalegate_gated_groups", labels)


async def gated():
    world = World()
    world.show(queue(a=2))
    world.refuse()
    await until(lambda: ("ray", notices.GATED) in world.server.events)
    await world.come_to_rest()
    return world


@on_a_loop
async def test_a_refusal_gives_one_write_and_deciding_again_gives_none():
    world = await gated()
    world.store.touch_all()
    await world.come_to_rest()
    assert (world.server.patches, world.server.allowances(), world.gated_groups()) == (["ray"], {"a": 2}, 1)


@on_a_loop
async def test_a_change_of_the_queue_alone_clears_the_gate_once_its_timer_has_run():
    world = await gated()
    world.show(queue(a=9))
    await until(lambda: ("ray", notices.GATE_CLEARED) in world.server.events)
    assert world.server.allowances() == {}


@on_a_loop
async def test_no_gate_is_cleared_while_the_view_is_in_doubt():
    world = await gated()
    world.trusted = False
    world.show(queue(a=9))
    await asyncio.sleep(0.2)  # on the same loop, so after the timers
    await world.come_to_rest()
    assert world.server.allowances() == {"a": 2}

    world.trusted = True
    world.store.touch_all()
    await until(lambda: not world.server.allowances())


@on_a_loop
async def test_a_gate_does_not_wait_while_room_is_put_off_and_the_room_then_follows_by_itself():
    def room():
        record = parse_room(annotations(world.server.clusters["mover"]).get(names.ROOM))
        return record and record.replicas["a"]

    world = World()
    mover = cluster(group("a", 1) | {"maxReplicas": 99}, name="mover", annotations={names.RETURN_AFTER: "0"})
    world.store.put("RayCluster", world.server.save(mover))
    world.show([*queue(a=3), *slices({"a": 1}, owner=("RayCluster", "mover"))])
    await until(lambda: room() == 3)
    await world.come_to_rest()

    world.reconciler._next_room = math.inf
    world.refuse()
    await until(lambda: world.server.allowances() == {"a": 2})
    await world.come_to_rest()
    assert (room(), world.server.patches.count("mover")) == (3, 1)

    world.reconciler._next_room = time.monotonic() + 0.05
    world.store.changed.set()
    await until(lambda: room() == 1)


@on_a_loop
async def test_a_cohort_rests_after_a_dear_decision_but_holds_up_no_other_and_loses_no_change(monkeypatch):
    def pause(seconds, resume, *args):
        return resumes.append(resume) if resume.__name__ == "resume" else call_later(seconds, resume, *args)

    world, resumes, call_later = await gated(), [], asyncio.get_running_loop().call_later
    await until(lambda: not world.reconciler._paused)
    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", pause)
    monkeypatch.setattr(reconciler_module, "_DEAR_DECISION", -1)
    world.store.touch("ray")
    await until(lambda: resumes)
    monkeypatch.undo()

    world.show([*queue(a=9), *queue("other", a=2)])
    world.store.put("RayCluster", world.server.save(cluster(group("a", 4), name="next")))
    world.show(slices({"a": 2}, {"a": 4}, owner=("RayCluster", "next"), queue="other"))
    await until(lambda: world.server.allowances("next") == {"a": 2})
    assert ("main" in world.store.dirty_queues, world.server.allowances()) == (True, {"a": 2})

    resumes[0]()
    await until(lambda: not world.server.allowances())


@on_a_loop
async def test_a_standby_writes_nothing_and_catches_up_when_it_leads():
    world = World(active=False)
    world.show(queue(a=2))
    world.refuse()
    await world.come_to_rest()
    assert (world.server.patches, world.gated_groups()) == ([], None)

    world.active = True
    world.store.touch_all()
    await until(lambda: world.server.allowances() == {"a": 2})


@on_a_loop
async def test_a_failed_write_is_decided_anew_and_told_once():
    world = World()
    world.server.errors += [ApiError(503, "away"), ApiError(0, "no answer")]
    world.show(queue(a=2))
    world.refuse()
    await until(lambda: ("ray", notices.GATED) in world.server.events)
    await world.come_to_rest()
    assert (len(world.server.patches), world.server.events.count(("ray", notices.GATED))) == (3, 1)


@on_a_loop
async def test_a_fault_leaves_out_only_its_own_cluster_which_is_named_and_tried_again(monkeypatch, caplog):
    def problems_of(_, ray, *__):
        if ray.name in broken:
            raise OverflowError
        return ()

    broken = {"odd"}
    monkeypatch.setattr(assessment, "problems_of", problems_of)
    monkeypatch.setattr(reconciler_module, "_AFTER_FAULT", 0.05)
    world = World()
    world.show(queue(a=4))
    for name in "odd", "ray":
        world.refuse(name)
    await until(lambda: {("odd", notices.DECISION_FAILED), ("ray", notices.GATED)} <= {*world.server.events})
    assert "leaving out RayCluster team/odd" in caplog.text
    assert world.server.allowances("odd") == {}

    broken.clear()
    await until(lambda: world.server.allowances("odd") == {"a": 2})


@on_a_loop
async def test_a_deleted_cluster_leaves_nothing_behind():
    world = await gated()
    assert "ray" in world.reconciler._alarms, "its retry"
    world.store.drop("RayCluster", "ray")
    await world.come_to_rest()
    memory = world.reconciler._memory
    assert (world.gated_groups(), "ray" in world.reconciler._alarms) == (None, False)
    assert (memory.backoffs, memory.listeners) == ({}, {})
