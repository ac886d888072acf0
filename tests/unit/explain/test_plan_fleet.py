"""`plan` with several clusters and no name."""

import csv
import json
import shlex
from xml.etree import ElementTree

import pytest

from scalegate import api
from scalegate.contract import names
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged
from tests.support.explain import GPU, data, gated, queue, ray, run, stored

RECLAIMS = {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}}
WORKER = {"cpu": 2, GPU: 1}


def team(name, gpus, spot=4, **spec):
    quotas = {"reserved": gpus, "spot": spot}
    return queue(
        {pool: {"cpu": 4 * n, "memory": f"{8 * n}Gi", GPU: n} for pool, n in quotas.items()}, name, **spec
    )


def manifest(name, reserved=0, spot=0, **options):
    groups = Group("reserved", 10, reserved, size=WORKER), Group("spot", 1, spot, size=WORKER)
    return ray(*groups, name=name, **{"queue": name[0]} | options)


def runs(name, reserved=0, spot=0, allow=None, **options):
    """With `allow` it has only so many of its reserved replicas, and waits for the others."""
    return stored(manifest(name, reserved, spot, **options), None if allow is None else gated(reserved=allow))


def waiting_job(name, local_queue, gpus):
    template = builders.neighbour(name, "busybox", "reserved", {"cpu": 1, GPU: gpus}, {})
    spec = {"queueName": local_queue, "podSets": [{"name": "main", "count": 1, "template": template}]}
    owners = [{"kind": "Job", "name": name, "uid": name}]
    return stored(builders.manifest(kinds.WORKLOAD, f"job-{name}", spec, ownerReferences=owners))


SHARING = [*team("a", 8, **RECLAIMS), *team("b", 0, **RECLAIMS)]
APART = [*team("a", 8), *team("b", 0)]
MOVE = "--move a:b/reserved="
SUSPENDED = {"spec": {"suspend": True}}

