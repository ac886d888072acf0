"""Which Events are posted, on what, and in which order."""

import asyncio
from collections import Counter

import pytest

from scalegate.kube.client import ApiError
from scalegate.model.clusters import parse_cluster
from scalegate.operator import events as events_module
from scalegate.operator.event_limits import Buckets
from scalegate.operator.events import Events
from scalegate.policy import notices
from scalegate.policy.notices import Notice
from tests.support.objects import cluster
from tests.support.operator import until


def ray(name="ray", namespace="team"):
    return parse_cluster(cluster(name=name, namespace=namespace))


class Recorder:
    """Events, with a server that keeps what it is sent."""

    def __init__(self, status=None, dry_run=False):
        self.posted, self.dropped, self._status = [], Counter(), status
        self.events = Events(self, dry_run, lambda why: self.dropped.update([why]))

    def create(self, _, event):
        self.posted.append(event)
        if self._status and event["reason"] != "Last":
            raise ApiError(self._status, "refused")

    def post(self, count):
        async def until_posted():
            poster = asyncio.create_task(self.events.post_forever())
            await until(lambda: len(self.posted) >= count)
            poster.cancel()

        asyncio.run(until_posted())
        return [(each["regarding"]["name"], each["reason"]) for each in self.posted]


def test_a_flood_is_cut_short_counted_and_hides_nothing_else(caplog):
    recorder = Recorder()
    for number in range(780):
        recorder.events.tell(ray("noisy"), Notice(notices.GATE_CLEARED, f"there is no group g{number}"))
    recorder.events.tell(ray("noisy"), Notice(notices.IDLE_DELETED, "it was idle"))
    recorder.events.tell(ray("quiet"), Notice(notices.GATE_CLEARED, "there is room"))

    assert Counter(recorder.post(22)) == {
        ("noisy", notices.GATE_CLEARED): 20,
        ("noisy", notices.IDLE_DELETED): 1,
        ("quiet", notices.GATE_CLEARED): 1,
    }
    assert recorder.dropped == {"rate_limit": 760}
    assert [each.cluster for each in caplog.records if "too many" in each.message] == ["team/noisy"]


def test_a_namespace_with_many_clusters_neither_delays_nor_crowds_out_another(monkeypatch):
    monkeypatch.setattr(events_module, "_BACKLOG", 10)
    recorder = Recorder()
    for number in range(15):
        recorder.events.tell(ray(f"noisy-{number}", "noisy"), Notice(notices.GATED, "no room"))
    recorder.events.tell(ray("quiet", "quiet"), Notice(notices.GATED, "no room"))

    order = [name for name, _ in recorder.post(10)]
    assert order == ["noisy-0", "quiet", *(f"noisy-{number}" for number in range(1, 9))]
    assert recorder.dropped == {"backlog": 6}


@pytest.mark.parametrize(("status", "dropped"), [(403, {"api_error": 1}), (409, {})])
def test_a_refused_event_is_counted_unless_it_was_there_already(status, dropped):
    recorder = Recorder(status)
    for reason in notices.GATED, "Last":
        recorder.events.tell(ray(), Notice(reason, "no room"))
    recorder.post(2)
    assert recorder.dropped == dropped


def test_a_lasting_condition_is_told_once_and_again_when_it_returns():
    recorder, held = Recorder(), Notice(notices.HELD, "it waits")
    for current in [held], [Notice(notices.HELD, "it waits, in other words")], [], [held]:
        recorder.events.standing(ray(), current)
    recorder.events.tell(ray(), Notice("Last", ""))
    assert [reason for _, reason in recorder.post(3)] == [notices.HELD, notices.HELD, "Last"]


def test_a_bucket_refills_and_a_full_one_is_forgotten():
    buckets = Buckets(2, 10)
    assert [buckets.take("a", now) for now in (0.1, 0.1, 0.1, 10, 10.1, 10.1)] == [1, 1, 0, 0, 1, 0]
    assert buckets.take("b", 100)
    assert list(buckets._full_at) == ["b"]
