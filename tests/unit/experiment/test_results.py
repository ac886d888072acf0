"""When a step has settled, what is measured, and how it is shown."""

import json
import re
from html.parser import HTMLParser

import pytest

from scalegate.charts.svg import ticks
from scalegate.experiment import summary
from scalegate.experiment.measures import measure, time_to_capacity
from scalegate.experiment.observing import Doubt, Look, Settling
from scalegate.experiment.report import render
from scalegate.experiment.result import (
    ClusterState,
    GroupState,
    Outcome,
    QuotaState,
    Result,
    Sample,
    StepRecord,
    VariantRecord,
)


def sample(at, waiting=0, reserved=0, spot=0, name="ray", nominal=4):
    groups = {name: GroupState(running=reserved, allow=2 if spot else None), "spot": GroupState(running=spot)}
    cluster = ClusterState(state="running", demand=waiting + reserved + spot, waiting=waiting, groups=groups)
    quota = [
        QuotaState(queue=name, flavor=name, resource="memory", nominal=100, used=reserved),
        QuotaState(queue=name, flavor=name, resource="cpu", nominal=nominal, used=reserved),
        QuotaState(queue=name, flavor="system", resource="cpu", nominal=4, used=1),
    ]
    return Sample(at=at, clusters={name: cluster}, quota=quota)


def result(name="ray", rows=((0, 0, 0, 0), (1, 5, 0, 0), (4, 0, 2, 3)), nominal=4):
    samples, ranks = [sample(*row, name, nominal) for row in rows], {name: {name: 10, "spot": 1}}
    seconds = time_to_capacity(samples, 0, 10)
    outcomes = [Outcome(settled=True, time_to_capacity=seconds, clusters=samples[-1].clusters)]
    measures = measure(samples, outcomes, ranks, 10)
    variant = VariantRecord(
        name=name, scalegate=True, changes=[name], measures=measures, outcomes=outcomes, samples=samples
    )
    return Result(
        title=name,
        started_at="2026-01-01T00:00:00Z",
        seconds=10,
        versions={"kubernetes": name},
        timers={},
        notes=[name],
        priorities=ranks,
        steps=[StepRecord(name=name, changes=[name], start=0, end=10)],
        variants=[variant],
    )


WAITS = {
    "nothing waits": ([(0, 0)], 0),
    "placed": ([(0, 0), (11, 3), (14, 0)], 4),
    "placed, lost and placed again": ([(0, 0), (11, 3), (12, 0), (13, 1), (17, 0)], 7),
    "left over from the step before": ([(0, 3), (12, 0)], 2),
    "only in other steps": ([(0, 3), (5, 0), (25, 3)], 0),
    "never": ([(0, 0), (11, 3), (25, 0)], None),
}


@pytest.mark.parametrize(("rows", "want"), WAITS.values(), ids=list(WAITS))
def test_time_to_capacity_of_a_step_from_10_to_20(rows, want):
    assert time_to_capacity([sample(*row) for row in rows], 10, 20) == want


def test_the_measures_are_sums_over_time():
    assert summary.comparison(result())[1:] == [
        ["Time to capacity", "4.0 s"],
        ["Work-seconds spent waiting", "15"],
        ["Replica-seconds in all", "30"],
        ["Replica-seconds on fallback", "18"],
        ["Preemptions", "-"],
        ["Unused cpu of ray/ray", "70%"],
    ]


def test_the_json_keeps_its_names():
    stored = json.loads(result().to_json())
    assert (stored["apiVersion"], stored["kind"]) == ("scalegate.dev/v1", "ExperimentResult")
    variant = stored["variants"][0]
    assert variant["measures"]["unusedQuota"][1] == {
        "queue": "ray",
        "flavor": "ray",
        "resource": "cpu",
        "nominalSeconds": 40,
        "unusedSeconds": 28,
        "unusedWhileWaitingSeconds": 12,
    }
    group = variant["outcomes"][0]["clusters"]["ray"]["groups"]["ray"]
    assert group == {"wanted": 0, "running": 2, "queued": 0, "unschedulable": 0, "allow": 2, "reason": None}
    assert Result.model_validate(stored) == result()


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return found


