"""`scalegate experiment --context` beside real queues. The examples cover what it measures."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from scalegate.kube import kinds
from scalegate.sandbox.builders import merged
from scalegate.sandbox.waiting import wait_for
from tests.support.scene import Group

CLUSTER_WIDE = (kinds.CLUSTER_QUEUE, kinds.COHORT, kinds.FLAVOR)


def dump(scene):
    """The scene's queues, as `kubectl get -o json` gives them."""
    shared = [each for kind in CLUSTER_WIDE for each in scene.client.list(kind)]
    own = [each for each in shared if each["metadata"]["name"].startswith(scene.namespace)]
    return own + scene.client.list(kinds.LOCAL_QUEUE, scene.namespace)


@pytest.fixture
def start(scene, tmp_path):
    """Starts the command on the scene's queues and a cluster. Gives the process and its run's selector."""
    scene.cohort("all")
    scene.queue({"reserved": 2, "spot": 8}, cohort="all")
    kubeconfig = scene.backend.kubeconfig
    context = yaml.safe_load(kubeconfig.read_text())["current-context"]

    def start(cluster, *steps, **more):
        cluster["metadata"]["namespace"] = scene.namespace
        listed = {"apiVersion": "v1", "kind": "List", "items": [*dump(scene), cluster]}
        (tmp_path / "live.json").write_text(json.dumps(listed))
        scenario = {"apiVersion": "scalegate.dev/v1", "kind": "Scenario", "manifests": "live.json"}
        scenario |= {"timers": {"autoscalerInterval": "1s"}, "steps": steps, **more}
        (tmp_path / "s.json").write_text(json.dumps(scenario))
        flags = [f"--kubeconfig={kubeconfig}", f"--context={context}", f"--out={tmp_path}"]
        argv = [sys.executable, "-m", "scalegate.cli", "experiment", tmp_path / "s.json", *flags]
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        line = process.stderr.readline()
        assert "labelled" in line, line + process.stderr.read()
        return process, re.search(r"labelled (\S+)", line)[1]

    with contextlib.ExitStack() as stack:
        yield start


def assert_cleaned_up(client, selector):
    assert [
        each for kind in (*CLUSTER_WIDE, kinds.RAY_CLUSTER) for each in client.list(kind, None, selector)
    ] == []
    assert all(
        "deletionTimestamp" in each["metadata"] for each in client.list(kinds.NAMESPACE, None, selector)
    )


def test_it_plays_on_copies_and_leaves_the_real_queues_alone(scene, start, tmp_path):
    scene.queue({"reserved": 2, "spot": 8}, cohort="all", preemption={"withinClusterQueue": "LowerPriority"})
    scene.neighbour("reserved", 2)  # the real quota is full
    scene.wait_for(scene.reservation, "the queue's status")
    before = {each["metadata"]["uid"]: each["metadata"]["generation"] for each in dump(scene)}
    cluster = scene.ray_cluster(Group("reserved", priority=10), Group("spot", priority=1), mode="pod")
    more = {"queue": scene.unique("main"), "flavor": scene.unique("reserved"), "resource": "cpu"}
    urgent = {"flavor": scene.unique("spot"), "requests": {"cpu": 7}, "priority": 100}
    process, selector = start(
        cluster,
        {"quota": more | {"nominalQuota": 3}, "demand": {"count": 5}},
        {"quota": more | {"nominalQuota": 2}, "neighbour": urgent},
    )
    output, errors = process.communicate()

    assert process.returncode == 0, errors
    assert "reserved=3 spot=2" in output
    outcome, squeezed = json.loads((tmp_path / "result.json").read_text())["variants"][0]["outcomes"]
    assert outcome["settled"]
    assert outcome["clusters"]["ray"]["waiting"] == 0
    assert (outcome["preemptions"], squeezed["preemptions"]) == ({}, {"ray": 1})
    assert re.search(r"reserved=3 spot=1, 1 waiting, preempted\n.*Preemptions +1\n", output, re.DOTALL)
    assert f"holds up to 1 more cpu of flavor {scene.unique('reserved')} than" in output
    assert {each["metadata"]["uid"]: each["metadata"]["generation"] for each in dump(scene)} == before
    assert scene.reservation() == {"reserved": 2}
    assert_cleaned_up(scene.client, selector)


def test_stock_ray_falls_back_only_after_its_allocate_timeout(scene, start, tmp_path):
    cluster = scene.ray_cluster(Group("reserved", priority=10), Group("spot", priority=1))
    stock = {"name": "stock", "scalegate": False}
    # Longer than the quiet time that ends a step, so the step has to wait for it.
    tuned = {"name": "tuned", "scalegate": False, "allocateTimeout": "10s"}
    process, _ = start(cluster, {"demand": {"count": 4}}, variants=[stock, tuned])
    _, errors = process.communicate()

    assert process.returncode == 0, errors
    variants = json.loads((tmp_path / "result.json").read_text())["variants"]
    ends = [each["outcomes"][0]["clusters"]["ray"] for each in variants]
    assert [(each["groups"]["spot"]["running"], each["waiting"]) for each in ends] == [(0, 4), (4, 0)]


