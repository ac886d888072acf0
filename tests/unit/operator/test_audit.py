"""When the view counts as complete, against a server in memory. The test plays kopf."""

import asyncio
import functools
import logging
from collections import defaultdict

import pytest

from scalegate.contract.gates import KUEUE_REASONS
from scalegate.kube.client import ApiError
from scalegate.kube.kinds import CORE_EVENT, NODE, RAY_CLUSTER, RESOURCE_QUOTA, WORKLOAD
from scalegate.operator import audit as audit_module
from scalegate.operator.audit import Audit
from scalegate.operator.lists import Page
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.operator.watches import WATCHED, namespaces_for, optional_watches
from scalegate.policy.memory import Timers
from scalegate.sandbox.builders import merged
from tests.support.objects import cluster, group, obj, workload
from tests.support.operator import on_a_loop, until

QUOTA = obj("ResourceQuota", "cap", {"hard": {"pods": "2"}})
FINISHED = {"conditions": [{"type": "Finished", "status": "True"}]}


def at(version, made):
    return merged(made, {"metadata": {"resourceVersion": str(version)}})


class World:
    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.objects, self.errors, self.listed = defaultdict(list), {}, []
        self.stalled, self.lost, self.completions = [], [], []
        self.version = 1
        self.store = Store(None)
        self.audit = Audit(self, self.settings, self.store, functools.partial(self.completions.append, True))
        self.audit.on_stall = self.stalled.append
        self.audit.on_lost = self.lost.append
        self._task = asyncio.create_task(self.audit.run_forever())

    def pages(self, kind, *_):
        self.listed.append(kind)
        if kind in self.errors:
            raise ApiError(self.errors[kind], "refused")
        return [{"items": self.objects[kind]}]

    def request(self, *_, **__):
        return at(self.version, {})

    def kopf_lists(self, *kinds, last=True):
        for kind in kinds:
            for namespace in namespaces_for(kind, self.settings):
                self.audit.doubt(kind)
                items = [
                    each for each in self.objects[kind] if namespace in ("", each["metadata"]["namespace"])
                ]
                self.audit.take_page(Page(kind, namespace, self.version, items, last))

    async def sync(self, but=()):
        self.kopf_lists(*(kind for kind in (*WATCHED, *optional_watches(self.settings)) if kind not in but))
        await until(lambda: set(self.audit._doubted) <= set(but))

    def replicas(self):
        return {each.name: each.groups[0].replicas for each in self.store.view.clusters}

    def quotas(self):
        return [each.name for each in self.store.view.resource_quotas_in["team"]]


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(audit_module, "_FIRST_PAGE", 0)
    monkeypatch.setattr(audit_module.random, "uniform", lambda *_: 0.01)


@on_a_loop
async def test_the_view_is_complete_only_when_every_listed_object_has_arrived():
    world = World()
    await world.sync(but=[RAY_CLUSTER])
    world.objects[RAY_CLUSTER] = [cluster(name="late"), cluster(name="brief")]
    world.audit.doubt(RAY_CLUSTER)
    await until(lambda: RAY_CLUSTER in world.listed)
    world.audit.handle(RAY_CLUSTER, "DELETED", cluster(name="brief"))
    assert not world.audit.trusted
    assert not world.audit.synced_once

    world.audit.handle(RAY_CLUSTER, None, cluster(name="late"))
    await until(lambda: world.audit.trusted)
    assert (world.audit.synced_once, world.completions) == (True, [True])


@on_a_loop
async def test_first_lists_complete_the_view_at_their_last_page_and_are_not_repeated():
    world = World(namespaces=("team", "other"))
    await world.sync(but=[RAY_CLUSTER])
    world.kopf_lists(RAY_CLUSTER, last=False)
    for namespace in "team", "other":
        await asyncio.sleep(0.01)
        assert not world.audit.trusted
        world.audit.take_page(Page(RAY_CLUSTER, namespace, 1, [], last=True))
    assert (world.audit.trusted, world.listed) == (True, [])


@on_a_loop
async def test_finished_workloads_leave_nothing_behind_and_hold_no_audit_up():
    world = World()
    old, running = workload("old", {"a": 1}, status=FINISHED), workload("running", {"a": 1}, admitted=True)
    world.objects[WORKLOAD] = [old, running]
    await world.sync()
    assert world.store.versions["Workload"].keys() == {"running"}

    world.objects[WORKLOAD] = [old, ended := at(2, merged(running, {"status": FINISHED}))]
    world.objects[WORKLOAD] += [brief := at(3, workload("brief", {"a": 1}, status=FINISHED))]
    world.version = 3
    world.audit.doubt(WORKLOAD)
    await until(lambda: WORKLOAD in world.listed)
    for each in ended, brief:
        await asyncio.sleep(0.1)
        assert not world.audit.trusted
        world.audit.handle(WORKLOAD, "MODIFIED", each)
    await until(lambda: world.audit.trusted)
    assert (world.store.versions["Workload"], world.lost) == ({}, [])


@on_a_loop
async def test_an_event_that_a_list_has_overtaken_brings_nothing_back():
    world = World()
    world.version = 5
    await world.sync()
    world.audit.handle(WORKLOAD, "MODIFIED", at(4, workload("ended", {"a": 1}, admitted=True)))
    assert not list(world.store.view.workloads)