def test_the_report_shows_names_as_text_and_fetches_nothing():
    name = "\"'><b>&</title>"
    page = render(result(name))
    assert tags(page) == tags(render(result("a" * len(name))))
    assert name not in page
    assert not re.search(r"<script|src=|href=|url\(|@import", page)


def test_a_run_in_which_nothing_happens_has_a_report():
    page = render(result(rows=[(0, 0, 0, 0)], nominal=0))
    assert page.count('role="img"') == 3
    assert not re.search(r"\b(nan|inf)\b", page)


@pytest.mark.parametrize(
    ("most", "want"), [(0, [0, 1]), (3, [0, 1, 2, 3]), (6, [0, 2, 4, 6]), (24, [0, 10, 20, 30])]
)
def test_an_axis_counts_whole_replicas(most, want):
    assert ticks(most) == want


def test_settling_takes_quiet_time_and_three_loops():
    settling, gate = Settling(), [Doubt(45, "a gate")]
    assert settling.awaited("a", {"ray": 5}, [], now=0) == "things to settle"
    assert settling.awaited("a", {"ray": 7}, [], now=9) == "the autoscaler"
    assert settling.awaited("a", {"ray": 8}, gate, now=9) == "a gate"
    assert settling.awaited("a", {"ray": 8}, [], now=9) == ""
    assert settling.awaited("a", {"ray": 8}, gate, now=46) == ""
    assert settling.awaited("b", {"ray": 8}, [], now=47) == "things to settle"


def pod(group, gated=False):
    labels = {"ray.io/group": group, "ray.io/node-type": "head" if group == "headgroup" else "worker"}
    spec, status = {"schedulingGates": [{}] * gated}, {"phase": "Pending" if gated else "Running"}
    return {"metadata": {"uid": group, "labels": labels}, "spec": spec, "status": status}


REFUSED = {"metadata": {}, "status": {"conditions": [{"type": "QuotaReserved", "status": "False"}]}}
ADMITTED = {
    "metadata": {"ownerReferences": [{"uid": "a"}]},
    "status": {"conditions": [{"type": "Admitted", "status": "True"}]},
}
OWED = {
    "admitted, and still gated": (
        [pod("headgroup"), *[pod("a", True)] * 2],
        [REFUSED, ADMITTED],
        False,
        ["Kueue to let an admitted pod start"],
    ),
    "no head yet": ([], [], True, ["a head pod"]),
    "refused as a whole": ([], [REFUSED], True, []),
    "half a replica": ([pod("headgroup"), pod("a")], [], True, ["KubeRay to create or delete pods"]),
    "no verdict": ([pod("headgroup"), *[pod("a", True)] * 2], [], True, ["Kueue's verdict"]),
    "no gate": ([pod("headgroup"), *[pod("a", True)] * 2], [REFUSED], True, ["a gate"]),
    "stock Ray gets no gate": ([pod("headgroup"), *[pod("a", True)] * 2], [REFUSED], False, []),
    "all there": ([pod("headgroup"), *[pod("a")] * 2], [], True, []),
}


@pytest.mark.parametrize(("pods", "workloads", "scalegate", "want"), OWED.values(), ids=list(OWED))
def test_what_a_cluster_of_one_two_host_replica_is_owed(pods, workloads, scalegate, want):
    group = {"groupName": "a", "replicas": 1, "numOfHosts": 2}
    look = Look({"metadata": {"uid": "u"}, "spec": {"workerGroupSpecs": [group]}}, pods, workloads)
    assert [each.what for each in look.owed(scalegate)] == want


def test_a_result_from_before_stock_outs_opens_and_a_stock_out_is_drawn():
    text = result().to_json()
    older = re.sub(r'\s*"unschedulable": 0,|,\s*"reason": null', "", text)
    assert "unschedulable" not in older
    assert Result.model_validate_json(older) == result()
    assert "with no node" not in render(result())
    stuck = Result.model_validate_json(text.replace('"unschedulable": 0', '"unschedulable": 2'))
    assert "admitted, with no node" in render(stuck)
