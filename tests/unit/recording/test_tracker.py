"""Life spans, jobs, other work, quota and gaps."""

import json

import pytest

from scalegate.contract import names
from scalegate.recording.cleaning import cleaned_ray_object
from scalegate.recording.state import State
from scalegate.sandbox import builders
from scalegate.sandbox.builders import merged
from scalegate.traces.rows import Kind
from tests.support import objects
from tests.support.objects import T0
from tests.support.scene import Group
from tests.support.tracking import GROUPS, KINDS, Tracked, condition, stamp


@pytest.fixture
def world(tmp_path):
    return Tracked(tmp_path)


def add_queue(world, **quotas):
    for each in objects.queue(**quotas):
        world.create(each)


def submit(world, name, counts, **options):
    world.create(objects.workload(name, counts, **options), ("Job", name))


def admit(world, name, counts):
    status = objects.workload(name, counts, admitted=True)["status"]
    world.change(name, status=status | {"conditions": [condition("QuotaReserved", world.now)]})


def finish(world, name):
    conditions = world.objects["Workload", name]["status"]["conditions"]
    world.change(name, status={"conditions": [*conditions, condition("Finished", world.now)]})


def run_job(world, name, begin):
    cluster = f"{name}-cluster"
    world.at(begin).ray(kind="RayJob", name=name, spec={"entrypoint": f"train --run {name}"})
    world.at(begin + 50).ray(name=cluster, owner=("RayJob", name))
    world.ask(f"head-{name}", of=cluster)
    world.at(begin + 60).start(f"head-{name}")
    world.at(begin + 65).ask(f"reserved-{name}", of=cluster)
    world.at(begin + 80).start(f"reserved-{name}")
    world.at(begin + 190).ask(f"spot-{name}", of=cluster)
    world.at(begin + 200).change(
        name, status={"jobDeploymentStatus": "Complete", "endTime": stamp(world.now)}
    )
    world.at(begin + 260).delete(cluster)
    world.kill(f"head-{name}", f"reserved-{name}", f"spot-{name}")
    world.delete(name)


def test_a_jobs_work_counts_from_its_head_and_ends_with_the_job(world):
    run_job(world, "job", 100)
    job, work = world.at(1000).rows(Kind.JOB, Kind.ACTOR, Kind.CLUSTER)
    assert (job.kind, job.submitted, job.duration) == (Kind.JOB, 100, 140)
    assert (work.job, work.cluster, work.after, work.duration) == (job.job, job.cluster, 2.5, 120)


def test_finished_work_leaves_nothing_in_memory_and_jobs_share_a_manifest(world):
    for number in range(30):
        run_job(world, f"job{number}", 300 * number)
        submit(world, "batch", {"reserved": 1})
        world.delete("batch")
    assert len(world.at(10_000).rows(Kind.JOB, Kind.ACTOR, Kind.POD)) == 90
    state = world.tracker.state
    assert state == State(started=T0, until=state.until, newest=state.newest)
    assert len(world.output.manifests) == 1


def test_a_cluster_that_is_made_again_keeps_its_name_unless_it_differs(world):
    for begin, most in (0, 5), (1000, 5), (2000, 9):
        world.at(begin).ray(Group("reserved", max=most))
        world.at(begin + 100).delete("ray")
    first, second, third = world.rows(Kind.CLUSTER)
    assert world.spans(Kind.CLUSTER) == [(0, 100), (1000, 100), (2000, 100)]
    assert first.cluster == second.cluster == "team/ray" != third.cluster
    written = {f"team/{each['metadata']['name']}" for each in world.manifests("RayCluster")}
    assert written == {first.cluster, third.cluster}


def test_a_cluster_that_was_suspended_for_idleness_has_two_lives(world):
    world.ray()
    world.at(100).change("ray", spec={"suspend": True}, metadata={"annotations": {names.SUSPENDED: "{}"}})
    world.at(900).change("ray", spec={"suspend": False}, metadata={"annotations": {names.SUSPENDED: None}})
    assert world.at(1000).spans(Kind.CLUSTER) == [(0, 100), (900, 100)]
    assert len(world.output.manifests) == 1


