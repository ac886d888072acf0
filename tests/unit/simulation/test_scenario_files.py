"""A scenario file, played in simulated time."""

from pathlib import Path

import pytest
import yaml

from scalegate.errors import UserError
from scalegate.experiment.inputs import MAX_CLUSTERS
from scalegate.simulation.play import play
from scalegate.simulation.scenarios import endings, read_simulation, stage
from tests.support.cohort_scenes import OverAdmission, Scene, side_by_side

EXAMPLES = Path(__file__).parents[3] / "examples"
VISION = {"cluster": "detect", "count": 8, "resources": {"GPU": 1}}
GPUS = {"flavor": "reserved", "resource": "nvidia.com/gpu"}
NEIGHBOUR = {"queue": "speech", "flavor": "reserved", "requests": {"nvidia.com/gpu": 1}}


def played(staged, variant=0):
    return endings(staged, play(staged.snapshot, staged.load, staged.variants[variant]))


def written(tmp_path, **fields):
    """With the manifests of two-teams: vision has 4 reserved GPUs and 8 on spot, and speech lends 2."""
    start = {"apiVersion": "scalegate.dev/v1", "kind": "Scenario"}
    path = tmp_path / "scenario.yaml"
    path.write_text(yaml.safe_dump(start | {"manifests": str(EXAMPLES / "two-teams/manifests")} | fields))
    return str(path)


# A row is the variant, a step before vision's demand, and the reserved and spot workers that it then has.
CASES = {
    "it borrows and falls back": ({}, {"hold": "1s"}, (6, 2)),
    "stock Ray waits": ({"scalegate": False}, {"hold": "1s"}, (0, 0)),
    "a variant's quota": ({"quota": {"queue": "vision", "nominalQuota": 1, **GPUS}}, {"hold": "1s"}, (3, 5)),
    "a step's limit": ({}, {"quota": {"queue": "vision", "borrowingLimit": 1, **GPUS}}, (5, 3)),
    "a neighbour": ({}, {"neighbour": {"pods": 3, **NEIGHBOUR}}, (5, 3)),
    "too few nodes": ({}, {"nodes": {"flavor": "reserved", "count": 2}}, (2, 6)),
    "nodes of a size": (
        {"nodes": {"flavor": "reserved", "count": 1, "allocatable": {"cpu": "24000m"}}},
        {"hold": "1s"},
        (3, 5),
    ),
    "a ResourceQuota": ({}, {"resourceQuota": {"namespace": "vision", "hard": {"pods": 4}}}, (3, 0)),
    "borrowing last": ({"borrowing": "last"}, {"hold": "1s"}, (4, 4)),
}


@pytest.mark.parametrize(("variant", "step", "workers"), CASES.values(), ids=CASES)
def test_each_kind_of_change_takes_effect(tmp_path, variant, step, workers):
    path = written(tmp_path, variants=[{"name": "one", **variant}], steps=[step, {"demand": VISION}])
    groups = played(read_simulation(path))[-1]["detect"].groups
    assert (groups["reserved"].running, groups["spot"].running) == workers


def test_a_later_step_inherits_the_resources_and_idle_workers_leave(tmp_path):
    steps = [{"demand": VISION}, {"demand": {"cluster": "detect", "count": 2}}]
    state = played(read_simulation(written(tmp_path, steps=steps)))[-1]["detect"]
    assert (state.demand, state.waiting, sum(each.running for each in state.groups.values())) == (2, 0, 2)


def test_a_mistake_names_the_file_the_field_and_the_choices(tmp_path):
    path = written(tmp_path, steps=[{"demand": VISION | {"cluster": "detec"}}])
    with pytest.raises(UserError, match=r"scenario.yaml: steps\[0\].demand.cluster: .* detect, transcribe"):
        read_simulation(path)


def test_more_clusters_than_an_experiment_takes_end_as_they_do_alone():
    scenes = [Scene(seed) for seed in range(MAX_CLUSTERS)]
    together = played(stage(*side_by_side(scenes, steps=1)))[0]
    alone = [played(stage(*side_by_side([scene], steps=1)))[0] for scene in scenes]
    assert together == {name: state for each in alone for name, state in each.items()}
    assert len(together) > MAX_CLUSTERS


def test_an_admission_beyond_the_quota_gets_a_note():
    staged = stage(*side_by_side([OverAdmission()]))
    history = play(staged.snapshot, staged.load, staged.variants[0])
    assert [each.groups["reserved"].running for each in endings(staged, history)[-1].values()] == [4, 4]
    assert "0.19.2" in history.notes[0]


def test_a_hold_is_the_least_time_that_a_step_lasts(tmp_path):
    staged = read_simulation(written(tmp_path, steps=[{"demand": VISION, "hold": "10m"}]))
    (step,) = play(staged.snapshot, staged.load, staged.variants[0]).steps
    assert step.end - step.start == pytest.approx(600, abs=staged.variants[0].timers.autoscaler_interval * 4)


def test_a_neighbour_is_admitted_though_its_queue_selects_another_namespace(tmp_path):
    staged = read_simulation(written(tmp_path, steps=[{"neighbour": {"pods": 3, **NEIGHBOUR}}]))
    history = play(staged.snapshot, staged.load, staged.variants[0])
    assert history.usage["speech", "reserved", "nvidia.com/gpu"][-1][1] == 3


@pytest.mark.parametrize(("timers", "retried"), [({}, True), ({"retryAfter": "1h"}, False)])
def test_a_gate_is_retried_at_the_scenarios_time(tmp_path, timers, retried):
    path = written(tmp_path, timers=timers, steps=[{"demand": VISION, "hold": "10m"}])
    gate_has_gone = played(read_simulation(path))[-1]["detect"].groups["reserved"].allow is None
    assert gate_has_gone == retried


def test_a_cluster_comes_back_from_a_preemption_with_its_gate_and_so_queues_no_pods():
    """As on real Kueue, where this scene's first cluster is preempted in step 2 and admitted in step 3."""
    preempted, back = (step["s20-a"] for step in played(stage(*side_by_side([Scene(20)])))[1:3])
    assert preempted.state == "queued"
    assert (back.groups["reserved"].running, back.groups["reserved"].queued, back.waiting) == (5, 0, 2)


def test_pods_that_run_on_without_quota_get_a_note():
    scene = Scene(20)  # its first cluster has all 5 CPUs, and asks for more before the second reclaims
    scene.steps = [{"demand": {"cluster": "s20-a", "count": count}} for count in (5, 6)] + scene.steps[1:2]
    staged = stage(*side_by_side([scene]))
    history = play(staged.snapshot, staged.load, staged.variants[0])
    assert endings(staged, history)[-1]["s20-a"].groups["reserved"].running == 5
    assert history.usage["s20-q0", "reserved", "cpu"][-1][1] == 0
    assert "without quota" in history.notes[0]
