"""The recorder's loop, on watches that bring nothing. tests/integration has it on a real API server."""

import threading
from unittest import mock

import pytest

from scalegate.errors import UserError
from scalegate.recording.recorder import Recorder
from scalegate.recording.watches import Watch
from scalegate.traces.reading import read_trace
from scalegate.traces.rows import Kind


@pytest.fixture
def client():
    client = mock.Mock()
    client.pages.return_value = [{"metadata": {"resourceVersion": "1"}, "items": []}]
    return client


def test_it_stops_when_its_time_is_up_and_the_next_run_marks_the_gap(client, tmp_path, monkeypatch):
    monkeypatch.setattr(Watch, "follow", lambda self, send, stop: stop.wait())
    said = []
    for _ in range(2):
        Recorder(client, None, tmp_path, said.append).run(threading.Event(), 0.01)
    assert [row.kind for row in read_trace(tmp_path / "trace.csv").rows] == [Kind.GAP]
    assert said[-1] == f"scalegate simulate -f {tmp_path}/manifests --trace {tmp_path}/trace.csv"


def test_it_ends_rather_than_go_on_without_one_kind(client, tmp_path, monkeypatch):
    monkeypatch.setattr(Watch, "follow", lambda self, send, stop: self.kind.plural == "pods" or stop.wait())
    with pytest.raises(UserError, match="the watch of pods has failed"):
        Recorder(client, None, tmp_path, print).run(threading.Event())