def test_the_workers_of_a_service_name_the_service(world):
    world.ray(kind="RayService", name="serve")
    world.ray(owner=("RayService", "serve"))
    world.ask("reserved-1")
    assert [row.cluster for row in world.rows(Kind.CLUSTER, Kind.ACTOR)] == ["team/serve"] * 2


def test_what_kept_a_cluster_from_being_idle_is_a_driver(world):
    world.ray(annotations={names.IDLE_SECONDS: "600"})
    world.ask("head-1")
    world.at(15).start("head-1")
    world.at(20).report(busy="a driver")
    world.at(310).report(idle_since=T0 + 300, expires_at=T0 + 900)
    world.at(400).report(busy="a notebook")
    assert world.at(500).spans(Kind.DRIVER) == [(15, 285), (400, 100)]


def test_work_from_before_the_recording_counts_from_its_start_and_in_its_order(world):
    world.at(-500).lose_sight()
    world.ray(Group("reserved", replicas=2, min=1))
    world.change("ray", metadata={"generation": 5})
    world.ask("reserved-waiting", "reserved-running")
    world.start("reserved-running")
    submit(world, "old", {"reserved": 1})
    admit(world, "old", {"reserved": 1})
    finish(world, "old")
    world.at(0).list()
    assert world.at(100).spans(Kind.ACTOR, Kind.POD, Kind.GAP) == [(0, 100), (1, 0)]
    assert world.manifests("RayCluster")[0]["spec"]["workerGroupSpecs"][0]["replicas"] == 1


def test_other_work_runs_while_it_is_admitted(world):
    add_queue(world, gpu=4, spot=4)
    world.at(10)
    submit(world, "batch", {"gpu": 3}, spec={"priority": 7})
    admit(world.at(50), "batch", {"gpu": 3})
    world.at(80).change("batch", status={"admission": None, "conditions": [condition("Evicted", 80)]})
    admit(world.at(200), "batch", {"gpu": 3})
    world.at(220).change("batch", status={"reclaimablePods": [{"name": "gpu", "count": 1}]})
    finish(world.at(300), "batch")
    world.at(400).delete("batch")
    rows = world.rows(Kind.POD)
    assert [(row.submitted, row.duration, row.count) for row in rows] == [(10, 50, 1), (10, 130, 2)]
    assert {(row.queue, row.flavor, row.priority, row.resources["CPU"]) for row in rows} == {
        ("team/main", "gpu", 7, 1)
    }


def test_other_work_that_could_have_had_any_flavor_names_none(world):
    add_queue(world, gpu=4, spot=4)
    workload = objects.workload("batch", {"spot": 1}, admitted=True)
    del workload["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"]
    world.create(workload)
    assert [row.flavor for row in world.rows(Kind.POD)] == [""]


def test_quota_is_in_the_manifest_as_at_the_start_and_then_in_rows(world):
    world.at(-500).lose_sight()
    add_queue(world, gpu=4)
    world.at(0).list()
    group = builders.resource_group({"head": 100, "gpu": 6, "new": {"cpu": 2, "memory": 0}}, {"gpu": 1})
    world.at(100).change("main", "ClusterQueue", spec={"resourceGroups": [group]})
    world.at(150).change("main", "ClusterQueue", status={"pendingWorkloads": 1})
    assert [(row.submitted, row.set) for row in world.rows(Kind.QUOTA)] == [
        (100, "main/gpu/cpu=6 main/gpu/cpu.borrowingLimit=1 main/new/cpu=2")
    ]
    flavors = world.manifests("ClusterQueue")[0]["spec"]["resourceGroups"][0]["flavors"]
    assert [each["resources"][0] for each in flavors] == [
        {"name": "cpu", "nominalQuota": amount} for amount in ("100", "4", "0")
    ]


