import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged
from tests.support.explain import GPU, anywhere, data, holder, queue, ray, run, stored
from tests.support.seeded import seeded

RESERVED, SPOT = Group("reserved", priority=10, max=20), Group("spot", priority=1, max=20)
GPUS = {"big": {"cpu": 99, GPU: 4}, "small": {"cpu": 99, GPU: 99}, "spot": 99}
BIG, SMALL = (
    Group("big", priority=10, size={"cpu": 1, GPU: 4}),
    Group("small", priority=5, size={GPU: 1, "cpu": 1}),
)
TEAMS = [
    *queue(cohortName="lab"),
    *queue({"reserved": 4}, "other", cohortName="lab", lending={"reserved": 1}),
]


def ends(objects, args):
    groups = data("plan", *args.split(), objects=objects)["groups"]
    return {name: (each["admitted"], each["afterFallback"]) for name, each in groups.items()}


def running(replicas):
    return stored(ray(Group("reserved", priority=10, replicas=replicas), SPOT))


# The input, the arguments, and for each group in order what is admitted and what runs in the end.
CASES = {
    "fits": ([*queue(), ray()], "--replicas reserved=2", [(2, 2), (0, 0)]),
    "falls back": ([*queue(), ray()], "--replicas reserved=5", [(2, 2), (0, 3)]),
    "pod mode": ([*queue(), ray(mode="pod")], "--replicas reserved=5", [(2, 2), (0, 3)]),
    "a RayJob": ([*queue(), ray(kind=kinds.RAY_JOB)], "--replicas reserved=5", [(2, 2), (0, 3)]),
    "a RayService": ([*queue(), ray(kind=kinds.RAY_SERVICE)], "--replicas reserved=5", [(2, 2), (0, 3)]),
    "no Kueue": ([ray(mode=None)], "--replicas reserved=5", [(5, 5), (0, 0)]),
    "on top of what was asked": ([*queue(), ray()], "--replicas reserved=5,spot=1", [(2, 2), (1, 4)]),
    "the fallback is full too": ([*queue(), ray()], "--replicas reserved=15", [(2, 2), (0, 8)]),
    "within maxReplicas": (
        [*queue(), ray(RESERVED, Group("spot", max=1))],
        "--replicas reserved=5",
        [(2, 2), (0, 1)],
    ),
    "past its own maxReplicas": (
        [*queue(), ray(Group("reserved", max=1), SPOT)],
        "--replicas reserved=3",
        [(1, 1), (0, 2)],
    ),
    "by priority": (
        [*queue({"reserved": 2, "spot": 8, "paid": 1}), ray(RESERVED, SPOT, Group("paid", priority=5))],
        "--replicas reserved=5",
        [(2, 2), (0, 2), (0, 1)],
    ),
    "shared quota goes by priority": (
        [*queue({"spot": 3}), ray(SPOT, Group("first", priority=5, pool="spot"))],
        "--replicas spot=2,first=2",
        [(1, 1), (2, 2)],
    ),
    "whole replicas": (
        [*queue({"reserved": 3, "spot": 8}), ray(Group("reserved", priority=9, hosts=2), SPOT)],
        "--replicas reserved=3",
        [(1, 1), (0, 4)],
    ),
    "whole replicas in pod mode": (
        [
            *queue({"reserved": 3}),
            ray(Group("reserved", priority=9, hosts=2), Group("odd", pool="reserved"), mode="pod"),
        ],
        "--replicas reserved=2",
        [(1, 1), (0, 1)],
    ),
    "GPUs are counted": ([*queue(GPUS), ray(BIG, SMALL, SPOT)], "--replicas big=3", [(1, 1), (0, 8), (0, 0)]),
    "a GPU replica is no CPU replica": ([*queue(GPUS), ray(BIG, SPOT)], "--replicas big=3", [(1, 1), (0, 0)]),
    "CPU work spares GPUs": (
        [*queue(GPUS | {"reserved": 0}), ray(RESERVED, SMALL, SPOT)],
        "--replicas reserved=2",
        [(0, 0), (0, 0), (0, 2)],
    ),
    "Ray's own count of CPUs": (
        [*queue(), ray(RESERVED, Group("spot", spec={"rayStartParams": {"num-cpus": "2"}}))],
        "--replicas reserved=5",
        [(2, 2), (0, 2)],
    ),
    "the first admission sticks": (
        [*queue({"reserved": 2}), ray(anywhere("any"))],
        "--replicas any=4 --set system/cpu=3",
        [(1, 1)],
    ),
    "pod mode does not stick": (
        [*queue({"reserved": 2}), ray(anywhere("any"), mode="pod")],
        "--replicas any=4 --set system/cpu=3",
        [(3, 3)],
    ),
    "refused as a whole": ([*queue(), ray(Group("reserved", replicas=4), SPOT)], "", [(2, 0), (0, 0)]),
    "a neighbour's Workload": (
        [*queue(), holder("etl", "main", "reserved", 1), ray()],
        "--replicas reserved=2",
        [(1, 1), (0, 1)],
    ),
    "a neighbour in the status": (
        [*queue(reserved={"reserved": 1}), ray()],
        "--replicas reserved=2",
        [(1, 1), (0, 1)],
    ),
    "a neighbour's pod": (
        [*queue(), builders.neighbour("n", "i", "reserved", 1, {builders.QUEUE_LABEL: "main"}), ray()],
        "--replicas reserved=2",
        [(1, 1), (0, 1)],
    ),
    "a neighbour's manifest": (
        [*queue(), ray(), ray(Group("reserved", replicas=1), name="n")],
        "ray --replicas reserved=2",
        [(1, 1), (0, 1)],
    ),
    "a neighbour grows first": (
        [*queue(), ray(), ray(name="n")],
        "ray --replicas reserved=2,n/reserved=2",
        [(0, 0), (0, 2)],
    ),
    "its own use is not counted twice": (
        [*queue({"reserved": 4, "spot": 8}, reserved={"reserved": 3}), running(2)],
        "--replicas reserved=4",
        [(3, 3), (0, 1)],
    ),
    "a cut stops nothing that runs": ([*queue(), running(2)], "--set reserved/cpu=0", [(2, 2), (0, 0)]),
    "a shrink": ([*queue(), running(2)], "--replicas reserved=1", [(1, 1), (0, 0)]),
    "a dump taken while it waits": ([*queue(reserved={"reserved": 2}), running(5)], "", [(2, 2), (0, 3)]),
    "preemption": (
        [
            *queue(preemption={"withinClusterQueue": "LowerPriority"}),
            holder("low", "main", "reserved", 2, -1),
            ray(),
        ],
        "--replicas reserved=3",
        [(2, 2), (0, 1)],
    ),
    "borrowing": ([*TEAMS, ray()], "--replicas reserved=9", [(3, 3), (0, 6)]),
    "a nominal quota": ([*TEAMS, ray()], "--replicas reserved=9 --set reserved/cpu=5", [(6, 6), (0, 3)]),
    "more quota": ([*queue(), ray()], "--replicas reserved=9 --set reserved/cpu=+3", [(5, 5), (0, 4)]),
    "more replicas": ([*queue(), running(2)], "--replicas reserved=+3", [(2, 2), (0, 3)]),
    "a borrowing limit": (
        [*TEAMS, ray()],
        "--replicas reserved=9 --set reserved/cpu.borrowingLimit=0",
        [(2, 2), (0, 7)],
    ),
    "no lending limit": (
        [*TEAMS, ray()],
        "--replicas reserved=9 --set other/reserved/cpu.lendingLimit=none",
        [(6, 6), (0, 3)],
    ),
    "a cohort's quota": (
        [*TEAMS, ray()],
        "--replicas reserved=9 --set cohort/lab/reserved/cpu=2",
        [(5, 5), (0, 4)],
    ),
    "a resource with a slash": ([*queue(GPUS), ray(BIG)], f"--replicas big=3 --set big/{GPU}=8", [(2, 2)]),
}


