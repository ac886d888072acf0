"""What `simulate` makes of its files and flags, and what it refuses."""

from pathlib import Path

import pytest

from scalegate.errors import UserError
from scalegate.explain.plan.quota_changes import Figure
from scalegate.sandbox.builders import merged
from scalegate.simulation import load
from scalegate.simulation.question.asking import ask
from scalegate.simulation.question.variants import Changes
from tests.support.explain import GPU, ray, run
from tests.support.simulate import HEADER, fleet, write

WIDE = f"{HEADER},kind,queue,flavor,job,after,set"
RAY, JOB = ("default", "ray"), ("default", "job")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def asked(*rows, header=WIDE, objects=None, prices=None, **changes):
    write(*rows, header=header, objects=objects)
    if prices is not None:
        Path("p.yaml").write_text(prices)
    files = {"trace": "t.csv", "scenario": None, "prices": None if prices is None else "p.yaml"}
    return ask(["fleet.json"], **files, changes=Changes(**changes))


def items(count=2, tasks=True, gang=None, **resources):
    return load.Items(count=count, resources=resources, tasks=tasks, gang=gang)


def demand(work):
    return load.Demand(at=5, cluster=RAY, items=work, duration=60)


PODS = load.Pods(queue=("default", "other"), count=2, requests={GPU: 1}, flavor="reserved")
SETTING = Figure("ClusterQueue", "main", "spot", "cpu"), 3000
ROWS = {
    "tasks": ("5,60,ray,2,1", demand(items(GPU=1))),
    "with its namespace": ("5,60,default/ray,2,1", demand(items(GPU=1))),
    "actors": ("5,60,ray,2,0.5,Actors", demand(items(tasks=False, GPU=0.5))),
    "a gang": ("5,60,ray,2,1,gang", demand(items(tasks=False, gang="PACK", GPU=1))),
    "a driver": ("5,60,ray,,,driver", demand(items(1, tasks=False))),
    "a job": ("5,60,job,2,1", load.Job(at=5, manifest=JOB, items=items(GPU=1), duration=60)),
    "a job with a name": (
        "5,60,job,2,1,,,,j7",
        load.Job(at=5, manifest=JOB, items=items(GPU=1), duration=60),
    ),
    "a job that only runs": ("5,60,job,1", load.Job(at=5, manifest=JOB, items=items(0), duration=60)),
    "pods": ("5,60,x,2,1,pod,other,reserved", load.OtherWork(at=5, pods=PODS, duration=60, name="x")),
    "a cluster's life": ("5,60,ray,,,cluster", load.Life(at=5, cluster=RAY, duration=60)),
    "a quota": ("5,0,,,,quota,,,,,main/spot/cpu=3", load.QuotaChange(at=5, settings=(SETTING,))),
    "a gap": ("5,60,,,,gap", load.Gap(at=5, duration=60)),
}


@pytest.mark.parametrize(("row", "want"), ROWS.values(), ids=list(ROWS))
def test_each_kind_of_row(row, want):
    question = asked(row)
    assert (question.staged.load.rows, question.notes) == ((want,), [])


def test_kubernetes_name_for_a_gpu_is_rays():
    question = asked("5,60,ray,2,1", header=HEADER.replace("GPU", GPU))
    assert question.staged.load.rows == (demand(items(GPU=1)),)


def test_a_recorded_job_gets_its_parts_and_one_that_had_not_ended_is_left_out():
    question = asked("9,20,job,2,1,,,,a,4", "5,60,job,,,job,,,a", "9,20,job,2,1,,,,b,4")
    (job,) = question.staged.load.rows
    assert job.more == (load.Part(after=4, items=items(GPU=1), duration=20),)
    assert "t.csv: row 4, column job: its job has no row" in question.notes[0]


def test_a_resource_that_no_group_offers_is_named():
    question = asked("0,1,ray,1,1,1,1", "0,1,ray,1,1,1", header=f"{HEADER},TPU,FPGA")
    assert question.notes == [
        "t.csv: column 'FPGA' is left out, since no worker group or queue has such a resource",
        "t.csv: row 2, column TPU: no worker group of ray offers TPU (and 1 more row)",
    ]


BAD_ROWS = {
    "no rows": ("", "t.csv: has no work"),
    "misspelt cluster": ("0,1,rayy,1,1", "row 2, column cluster: .* 'rayy'; write ray$"),
    "no cluster": ("0,1,,1,1", "row 2, column cluster: there are several"),
    "no resource": ("0,1,ray,1", "row 2, column CPU: the row asks for no resource"),
    "only counts of 0": ("0,1,ray,0,1", "every row has a count of 0"),
    "several jobs in a row": ("0,1,job,3", "row 2, column count: .* a row for each job"),
    "a cluster as a job": ("0,1,ray,1,1,job", "column kind: ray is a RayCluster"),
    "pods without a queue": ("0,1,x,1,1,pod", "column queue: .* write one of default/main, default/other"),
    "unknown flavor": ("0,1,x,1,1,pod,main,h100", "column flavor: ClusterQueue main has no flavor 'h100'"),
    "unknown quota": ("0,0,,,,quota,,,,,main/h100/cpu=3", "row 2, column set: .*no such quota"),
}