@pytest.mark.long
def test_a_scenario_takes_nodes_away_and_sets_a_resource_quota(scene, start, tmp_path):
    def nodes(count):
        return {"flavor": scene.unique("reserved"), "count": count, "allocatable": {"cpu": 1}}

    # Only the reserved pods ask for a disk, so a ResourceQuota on disks leaves spot as a way out.
    reserved = Group("reserved", priority=10, size={"cpu": 1, "example.com/disk": 1})
    scene.queue({"reserved": {"cpu": 8, "example.com/disk": 8}, "spot": 8}, cohort="all")
    steps = [
        {"demand": {"count": 4}},
        {"nodes": nodes(2)},
        {
            "nodes": nodes(8),
            "resourceQuota": {"hard": {"requests.example.com/disk": 3}},
            "demand": {"count": 7},
        },
    ]
    timers = {"autoscalerInterval": "1s", "unschedulableAfter": "3s"}
    process, selector = start(scene.ray_cluster(reserved, Group("spot", priority=1)), *steps, timers=timers)
    _, errors = process.communicate()

    assert process.returncode == 0, errors
    (variant,) = json.loads((tmp_path / "result.json").read_text())["variants"]
    ends = [each["clusters"]["ray"]["groups"] for each in variant["outcomes"]]
    assert [
        (each["reserved"]["running"], each["spot"]["running"], each["reserved"]["reason"]) for each in ends
    ] == [
        (4, 0, None),
        (2, 2, "NoCapacity"),
        (3, 4, "ResourceQuotaExceeded"),
    ], errors
    assert (
        max(each["clusters"]["ray"]["groups"]["reserved"]["unschedulable"] for each in variant["samples"])
        == 2
    )
    assert_cleaned_up(scene.client, selector)


@pytest.mark.long
def test_a_scenario_compares_moving_back_and_borrowing_last(scene, start, tmp_path):
    scene.queue({"reserved": 4}, "lender", cohort="all")
    more = {"queue": scene.unique("main"), "flavor": scene.unique("reserved"), "resource": "cpu"}
    steps = [
        {"demand": [{"count": 3}, {"name": "stream", "count": 1, "tasks": True}]},
        {"quota": more | {"nominalQuota": 4}},
    ]
    variants = [{"name": "today"}, {"name": "both", "returnAfter": "0s", "borrowing": "last"}]
    timers = {"autoscalerInterval": "1s", "steadyRoom": "1s"}
    process, _ = start(scene.ray_cluster(), *steps, variants=variants, timers=timers)
    _, errors = process.communicate()

    assert process.returncode == 0, errors
    ends = [
        [
            tuple(group["running"] for group in each["clusters"]["ray"]["groups"].values())
            for each in variant["outcomes"]
        ]
        for variant in json.loads((tmp_path / "result.json").read_text())["variants"]
    ]
    # The actors come first, so one of them and the stream are in spot. Only the stream moves.
    assert ends == [[(4, 0), (4, 0)], [(2, 2), (3, 1)]], errors


@pytest.mark.sandbox_only
def test_an_installed_controller_leaves_an_experiments_cluster_alone(scene, controller):
    scene.queue()
    scene.start(scene.ray_cluster(name="real"))
    labelled = {"metadata": {"labels": {"scalegate.dev/experiment": "run"}}}
    scene.start(merged(scene.ray_cluster(name="baseline"), labelled))
    scene.scale({"reserved": 4}, "baseline")
    scene.wait_for(scene.refused, "the baseline's refusal")
    scene.scale({"reserved": 4}, "real")
    scene.wait_for(lambda: scene.gates("real"), "the other cluster's gate")
    scene.holds(lambda: not scene.gates("baseline"), 1, "the baseline without a gate")


def test_ctrl_c_cleans_up(scene, start):
    process, selector = start(scene.ray_cluster(Group("reserved", replicas=1, min=1)), {"hold": "1h"})
    pods = wait_for(lambda: scene.client.list(kinds.POD, None, selector), "a pod", 180)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()

    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert {pod["spec"]["schedulerName"] for pod in pods} == {"scalegate-experiment"}
    assert_cleaned_up(scene.client, selector)


def test_a_manifest_that_the_cluster_refuses_is_named_and_the_rest_is_cleaned_up(scene, start):
    process, selector = start(scene.ray_cluster(Group("head", pool="spot")), {"hold": "1s"})
    _, errors = process.communicate()

    assert process.returncode == 1
    assert re.search(rf"error: \S*live.json:1: RayCluster {scene.namespace}/ray: .*groupName", errors), errors
    assert_cleaned_up(scene.client, selector)


@pytest.mark.own_sandbox
def test_it_starts_a_sandbox_by_default_and_says_why_work_waits(tmp_path):
    scenario = """
        apiVersion: scalegate.dev/v1
        kind: Scenario
        timers: {autoscalerInterval: 0.5s}
        variants: [{name: stock, scalegate: false}]
        steps:
        - demand:
          - {count: 2, resources: {CPU: 4}, placementGroup: PACK}
          - {name: other, count: 1, resources: {TPU: 1}}
    """
    manifests = Path(__file__).parents[2] / "examples/reserved-to-spot/manifests"
    argv = [sys.executable, "-m", "scalegate.cli", "experiment", "-", "-f", manifests]
    done = subprocess.run(argv, input=scenario, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "reserved=2 spot=0, 1 waiting" in done.stdout
    assert "work on train fits no worker group" in (tmp_path / "experiment/report.html").read_text()