@pytest.mark.parametrize(("objects", "args", "want"), CASES.values(), ids=list(CASES))
def test_plan(objects, args, want):
    assert list(ends(objects, args).values()) == want


@pytest.mark.parametrize(
    ("options", "cpu"),
    [
        ({}, 1500),
        ({"mode": "pod"}, 1500),
        ({"cluster": {"autoscalerOptions": {"resources": {"limits": {"cpu": 2}}}}}, 3000),
        ({"kind": kinds.RAY_JOB, "spec": {"submissionMode": None}}, 2000),
        ({"kind": kinds.RAY_JOB, "spec": {"submissionMode": "SidecarMode"}}, 2000),
    ],
)
def test_the_head_costs_its_sidecars_and_submitter(options, cpu):
    objects = [*queue({}), ray(Group("system"), **options)]
    points = data("plan", "--sweep", f"system/cpu={cpu - 1}m,{cpu}m", objects=objects)["points"]
    assert [point["starts"] for point in points] == [False, True]


@seeded(20)
@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 11))
def test_the_modes_agree_and_every_replica_is_accounted_for(reserved, spot, wanted):
    for mode in "elastic", "pod":
        objects = [*queue({"reserved": reserved, "spot": spot}), ray(mode=mode)]
        first, second = data("plan", "--replicas", f"reserved={wanted}", objects=objects)["groups"].values()
        assert first["admitted"] == min(wanted, reserved)
        assert second["afterFallback"] == min(spot, wanted - first["admitted"])
        assert first["afterFallback"] + second["afterFallback"] + first["waiting"] == wanted