@pytest.mark.parametrize(
    ("version", "sign"),
    [(20, "none"), (20, "outage"), (900, "outage"), (900, "410")],
    ids=["found by a look", "found after an outage", "the version has caught up", "with a bumped version"],
)
@on_a_loop
async def test_after_a_restore_the_view_is_the_snapshots(monkeypatch, version, sign):
    monkeypatch.setattr(audit_module, "_LOOK_FOR_RESTORE", 0.01 if sign == "none" else 60)
    world = World()
    world.version = 100
    world.objects[RAY_CLUSTER] = [at(90, cluster(group("a", 9))), at(95, cluster(group("a", 9), name="new"))]
    await world.sync()

    world.version = version
    world.objects[RAY_CLUSTER] = [at(10, cluster(group("a", 1))), at(11, cluster(group("a", 2), name="back"))]
    if sign == "outage":
        world.audit.doubt()
    if sign != "410":
        await until(lambda: world.lost)
        assert not world.audit.trusted
        assert sorted(world.lost, key=str) == sorted([*WATCHED, *optional_watches(world.settings)], key=str)
    world.lost.clear()
    await world.sync()
    assert (world.audit.trusted, world.replicas(), world.lost) == (True, {"ray": 1, "back": 2}, [])
    world.audit.handle(RAY_CLUSTER, "MODIFIED", at(version + 1, cluster(group("a", 3))))
    assert world.replicas()["ray"] == 3


@on_a_loop
async def test_a_restore_is_reported_when_a_new_list_comes_before_any_look(caplog):
    world = World()
    await world.sync()
    world.audit.handle(RAY_CLUSTER, "ADDED", at(90, cluster(group("a", 9))))

    world.version = 20
    world.objects[RAY_CLUSTER] = [at(10, cluster(group("a", 1)))]
    world.kopf_lists(RAY_CLUSTER)
    await until(lambda: WORKLOAD in world.lost)
    await world.sync()
    assert (world.audit.trusted, world.replicas()) == (True, {"ray": 1})
    assert caplog.text.count("gone back to an older state") == 1


@on_a_loop
async def test_what_was_deleted_in_a_gap_is_dropped():
    world = World()
    world.objects[RAY_CLUSTER] = [cluster(name="stays"), cluster(name="goes")]
    await world.sync()
    world.objects[RAY_CLUSTER].pop()
    world.kopf_lists(RAY_CLUSTER)
    assert not world.audit.trusted
    await until(lambda: world.audit.trusted)
    assert [each.name for each in world.store.view.clusters] == ["stays"]


@on_a_loop
async def test_a_routine_audit_finds_a_watch_that_has_stalled(monkeypatch):
    monkeypatch.setattr(audit_module, "_CATCH_UP", 0.05)
    world = World(audit_interval=0.01)
    await world.sync()
    world.objects[RAY_CLUSTER] = [at(2, cluster())]
    await until(lambda: world.stalled)
    assert (world.stalled[0], world.lost[0], world.audit.trusted) == (RAY_CLUSTER, RAY_CLUSTER, False)


@on_a_loop
async def test_a_failing_list_keeps_the_view_in_doubt_until_it_works():
    world = World()
    await world.sync()
    world.errors[RAY_CLUSTER] = 503
    world.audit.doubt()
    await until(lambda: len(world.stalled) >= 2)
    assert not world.audit.trusted
    world.errors.clear()
    await until(lambda: world.audit.trusted)


@on_a_loop
async def test_an_optional_kind_is_awaited_unless_it_is_forbidden(caplog):
    world = World()
    await world.sync(but=[NODE])
    assert not world.audit.trusted, "a restart would clear the gates that rest on Nodes"
    for _ in range(3):
        world.audit.set_forbidden(NODE, True)
    assert (world.audit.trusted, world.store.view.unseen) == (True, {"Node"})
    assert [each.levelno for each in caplog.records] == [logging.WARNING]

    world.audit.doubt()
    await until(lambda: world.audit.trusted)
    assert NODE not in world.listed


@on_a_loop
async def test_a_forbidden_kind_leaves_the_view_and_comes_back_only_once_it_is_synced():
    world = World()
    world.objects[RESOURCE_QUOTA] = [QUOTA, obj("ResourceQuota", "gone", {})]
    await world.sync()
    world.audit.set_forbidden(RESOURCE_QUOTA, True)
    world.objects[RESOURCE_QUOTA] = [QUOTA, new := obj("ResourceQuota", "new", {})]
    assert world.quotas() == []

    world.audit.set_forbidden(RESOURCE_QUOTA, False)
    await until(lambda: "gone" not in world.store.versions["ResourceQuota"])
    assert (world.audit.trusted, world.quotas()) == (True, [])
    world.audit.handle(RESOURCE_QUOTA, "ADDED", at(2, new))
    await until(lambda: not world.store.view.unseen)
    assert world.quotas() == ["cap", "new"]


@on_a_loop
async def test_events_are_never_awaited_or_listed():
    world = World()
    await world.sync(but=[CORE_EVENT])
    world.kopf_lists(CORE_EVENT)
    assert world.audit.trusted
    assert CORE_EVENT not in world.listed


@on_a_loop
async def test_the_kinds_of_a_cause_that_is_left_out_are_unseen():
    world = World(timers=Timers(causes=KUEUE_REASONS))
    await world.sync()
    assert (world.audit.trusted, world.store.view.unseen) == (True, {"Node", "Event", "ResourceQuota"})