# The input and the arguments. Then for each cluster its reserved and spot replicas before and after, with
# those that wait, and who is preempted by whom.
CASES = {
    "nothing happens": (
        [*APART, runs("a1", 8), runs("b1", 0, 2)],
        "",
        {"a1": "8,0>8,0", "b1": "0,2>0,2"},
        [],
    ),
    "what waits falls back": (
        [*APART, runs("a1", 8), runs("b1", 6, allow=0)],
        "",
        {"a1": "8,0>8,0", "b1": "0,0>0,4+2"},
        [],
    ),
    "a cut stops nothing": (
        [*APART, runs("a1", 8), runs("b1", 6, allow=0)],
        f"{MOVE}4",
        {"a1": "8,0>8,0", "b1": "0,0>4,2"},
        [],
    ),
    "the new owner takes its quota back": (
        [*SHARING, runs("a1", 4), runs("a2", 4), runs("b1", 4, allow=0)],
        f"{MOVE}4",
        {"a1": "4,0>4,0", "a2": "4,0>0,0+4", "b1": "0,0>4,0"},
        [("a2", "b1")],
    ),
    "each victim has its own preemptor": (
        [*SHARING, runs("a1", 4), runs("a2", 4), runs("b1", 4, allow=0), runs("b2", 4, allow=0)],
        f"{MOVE}8",
        {"a1": "4,0>0,0+4", "a2": "4,0>0,0+4", "b1": "0,0>4,0", "b2": "0,0>4,0"},
        [("a2", "b1"), ("a1", "b2")],
    ),
    "in pod mode the victim falls back": (
        [*SHARING, runs("a1", 8, mode="pod"), runs("b1", 3, allow=0)],
        f"{MOVE}3",
        {"a1": "8,0>5,3", "b1": "0,0>3,0"},
        [("a1", "b1")],
    ),
    "a victim that rearranges itself": (
        [*SHARING, runs("a1", 8, annotations={names.ON_REFUSAL: "fall-back"}), runs("b1", 3, allow=0)],
        f"{MOVE}3",
        {"a1": "8,0>5,3", "b1": "0,0>3,0"},
        [("a1", "b1")],
    ),
    "a Job that waits preempts too": (
        [*SHARING, runs("a1", 8), runs("b1"), waiting_job("etl", "b", 2)],
        f"{MOVE}2",
        {"a1": "8,0>0,0+8", "b1": "0,0>0,0"},
        [("a1", "etl")],
    ),
    "a new manifest preempts": (
        [*SHARING, runs("b1", 6), manifest("a1", 4, kind=kinds.RAY_JOB)],
        "",
        {"b1": "6,0>0,0+6", "a1": "0,0>4,0"},
        [("b1", "a1")],
    ),
    "room is handed out once": (
        [*APART, runs("a1", 7, allow=0), runs("a2", 7, allow=0)],
        "",
        {"a1": "0,0>7,0", "a2": "0,0>1,4+2"},
        [],
    ),
    "the one named last asks last": (
        [*APART, runs("a1"), runs("a2")],
        "--replicas a2/reserved=6,a1/reserved=6",
        {"a1": "0,0>2,4", "a2": "0,0>6,0"},
        [],
    ),
    "a borrower grows and is preempted": (
        [*SHARING, manifest("a1"), manifest("b1")],
        "--replicas b1/reserved=8,a1/reserved=2",
        {"a1": "0,0>2,0", "b1": "0,0>0,0+8"},
        [("b1", "a1")],
    ),
    "manifests start afresh on each side": (
        [*APART, manifest("a1", 8), manifest("b1", 4)],
        f"{MOVE}4",
        {"a1": "8,0>0,0+8", "b1": "0,0>4,0"},
        [],
    ),
    "one without a queue stops no other": (
        [*APART, manifest("a1", 2), manifest("c1", 2), manifest("free", 3, mode=None)],
        "",
        {"a1": "2,0>2,0", "c1": "0,0>0,0+2", "free": "3,0>3,0"},
        [],
    ),
    "a suspended cluster asks for nothing": (
        [*APART, runs("a1", 2), merged(runs("a2", 2, mode="pod"), SUSPENDED)],
        "",
        {"a1": "2,0>2,0", "a2": "0,0>0,0"},
        [],
    ),
    "one that Kueue has suspended starts": (
        [*APART, runs("a1", 2), merged(runs("b1", 2), SUSPENDED)],
        f"{MOVE}2",
        {"a1": "2,0>2,0", "b1": "0,0>2,0"},
        [],
    ),
    "growth that nothing trims holds no quota": (
        [*APART, runs("a1", annotations={names.IGNORE: "true"}), runs("a2")],
        "--replicas a1/reserved=9,a2/reserved=8",
        {"a1": "0,0>0,0+9", "a2": "0,0>8,0"},
        [],
    ),
}


def summary(cluster):
    before, after, waiting = (
        [g[key] for g in cluster["groups"].values()] for key in ("before", "afterFallback", "waiting")
    )
    return "{},{}>{},{}".format(*before, *after) + (f"+{sum(waiting)}" if any(waiting) else "")


@pytest.mark.parametrize(("objects", "args", "clusters", "preempted"), CASES.values(), ids=list(CASES))
def test_the_fleet(objects, args, clusters, preempted):
    plan = data("plan", *args.split(), objects=objects)
    assert {each["name"]: summary(each) for each in plan["clusters"]} == clusters
    assert [
        (each["name"].split("/")[1], each["by"].split("/")[1]) for each in plan["preemptions"]
    ] == preempted


RECLAIMED = CASES["the new owner takes its quota back"][0]


def lines(*args, objects=RECLAIMED):
    return [" ".join(line.split()) for line in run("plan", *args, objects=objects).stdout.splitlines()]