def test_kueues_configuration_changes_the_cost(tmp_path):
    config = tmp_path / "kueue.yaml"
    config.write_text("kind: Configuration\nresources: {excludeResourcePrefixes: [cpu]}")
    assert ends([*queue(), ray()], f"--replicas reserved=5 --kueue-config {config}")["reserved"] == (5, 5)


def test_v1beta1_and_foreign_kinds():
    text = json.dumps(TEAMS).replace("v1beta2", "v1beta1").replace("cohortName", "cohort")
    foreign = {
        "apiVersion": "other.io/v1",
        "kind": "Workload",
        "metadata": {"name": "x"},
        "spec": {"podSets": 1},
    }
    assert ends([*json.loads(text), foreign, ray()], "--replicas reserved=9")["reserved"] == (3, 3)


MISTAKES = {
    "--replicas reserved": "write GROUP=N",
    "--replicas reserved=-1": "write GROUP=N",
    "--replicas gpu=1": "its groups are reserved, spot",
    "--replicas other/spot=1": "must be one of default/ray",
    "nobody": "named 'nobody' in the input; there is ray",
    "--set reserved/cpu": r"write \[QUEUE/\]FLAVOR",
    "--set reserved=3": "such as main/reserved/cpu, main/reserved/memory",
    "--set main/reservd/cpu=3": "such as main/reserved/cpu",
    "--set reserved/cpu=lots": "not a quantity",
    "--set reserved/cpu=-1": "cannot be negative",
    "--set reserved/cpu.borrowingLimit=1": "outside a cohort",
    "--set reserved/cpu.borrowingLimit=+1": "no borrowingLimit to add to",
    "--sweep reserved/cpu=8..0": "FROM must not be above TO",
    "--sweep reserved/cpu=0...8": "write the range as FROM..TO",
    "--sweep reserved/memory=16..64Gi:16Gi": "FROM has no unit; write 16Gi",
    "--sweep reserved/cpu=0..8:0": "STEP must be above 0",
    "--sweep reserved/cpu=0..9999999999999999999:1m": "more than 200 values",
    "--sweep reserved/cpu=1,2 --sweep spot/cpu=1,2": "takes one quota",
    "--plot a.svg": "draws a sweep",
    "--sweep reserved/cpu=1,2 --plot a.png": "name the file a.svg",
}