@pytest.mark.parametrize(("row", "message"), BAD_ROWS.values(), ids=list(BAD_ROWS))
def test_a_row_that_does_not_fit_the_manifests(row, message):
    with pytest.raises(UserError, match=message):
        asked(row)


@pytest.mark.parametrize("kind", ["LocalQueue", "ClusterQueue", "ResourceFlavor"])
def test_a_missing_object_is_named(kind):
    with pytest.raises(UserError, match=f"its {kind} \\w+ is not in the manifests; add it"):
        asked("0,1,ray,1,1", objects=[each for each in fleet() if each["kind"] != kind])


def test_a_broken_queue_and_pods_that_it_could_never_admit_stop_nothing():
    objects = [*fleet(), ray(name="lost", queue="gone")]
    question = asked("0,1,ray,1,1", "0,1,x,1,1,pod,gone", objects=objects)
    assert len(question.staged.load.rows) == 1
    assert "default/lost: its LocalQueue gone is not in the manifests, so Kueue admits" in question.notes[0]
    assert "row 3, column queue: the manifests have no LocalQueue 'gone'" in question.notes[1]


def test_a_bad_cluster_stops_only_a_trace_that_names_it():
    objects = [*fleet(), merged(ray(name="bad"), {"spec": 5})]
    assert "RayCluster default/bad" in asked("0,1,ray,1,1", objects=objects).notes[0]
    with pytest.raises(UserError, match=r"row 2, column cluster: .*RayCluster default/bad: spec"):
        asked("0,1,bad,1,1", objects=objects)


BAD_PRICES = {
    "empty": ("", "is no price list"),
    "a currency sign": ("flavors: {spot: {perHour: {cpu: $1}}}", r"spot.perHour.cpu: '\$1' is no price"),
    "a decimal comma": ("flavors: {spot: {perHour: {cpu: '1,5'}}}", "with a point"),
    "a decimal comma in braces": ("flavors: {spot: {perHour: {cpu: 1,5}}}", "spot.perHour"),
    "negative": ("flavors: {spot: {perHour: {cpu: -1}}}", "-1 is no price"),
    "not a number": ("flavors: {spot: {perHour: {cpu: n/a}}}", "is no price"),
    "no value": ("flavors: {spot: {perHour: {cpu: }}}", "cpu: is empty"),
    "misspelt flavor": (
        "flavors: {resevred: {perHour: {cpu: 1}}}",
        "no queue has such a flavor; write reserved",
    ),
    "Ray's name": ("flavors: {spot: {perHour: {GPU: 1}}}", "no such resource; write nvidia.com/gpu$"),
    "misspelt field": ("flavors: {spot: {perHour: {}, paidIfUnused: true}}", "write paidWhenUnused"),
}


@pytest.mark.parametrize(("prices", "message"), BAD_PRICES.values(), ids=list(BAD_PRICES))
def test_a_bad_price_is_named(prices, message):
    with pytest.raises(UserError, match=f"^p.yaml: .*{message}"):
        asked("0,1,ray,1,1", prices=prices)


def test_a_sweep_makes_a_variant_for_each_value():
    for changes, names in (
        ({"moves": ["other:main=2,4"]}, ["today", "move 2", "move 4"]),
        ({"sweeps": ["main/spot/cpu=0..8:8"], "compare_stock": True}, ["today", "at 0", "at 8", "stock Ray"]),
    ):
        assert [each.name for each in asked("0,1,ray,1,1", **changes).staged.variants] == names


BAD_FLAGS = {
    "too many values": (["--move", "other:main/reserved/cpu=0..9"], "keep to 8"),
    "two sweeps": (["--move", "other:main=1,2", "--sweep", "main/spot/cpu=1,2"], "only one"),
    "a limit outside a cohort": (["--set", "main/spot/cpu.borrowingLimit=1"], "outside a cohort"),
    "a report over the trace": (["--report", "t.csv"], "name the file t.html"),
    "a report in no folder": (["--report", "no/r.html"], "cannot write in no"),
    "a trace as the argument": (["t.csv"], "pass it with --trace"),
}


@pytest.mark.parametrize(("flags", "message"), BAD_FLAGS.values(), ids=list(BAD_FLAGS))
def test_a_bad_flag_is_refused_before_the_replay(flags, message):
    with pytest.raises(UserError, match=message):
        run("simulate", *write("0,1,ray,1,1"), *flags)