def test_the_table():
    shown = lines("--move", "a:b/reserved=4")
    for line in (
        f"a reserved {GPU} 8 -> 4 8 -> 4 0",
        f"b reserved {GPU} 0 -> 4 0 -> 4 0",
        "RayCluster default/a2 reserved a 4 4 0 4 preempted, not running",
        f"RayCluster default/a2 all a RayCluster default/b1 4 {GPU} of reserved, 1500m cpu of system",
        "With them go 16 cpu, 32Gi memory: the same share (4 of 8) of what a has in that flavor.",
        "b/reserved/memory 0 32Gi",
    ):
        assert line in shown
    assert "Nobody is preempted." in lines()
    assert "b reserved memory 0 0 0" in lines("-o", "wide")
    assert "RayCluster default/b1,spot,b,0,0,4,0," in lines("-o", "csv")


def test_the_queues_in_json():
    plan = data("plan", "--move", "a:b/reserved=4", objects=CASES["a cut stops nothing"][0])
    assert plan["queues"][0]["flavors"]["reserved"][GPU] == {
        "before": {"nominalQuota": "8", "used": "8", "aboveQuota": "0"},
        "after": {"nominalQuota": "4", "used": "8", "aboveQuota": "4"},
    }
    assert plan["notes"][0].startswith(f"ClusterQueue a uses 4 {GPU} of flavor reserved more than it has")
    assert {"quota": "a/reserved/cpu", "before": "32", "after": "16"} in plan["changes"]["quotas"]


def test_a_command_changes_the_place_that_it_has_tested():
    objects = [*team("a", 8, lending={"reserved": {GPU: 2}}, **RECLAIMS), *RECLAIMED[5:]]
    plan = data("plan", "--set", f"a/reserved/{GPU}.lendingLimit=none", objects=objects)
    (command,) = map(shlex.split, plan["changes"]["commands"])
    flavor = "/spec/resourceGroups/0/flavors/1"
    assert command[:-1] == ["kubectl", "patch", "clusterqueue", "a", "--type=json", "-p"]
    assert json.loads(command[-1]) == [
        {"op": "test", "path": f"{flavor}/name", "value": "reserved"},
        {"op": "test", "path": f"{flavor}/resources/2/name", "value": GPU},
        {"op": "remove", "path": f"{flavor}/resources/2/lendingLimit"},
    ]


@pytest.mark.parametrize("flag", ["--move", "--sweep"])
def test_a_swept_move(flag, tmp_path):
    args = flag, "a:b/reserved=0..4:2"
    assert lines(*args, "--plot", tmp_path / "sweep.svg")[2:5] == [
        "0 8 of 8 0 of 0 8 4 0 -",
        "2 4 of 6 2 of 2 6 2 4 RayCluster default/a2",
        "4 4 of 4 4 of 4 8 0 4 RayCluster default/a2",
    ]
    tips = [each.text for each in ElementTree.parse(tmp_path / "sweep.svg").iterfind(".//{*}title")]
    assert {"a: preferred: 8 at 0", "b: fallback: 2 at 2", "waiting for quota: 4 at 4"} <= set(tips)
    rows = list(csv.DictReader(lines(*args, "-o", "csv")))
    assert [(row["b.used"], row["RayCluster default/b1/spot.afterFallback"]) for row in rows] == [
        ("0", "4"),
        ("2", "2"),
        ("4", "0"),
    ]
    point = data("plan", *args, objects=RECLAIMED)["points"][1]
    assert point == {"value": "2", **data("plan", "--move", "a:b/reserved=2", objects=RECLAIMED)}


def test_a_swept_quota_of_a_cohort():
    shown = lines("--sweep", f"cohort/lab/reserved/{GPU}=0,4")
    assert shown[2:4] == ["0 8 of 8 0 of 0 8 4 0 -", "4 8 of 8 4 of 0 12 0 0 -"]


