"""`scalegate record` on a real API server, Kueue and KubeRay. The test plays Ray's autoscaler."""

import re

import pytest

from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import from_files
from scalegate.kube.client import Client
from scalegate.kube.kinds import POD, RAY_CLUSTER
from scalegate.recording.watches import WATCHED, Watch, check_rights
from scalegate.traces.rows import Kind
from tests.support.recorder import Recorder, batch_job, login_with, shipped_rules

pytestmark = pytest.mark.sandbox_only

SECRET = "hunter2"


def test_a_recording_outlives_a_kill_an_outage_and_a_watch_that_is_too_old(scene, tmp_path):
    def see_no_gap_and(condition, what):
        recorder.wait_for(lambda: condition() and "open" not in recorder.rows(Kind.GAP)[-1].note, what)

    def own_quota_changes():
        return [row.set for row in recorder.rows(Kind.QUOTA) if scene.namespace in row.set]

    scene.queue({"reserved": 2, "spot": 8})
    scene.neighbour("reserved", 1)
    manifest = scene.ray_cluster(mode="pod", annotations={"example.com/token": SECRET})
    head = manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    head["env"] = [{"name": "PASSWORD", "value": SECRET}]

    with Recorder(scene, tmp_path) as recorder:
        proxy = recorder.through_proxy()
        recorder.start()
        scene.start(manifest)
        scene.scale({"reserved": 2})
        scene.wait_for(lambda: scene.gated() == scene.ready() == {"reserved": 1}, "a refused pod")
        recorder.wait_for(lambda: len(recorder.rows(Kind.ACTOR)) == 2, "the rows of both pods")
        asked = sorted(row.submitted for row in recorder.rows(Kind.ACTOR))

        # The fallback falls into the gap.
        recorder.kill()
        scene.scale({"reserved": 1, "spot": 1})
        scene.apply(batch_job(scene, "batch", "spot", "500m", count=3))
        scene.wait_for(lambda: not scene.gated() and scene.ready().get("spot"), "the fallback")
        recorder.start()

        requests = len(proxy.exchanges)
        with proxy.gap():
            recorder.wait_for(lambda: len(proxy.exchanges) >= requests + len(WATCHED), "the new watches")
            scene.delete(POD, "neighbour")
            scene.wait_for(lambda: len(scene.workloads()) == 4, "the end of the neighbour's Workload")
        see_no_gap_and(lambda: any(not row.note for row in recorder.rows(Kind.POD)), "the neighbour's end")
        with proxy.answering(503):
            proxy.end_watches()
            recorder.wait_for(lambda: "503" in recorder.rows(Kind.GAP)[-1].note, "the outage")
            scene.set_quota("reserved", 5)
        see_no_gap_and(own_quota_changes, "the new quota")
        scene.delete(RAY_CLUSTER, "ray")
        recorder.wait_for(lambda: not recorder.rows(Kind.CLUSTER)[0].note, "the cluster's end")
        recorder.stop()

    workers = recorder.rows(Kind.ACTOR)
    assert sorted(row.submitted for row in workers) == asked
    assert all(row.duration > 0 and row.resources == {"CPU": 1} for row in workers)
    (life,) = recorder.rows(Kind.CLUSTER)
    assert {row.cluster for row in workers} == {life.cluster} == {f"{scene.namespace}/ray"}
    assert [(row.count, row.resources["CPU"], row.flavor, row.note) for row in recorder.rows(Kind.POD)] == [
        (1, 1, scene.unique("reserved"), ""),
        (3, 0.5, scene.unique("spot"), "open"),
    ]
    assert own_quota_changes() == [f"{scene.unique('main')}/{scene.unique('reserved')}/cpu=5"]
    gaps = " ".join(row.note for row in recorder.rows(Kind.GAP))
    assert re.search("was not running.*fell too far behind.*answered 503", gaps)

    assert {each.method for each in proxy.exchanges} == {"GET"}
    assert "It cannot see" in recorder.log
    assert not any(SECRET in file.read_text() for file in recorder.folder.rglob("*.*"))
    view = from_files([str(recorder.folder / "manifests")], None, None).view()
    quotas = view.queue_named.one(scene.unique("main")).quotas
    assert quotas[scene.unique("reserved"), "cpu"].nominal == 2000
    assert [(each.priority, each.replicas) for each in next(iter(view.clusters)).groups] == [(10, 0), (1, 0)]


def test_each_missing_right_is_named(scene, tmp_path):
    rules = [rule for rule in shipped_rules() if rule["apiGroups"] != ["node.k8s.io"]]
    rules[-1]["verbs"] = ["list"]
    client = Client(login_with(scene, tmp_path, rules))
    with pytest.raises(UserError) as refusal:
        check_rights([Watch(client, kind, None) for kind in WATCHED])
    assert str(refusal.value).startswith(
        "you may not list and watch runtimeclasses.node.k8s.io, nor watch priorityclasses.scheduling.k8s.io; "
    )