def test_a_cohort_has_quota_only_while_it_exists(world):
    group = builders.resource_group({"gpu": {"cpu": 4, "memory": 0}})
    world.at(100).create(builders.manifest(KINDS["Cohort"], "lab", {"resourceGroups": [group]}))
    world.at(200).lose_sight()
    world.delete("lab")
    world.at(300).list()
    changes = [(row.submitted, row.set) for row in world.rows(Kind.QUOTA)]
    assert changes == [(100, "cohort/lab/gpu/cpu=4"), (200, "cohort/lab/gpu/cpu=0")]


def test_after_a_gap_work_is_carried_on_ended_or_added_and_none_comes_twice(world):
    counts = {"reserved": 1}
    world.ray()
    world.ask("reserved-stays", "reserved-goes")
    world.start("reserved-stays", "reserved-goes")
    for name in "before", "across":
        submit(world.at(10), name, counts)
        admit(world, name, counts)
    finish(world.at(20), "before")
    world.at(100).lose_sight()
    world.at(110).remove("reserved-goes")
    submit(world.at(120), "within", counts)
    admit(world, "within", counts)
    for name in "across", "within":
        finish(world.at(150), name)
    assert [(row.duration, row.note) for row in world.rows(Kind.GAP)] == [(50, "open; an outage")]
    world.at(200).list()
    world.at(210).lose_sight()
    world.at(220).list()
    assert world.at(300).spans(Kind.GAP) == [(100, 100), (210, 10)]
    assert world.spans(Kind.ACTOR) == [(0, 100), (0, 300)]
    assert world.spans(Kind.POD) == [(10, 10), (10, 140.5), (120.5, 30)]


def test_one_bad_object_is_named_and_stops_no_other(world):
    world.ray(Group("reserved", size="lots"), name="bad")
    world.ray()
    (warning,) = world.warnings
    assert warning.startswith("left out RayCluster team/bad: spec.workerGroupSpecs[0]")
    assert [row.cluster for row in world.rows(Kind.CLUSTER)] == ["team/ray"]


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_a_manifest_has_no_secret_status_or_mark(kind):
    secret = {"env": [{"name": "TOKEN", "value": "SECRET"}], "command": ["SECRET"], "args": ["SECRET"]}
    container = {
        "name": "ray",
        "image": "SECRET.example.com/ray",
        "resources": {"limits": {"cpu": 2}},
        **secret,
    }
    pod = {"containers": [container], "initContainers": [container], "volumes": [{"name": "SECRET"}]}
    template = {"metadata": {"annotations": {"a": "SECRET"}, "labels": {"b": "SECRET"}}, "spec": pod}
    group = {"template": template, "rayStartParams": {"redis-password": "SECRET", "num-cpus": "2"}}
    marks = dict.fromkeys(
        [names.GATES, names.AUTOSCALER, names.ROOM, names.DEFAULTS, "last-applied"], "SECRET"
    )
    cluster = {
        "headGroupSpec": group,
        "workerGroupSpecs": [group | {"groupName": "g", "scaleStrategy": {"workersToDelete": ["SECRET"]}}],
        "autoscalerOptions": secret,
        "gcsFaultToleranceOptions": {"redisPassword": {"value": "SECRET"}},
    }
    spec = dict.fromkeys(["entrypoint", "runtimeEnvYAML", "serveConfigV2", "newInTheNextRelease"], "SECRET")
    spec["submitterPodTemplate"] = template
    obj = builders.ray_object(
        KINDS[kind], "ray", GROUPS, "ray", annotations=marks, cluster=cluster, spec=spec
    )
    text = json.dumps(cleaned_ray_object(merged(obj, {"status": {"message": "SECRET"}}), new=True))
    assert "SECRET" not in text
    for kept in '{"limits": {"cpu": 2}}', '{"num-cpus": "2"}', names.PRIORITIES, builders.QUEUE_LABEL:
        assert kept in text
    assert '"rayStartParams": {"num-cpus": "0", "num-gpus": "0"}' in text