def test_a_move_for_one_cluster():
    assert "reserved 10 0 4 4 no 4" in (shown := lines("b1", "--move", "a:b/reserved=4"))
    assert f"a/reserved/{GPU} 8 4" in shown
    assert lines("b1", "--move", "a:b/reserved=0,2")[2:4] == ["0 0 4 0 reserved", "2 2 2 0 reserved"]


def test_a_namespace_shows_its_own_clusters_and_those_that_they_affect():
    def elsewhere(obj):
        return merged(obj, {"metadata": {"namespace": "other"}})

    others = [SHARING[4], team("c", 1)[-1], runs("a1", 4), runs("a2", 4), runs("c1", 1)]
    objects = [*SHARING, *team("c", 1), *map(elsewhere, others), runs("b1", 4, allow=0), runs("b2")]
    plan = data("plan", "-n", "default", "--move", "a:b/reserved=4", objects=objects)
    assert [each["name"] for each in plan["clusters"]] == ["a2", "b1", "b2"]
    assert [each["name"] for each in plan["queues"]] == ["a", "b"]


def test_an_unreadable_object_leaves_out_only_the_clusters_that_depend_on_it():
    bad = merged(APART[-2], {"spec": {"resourceGroups": "none"}})
    moved = [merged(each, {"metadata": {"namespace": "other"}}) for each in (APART[-1], runs("b1"))]
    result = run("plan", objects=[*team("a", 8), bad, *moved, runs("a1", 2)])
    assert "RayCluster default/a1" in result.stdout
    assert "RayCluster other/b1: its plan depends on an object that cannot be read" in result.stderr
    with pytest.raises(UserError, match=r"ClusterQueue b: spec\.resourceGroups"):
        run("plan", objects=[*APART[:-2], bad, APART[-1], runs("a1"), runs("b1")])


MISTAKES = {
    "--replicas reserved=2": "name one of raycluster/a1, .* as in a1/reserved=2",
    "--replicas c1/reserved=2": "the cluster must be one of default/a1",
    "--set reserved/cpu=2": "several queues have it",
    "--set a/reserved/GPU=2": f"such as a/reserved/{GPU}$",
    "--move a:b=2": "write one of a:b/reserved/",
    "--move a:b/reserved=0..9": "a has only 8",
    "--move a:b/reserved=0..2 --sweep a/spot/cpu=0..2": "takes one quota or move",
    "--move 0..2": "write FROM:TO",
}


@pytest.mark.parametrize(("args", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_in_the_arguments(args, message):
    with pytest.raises(UserError, match=message):
        run("plan", *args.split(), objects=RECLAIMED)


def test_clusters_of_one_name_go_by_their_kind():
    objects = [*APART, manifest("a1"), manifest("a1", kind=kinds.RAY_JOB)]
    with pytest.raises(UserError, match="must be one of raycluster/a1, rayjob/a1"):
        run("plan", "--replicas=a1/spot=1", objects=objects)
    clusters = data("plan", "--replicas=rayjob/a1/spot=1", objects=objects)["clusters"]
    assert list(map(summary, clusters)) == ["0,0>0,0", "0,0>0,1"]


def test_jobs_that_have_ended_are_left_out():
    ended = {"status": {"jobDeploymentStatus": "Complete"}}
    jobs = [runs(name, 8, kind=kinds.RAY_JOB) | ended for name in ("a1", "a2")]
    (cluster,) = data("plan", objects=[*APART, *jobs, manifest("a3", 8)])["clusters"]
    assert summary(cluster) == "0,0>8,0"
    with pytest.raises(UserError, match="have ended; name one"):
        run("plan", objects=[*APART, *jobs])


def test_the_api_returns_what_the_command_prints(tmp_path):
    (file := tmp_path / "all.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": RECLAIMED})
    )
    assert api.plan(file, moves={"a:b/reserved": 4}) == data(
        "plan", "--move", "a:b/reserved=4", objects=RECLAIMED
    )
