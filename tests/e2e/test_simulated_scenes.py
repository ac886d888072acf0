"""A simulation ends each step with the replicas that real Kueue, KubeRay and Ray's scheduler end it with.

SCALEGATE_TEST_SIMULATED is the number of generated scenes, and SCALEGATE_TEST_SEED the first one's seed.
Without them, a few scenes play their first steps.
"""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from scalegate.simulation.scenarios import stage
from tests.support.backend import setting
from tests.support.cohort_scenes import OverAdmission, Scene, play_for_real, side_by_side
from tests.support.simulated import differences, running, running_and_queued

pytestmark = pytest.mark.sandbox_only

SCENES = int(setting("SIMULATED", "0"))
FIRST_SEED = int(setting("SEED", "0"))
AT_ONCE = 10
FEW_SEEDS = (4, 10)
BRIEFLY = {"steps": 3, "interval": "1s"}
# The least share of the scenes that must show each trait on real Kueue, so that agreement is not had cheaply.
SPREAD = {"borrows": 0.8, "falls back": 0.4, "preempts": 0.45}


def traits_of(scene, result):
    (variant,) = result.variants
    own = f"{scene.name}-"
    quotas = (quota for sample in variant.samples for quota in sample.quota if quota.queue.startswith(own))
    states = [outcome.clusters[name] for outcome in variant.outcomes for name in scene.clusters]
    shown = {
        "borrows": any(quota.used > quota.nominal for quota in quotas),
        "falls back": any(state.groups["spot"].running for state in states if "spot" in state.groups),
        "preempts": any(name.startswith(own) for each in variant.outcomes for name in each.preemptions),
    }
    return [trait for trait, is_shown in shown.items() if is_shown]


def compared(scene, result, replicas=running):
    """The scene is simulated alone."""
    return differences(stage(*side_by_side([scene], len(result.steps))), result, replicas)


@pytest.mark.timeout(600 + 30 * SCENES)
def test_simulation_and_real_kueue_end_every_step_with_the_same_replicas(backend):
    seeds = range(FIRST_SEED, FIRST_SEED + SCENES) if SCENES else FEW_SEEDS
    scenes = [*map(Scene, seeds), *([] if SCENES else [OverAdmission()])]
    batches = [scenes[start : start + AT_ONCE] for start in range(0, len(scenes), AT_ONCE)]
    play = partial(play_for_real, backend.directory, **({} if SCENES else BRIEFLY))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = zip(batches, pool.map(play, batches), strict=True)
        played = {scene: result for batch, result in results for scene in batch}
        differing = [scene for scene, result in played.items() if compared(scene, result)]
        traits = Counter(trait for scene, result in played.items() for trait in traits_of(scene, result))
        exact = sum(not compared(scene, result, running_and_queued) for scene, result in played.items())
        print(f"{len(scenes) - len(differing)} of {len(scenes)} agree, {exact} in their queued pods too")
        print(
            dict(traits), *(line for scene in differing for line in compared(scene, played[scene])), sep="\n"
        )

        # So many scenes slow the control plane down, until the controller's timers run out before it answers.
        alone = zip(differing, pool.map(play, ([scene] for scene in differing)), strict=True)
        again = ["\n".join(lines) for scene, result in alone if (lines := compared(scene, result))]
    print(f"{len(again)} of those {len(differing)} differ when played alone too", *again, sep="\n")

    assert len(again) <= len(scenes) // 50, "\n".join(again)
    if not 0 < SCENES < 20:  # fewer are for repeating one seed
        assert not [trait for trait, share in SPREAD.items() if traits[trait] < share * len(seeds)], traits
