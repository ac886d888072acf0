"""What `status`, `why`, the Events and the metrics make of the extension's record of returns."""

import time

import pytest
from prometheus_client import generate_latest

from scalegate.contract import names
from scalegate.contract.returns import MOST_ENTRIES, Return, Returns, parse_returns
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.contract.times import parse_time
from scalegate.manifests.enabling.objects import disable, enable
from scalegate.operator.metrics import Metrics
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import Group
from tests.support.explain import data, queue, ray, run, stored, workers
from tests.support.objects import view_of

NOW = parse_time("2026-01-01T01:00:00Z")


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


def entry(state, detail="", at=None, pod="w1"):
    return Return(pod, "spot", state, "reserved", detail, None if at is None else NOW + at)


def scene(*entries, setting="600", uid="ray", more=0):
    record = AutoscalerStatus("0.2.0", uid=uid, fallback="active", returns=Returns(entries, (), more))
    marks = {names.AUTOSCALER: format_status(record), names.RETURN_AFTER: setting}
    cluster = ray(Group("reserved", priority=10), Group("spot", priority=1, replicas=3, min=1), mode=None)
    return [*queue(), stored(cluster, marks), *workers("spot", running=3)]


def why(objects):
    return data("why", "ray", objects=objects)["groups"]["spot"]["explanation"][1:]


WORDS = [
    (entry("young", at=90), "may move back to reserved in 1m30s, if there is room"),
    (
        entry("no-room", "reserved is gated"),
        "will move back once there is room. At present reserved is gated",
    ),
    (
        entry("next", "it failed", 60),
        "will move back to reserved, but has to wait for another 1m, because it",
    ),
    (entry("held", "actor \x1b[2JCache runs on it"), "stays here, because actor ?[2JCache runs on it"),
    (entry("starting", at=-5), "is moving back. Its replacement has been starting in reserved for 5s"),
    (entry("draining", at=-5), "has its replacement in reserved, and has been draining for 5s"),
    (entry("draining", at=-660), "draining for 11m, because a task still runs on it, or an object"),
    (entry("withdrawing", "the room went"), "stays for now, because the room went. Its replacement in"),
    (entry("moved", at=-5), "moved back to reserved 5s ago"),
    (entry("given-up", "the room went", -5), "was given up 5s ago, because the room went"),
]


@pytest.mark.parametrize(("worker", "words"), WORDS, ids=[each.state for each, _ in WORDS])
def test_why_says_where_each_worker_stands(worker, words):
    (line,) = why(scene(worker))
    assert line.startswith("Worker w1 ")
    assert words in line


def test_workers_with_one_reason_share_a_line_and_those_left_out_are_counted():
    held = (entry("held", "it is idle", pod=pod) for pod in ("w1", "w2"))
    assert why(scene(*held, more=7)) == [
        "Each of the workers w1, w2 stays here, because it is idle.",
        "The extension's record is full, so this leaves out 7 more workers.",
    ]


def test_a_record_of_another_cluster_says_nothing():
    (line,) = why(scene(entry("starting"), uid="other"))
    assert line.startswith("No worker moves back")


def test_status_counts_the_replicas_above_the_minimum_of_a_lower_group():
    objects = scene(entry("draining", at=-5))
    (item,) = data("status", objects=objects)["items"]
    assert {name: each["onFallback"] for name, each in item["groups"].items()} == {"reserved": 0, "spot": 2}
    assert [each["state"] for each in item["groups"]["spot"]["returns"]] == ["draining"]
    assert "Fallback group spot runs 2 replicas, with 1 moving back." in run("status", objects=objects).stderr


def decided(objects):
    view = view_of(objects)
    outcome = decide(view, whole_view(view), Memory(), NOW, Timers())
    return outcome.decisions[0], outcome.wake_at


def test_each_move_has_its_events_and_a_long_drain_a_warning():
    moves = [entry(state, at=-1, pod=state) for state in ("starting", "draining", "moved", "given-up")]
    decision, wake_at = decided(scene(*moves, entry("draining", "actor Late runs on it", -600)))
    assert [(each.reason, each.type) for each in decision.notices] == [
        ("ReturnStarted", "Normal"),
        ("Returned", "Normal"),
        ("ReturnGivenUp", "Normal"),
        ("ReturnStuck", "Warning"),
    ]
    assert "actor Late runs on it" in decision.notices[-1].note
    assert wake_at["ray"] <= NOW + 599


@pytest.mark.parametrize(("name", "text"), [(names.RETURN_AFTER, "-1"), (names.BORROWING, "never")])
def test_a_bad_value_turns_its_setting_off_with_an_event(name, text):
    decision, _ = decided([*queue(), stored(ray(), {name: text})])
    assert not decision.cluster.uses_room
    assert [each.note.partition(":")[0] for each in decision.notices if each.reason == "InvalidValue"] == [
        name
    ]


def test_a_move_is_counted_once_and_not_again_by_the_next_controller():
    metrics = Metrics()
    moves = entry("moved", at=0), entry("moved", at=-9, pod="earlier"), entry("draining", at=-700, pod="w3")
    for uid in "ray", "ray", "other", "ray":  # a record says nothing for a while, as during a suspension
        metrics.show(decided(scene(*moves, uid=uid))[0])
    lines = generate_latest(metrics.registry).decode().splitlines()
    assert 'scalegate_returns_total{result="moved"} 1.0' in lines
    assert 'scalegate_returns_under_way{step="stuck"} 1.0' in lines
    assert 'scalegate_fallback_replicas{cluster_queue=""} 2.0' in lines
    metrics.forget("ray")
    assert b"scalegate_fallback_replicas{" not in generate_latest(metrics.registry)


@pytest.mark.parametrize(
    "record", [None, [], {"moves": 3}, {"moves": [3, {"state": ["x"]}, {"state": "later"}]}]
)
def test_what_a_later_release_might_write_is_left_out(record):
    assert parse_returns(record) == Returns()


def test_the_largest_record_fits_in_an_annotation():
    long = (Return("p" * 999, "g" * 63, "held", "t" * 63, '"\U0001f600' * 999, NOW),) * MOST_ENTRIES
    assert len(format_status(AutoscalerStatus(returns=Returns(long, long)))) < 64 * 1024


def test_enable_writes_both_settings_and_disable_takes_them_off():
    plain = ray(enabled=False)
    output = run("enable", "--return-after=10m", "--borrowing=last", objects=[plain]).stdout
    assert '"600"' in output.split(names.RETURN_AFTER)[1].splitlines()[0].replace("'", '"')
    enabled = enable(plain, return_after=600, borrowing="last")
    assert enabled["metadata"]["annotations"][names.BORROWING] == "last"
    assert disable(enabled) == plain
    with pytest.raises(ValueError, match="use allow or last"):
        enable(plain, borrowing="never")
