"""Real Kueue admits what the arithmetic allows, and refuses one replica more.

SCALEGATE_TEST_SCENES is the number of generated scenes, and SCALEGATE_TEST_SEED the first one's seed.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backend import setting
from tests.support.scenes_trial import run_trial

SCENES = int(setting("SCENES", "20"))
FIRST_SEED = int(setting("SEED", "0"))

# The least share of the scenes that must show each trait, so that agreement is not had cheaply.
SPREAD = {
    "all fits": 0.2,
    "part fits": 0.4,
    "a group gets no more": 0.1,
    "several groups are cut": 0.1,
    "multi-host is cut": 0.1,
    "a first admission is cut": 0.2,
    "a slice is cut": 0.2,
    "an empty pod set grows": 0.1,
    "a shrink beside a growth": 0.03,
    "an edited template": 0.02,
    "borrows": 0.2,
    "borrows through nested cohorts": 0.1,
    "a later flavor": 0.2,
    "short of cpu": 0.2,
    "short of memory": 0.2,
    "short of an extended resource": 0.05,
    "short of pods": 0.02,
}


@pytest.mark.timeout(600 + 10 * SCENES)
def test_kueue_admits_the_allowance_and_refuses_one_replica_more(backend):
    with ThreadPoolExecutor(8) as pool:
        seeds = range(FIRST_SEED, FIRST_SEED + SCENES)
        results = []
        for result in pool.map(lambda seed: run_trial(backend.client, seed), seeds):
            print(
                *result.disagreements or [f"seed {result.seed} agrees: {sorted(result.traits)}"], flush=True
            )
            results.append(result)

    traits = Counter(trait for result in results for trait in result.traits)
    admissions, refusals = sum(r.admissions for r in results), sum(r.refusals for r in results)
    print(f"{SCENES} scenes, {admissions} admissions, {refusals} refusals: {dict(traits.most_common())}")
    disagreements = [text for result in results for text in result.disagreements]
    assert not disagreements, "\n".join(disagreements)
    if SCENES >= 20:  # fewer are for repeating one seed
        assert not {
            trait: traits[trait] for trait, share in SPREAD.items() if traits[trait] < int(share * SCENES)
        }
