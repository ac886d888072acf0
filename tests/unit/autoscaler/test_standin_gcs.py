"""The made-up GCS, whose counts the other tests rely on."""

import pytest

from scalegate.experiment.standin_gcs import ONE_CPU, Bundle
from tests.support.rayworld import World, group


@pytest.fixture
def world():
    """Two running nodes of two CPUs, and no autoscaler loop."""
    world = World(group("a", cpus=2, replicas=2, labels={"zone": "a"}))
    world.sleep(0.1)
    assert world.ray.nodes == {"a": 2}
    return world


@pytest.mark.parametrize(
    ("strategy", "most"), [("PACK", 4), ("SPREAD", 4), ("STRICT_PACK", 2), ("STRICT_SPREAD", 2)]
)
def test_a_placement_group_is_placed_whole_or_not_at_all(world, strategy, most):
    world.gcs.set_placement_group([ONE_CPU] * (most + 1), strategy)
    assert (world.placed, world.ray.pending) == ({}, most + 1)
    world.gcs.set_placement_group([ONE_CPU] * most, strategy)
    assert (world.placed, world.ray.pending) == ({"a": most}, 0)


def test_an_unknown_strategy_is_refused(world):
    with pytest.raises(ValueError, match="STRICT_PACK"):
        world.gcs.set_placement_group([ONE_CPU], "TIGHT")


def test_actors_need_their_labels_and_pending_ones_end_first(world):
    world.gcs.set_actors(1, Bundle(labels={"zone": "b"}), name="elsewhere")
    world.gcs.set_actors(6, Bundle(labels={"zone": "a"}))
    assert (world.placed, world.ray.pending) == ({"a": 4}, 3)
    world.gcs.set_actors(4, Bundle(labels={"zone": "a"}))
    assert (world.placed, world.ray.pending) == ({"a": 4}, 1)


def test_work_on_a_deleted_pod_counts_as_lost_and_is_placed_again(world):
    world.gcs.set_actors(3)
    del world.pods[world.pods_of("a")[0]["metadata"]["name"]]
    assert (world.ray.lost, world.placed, world.ray.pending) == (2, {"a": 2}, 1)