@pytest.mark.parametrize(("args", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_in_the_arguments(args, message):
    with pytest.raises(UserError, match=message):
        run("plan", *args.split(), objects=[*queue(), ray()])


BAD_JOB = ray(Group("spot", size="one"), kind=kinds.RAY_JOB, name="bad")
BAD_INPUTS = {
    "none": (queue(), "no RayCluster, RayJob or RayService in the input"),
    "no queues": ([ray()], "LocalQueue main does not exist.*with -f"),
    "no flavor": ([*queue(), ray(Group("tpu"))], "no flavor of ClusterQueue main accepts group tpu"),
    "a bad quota": (
        [*queue({"reserved": "two"}), ray()],
        r"input:1: ClusterQueue main: spec.resourceGroups\[0\].flavors\[1\].resources\[0\].nominalQuota",
    ),
    "a bad parent": (
        [*queue(), BAD_JOB],
        r"RayJob default/bad: spec.rayClusterSpec.workerGroupSpecs\[0\].template",
    ),
    "a bad gate": (
        [ray(Group("a", spec={"scaleStrategy": {"scaleGate": 5}}), enabled=False)],
        "scaleGate: reads as 5",
    ),
    "a misspelt kind": ([*queue(), ray() | {"kind": "Raycluster"}], "kind: 'Raycluster' is misspelt"),
    "a wrong API": ([*queue(), ray() | {"apiVersion": "ray.io"}], "apiVersion: 'ray.io' has no RayCluster"),
    "a group twice": ([*queue(), ray(SPOT, SPOT, enabled=False)], r"workerGroupSpecs\[1\].groupName"),
}


@pytest.mark.parametrize(("objects", "message"), BAD_INPUTS.values(), ids=list(BAD_INPUTS))
def test_a_mistake_in_the_input(objects, message):
    with pytest.raises(UserError, match=message):
        run("plan", objects=objects)


def test_a_bad_neighbour_is_left_out_with_a_warning():
    result = run("plan", "ray", "--replicas", "reserved=3", objects=[*queue(), BAD_JOB, ray()])
    assert "left out standard input:1: RayJob default/bad" in result.stderr
    assert "falls back to 1 replica of spot" in result.stdout


def test_a_sweep_as_a_table_csv_and_plot(tmp_path):
    args = ["--replicas", "reserved=10", "--sweep", "reserved/cpu=0..10:5"]
    objects = [*queue(), ray()]
    lines = run("plan", *args, "--plot", tmp_path / "p.svg", objects=objects).stdout.splitlines()
    assert [line.split() for line in lines[1:]] == [
        ["main/reserved/cpu", "reserved", "spot", "WAITING", "GATED"],
        ["0", "0", "8", "2", "reserved,spot"],
        ["5", "5", "5", "0", "reserved"],
        ["10", "10", "0", "0", "-"],
    ]
    rows = csv.DictReader(run("plan", *args, "-o", "csv", objects=objects).stdout.splitlines())
    assert [row["spot.afterFallback"] for row in rows] == ["8", "5", "0"]
    bars = ElementTree.parse(tmp_path / "p.svg").findall(".//{*}rect/{*}title")
    assert [bar.text for bar in bars] == [
        *("reserved: 5 at 5", "reserved: 10 at 10"),
        *("spot: 8 at 0", "spot: 5 at 5"),
        "waiting for quota: 2 at 0",
    ]


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ("memory=0..2Gi", ["0", "1Gi", "2Gi"]),
        ("memory=1Gi..2Gi:512Mi", ["1Gi", "1536Mi", "2Gi"]),
        ("cpu=1..1500m:500m", ["1", "1500m"]),
        ("cpu=+0..+4:2", ["2", "4", "6"]),
        ("cpu=0..+1", ["0", "1", "2", "3"]),
    ],
)
def test_the_values_of_a_sweep(given, want):
    points = data("plan", "--sweep", f"reserved/{given}", objects=[*queue(), ray()])["points"]
    assert [point["value"] for point in points] == want


def test_names_stay_text(tmp_path):
    name = "=1+[red]<b>\x1b[2J"
    objects = [*queue(), merged(ray(Group(name, pool="spot", replicas=1)), {"metadata": {"name": name}})]
    shown = r"=1+[red]<b>\x1b[2J"
    assert run("plan", objects=objects).stdout.splitlines()[2].startswith(shown)
    assert run("plan", "-o", "csv", objects=objects).stdout.splitlines()[1].startswith(f"'{shown},")
    run("plan", "--sweep", "spot/cpu=1,2", "--plot", tmp_path / "p.svg", objects=objects)
    assert shown in [each.text for each in ElementTree.parse(tmp_path / "p.svg").findall(".//{*}text")]


@pytest.mark.parametrize("command", ["plan", "doctor"])
def test_files_need_neither_a_kubeconfig_nor_the_client_library(command, tmp_path):
    (tmp_path / "all.yaml").write_text("---\n".join(map(dump_yaml, [*queue(), ray()])))
    argv = [sys.executable, "-X", "importtime", "-m", "scalegate.cli", command, "-f", tmp_path]
    done = subprocess.run(argv, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True)
    assert not {"kubernetes", "kopf", "ray"} & {line.split()[-1] for line in done.stderr.splitlines()}
