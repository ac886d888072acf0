"""What holds for every load, on seeded cohorts in which too much is asked for.

SCALEGATE_TEST_SEEDS=500 plays more of them.
"""

import functools
import os
import subprocess
import sys
from collections import Counter

import pytest

from scalegate.simulation import load
from scalegate.simulation.play import play
from tests.support.simulated_scenes import seeded_scene

_LATE_VERDICT = 23  # Kueue answers a waiting cluster only once another has left the queue
SEEDS = sorted({*range(int(os.environ.get("SCALEGATE_TEST_SEEDS", 12))), _LATE_VERDICT})
every_seed = pytest.mark.parametrize("seed", SEEDS)


@functools.cache
def played(seed):
    scene = seeded_scene(seed)
    return scene, play(*scene)


def test_the_scenes_reach_every_rule():
    histories = [played(seed)[1] for seed in SEEDS]
    for kind in "preemptions", "returns", "idle_endings", "never_ran":
        assert any(getattr(each, kind) for each in histories), kind
    reasons = {reason for each in histories for reason in each.gates_raised}
    assert reasons >= {"QuotaExceeded", "NoCapacity", "ResourceQuotaExceeded"}


@every_seed
def test_the_shortcuts_change_nothing(seed):
    scene, history = played(seed)
    assert play(*scene, shortcuts=False) == history


def asked_for(row):
    """Counts and their durations."""
    if isinstance(row, load.OtherWork):
        return [(row.pods.count, row.duration)]
    parts = [row, *getattr(row, "more", ())] if isinstance(row, load.Demand | load.Job) else []
    return [(each.items.count, each.duration) for each in parts]


@every_seed
def test_every_item_runs_for_its_duration_or_is_reported(seed):
    (_, given, _), history = played(seed)
    for index, row in enumerate(given.rows):
        runs = [run for run in history.runs if run.row == index]
        lost = sum(each.count for each in history.never_ran if each.row == index)
        assert sum(run.count for run in runs if not run.interrupted) + lost == sum(
            n for n, _ in asked_for(row)
        )
        assert all(row.at <= run.start <= run.end <= history.end for run in runs)
        if not lost:
            seconds = sum((run.end - run.start) * run.count for run in runs)
            assert seconds == pytest.approx(sum(count * duration for count, duration in asked_for(row)))
        if isinstance(row, load.Demand | load.OtherWork):
            finished = (run for run in runs if not run.interrupted)
            assert all(run.end == pytest.approx(row.at + run.waited + row.duration) for run in finished)


def value_at(series, moment):
    return next((value for at, value in reversed(series) if at <= moment), 0)


@every_seed
def test_usage_never_grows_past_the_quota_of_the_cohort(seed):
    _, history = played(seed)

    def total(accounts, like, moment):
        cohort = {"q2"} if like[0] == "q2" else {"q0", "q1"}
        own = (
            series for account, series in accounts.items() if account[0] in cohort and account[1:] == like[1:]
        )
        return sum(value_at(series, moment) for series in own)

    # Kueue 0.19.2 itself admits too much when several slices meet in one cycle, and the history then says so.
    over_admits = any("admitted more than a cohort had" in note for note in history.notes)
    for account, series in history.usage.items():
        for (_, before), (at, after) in zip([(0, 0), *series], series, strict=False):
            assert after >= 0
            if after > before and not over_admits:
                assert total(history.usage, account, at) <= total(history.nominal, account, at)


@every_seed
def test_the_items_that_wait_in_the_end_are_among_those_reported(seed):
    _, history = played(seed)
    reported = Counter()
    for each in history.never_ran:
        reported[each.queue] += each.count
    for queue, series in history.waiting.items():
        assert 0 <= min(count for _, count in series) <= series[-1][1] <= reported[queue]


def test_the_history_does_not_depend_on_the_seed_of_pythons_hashes():
    code = (
        "from scalegate.simulation.play import play; from tests.support.simulated_scenes import seeded_scene;"
        "print([play(*seeded_scene(seed)) for seed in (1, 2, 4)])"
    )
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    other = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
    )
    assert other.strip() == repr([played(seed)[1] for seed in (1, 2, 4)])
