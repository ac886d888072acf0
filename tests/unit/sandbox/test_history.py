"""A History outlasts a watch that the server ends, and says so when it cannot."""

import io
import json
from types import SimpleNamespace

import pytest

from scalegate.errors import UserError
from scalegate.kube.kinds import POD
from scalegate.sandbox.history import History
from scalegate.sandbox.waiting import wait_for


class Stream(io.BytesIO):
    def shutdown(self):
        pass


def at(version):
    return {"metadata": {"name": "pod", "resourceVersion": version}}


@pytest.mark.parametrize("last", [[], [{"type": "ERROR", "object": {"code": 410}}]], ids=["empty", "expired"])
def test_it_goes_on_from_the_last_version_until_a_watch_brings_nothing(last):
    def send(_, __, query):
        asked.append(query["resourceVersion"])
        return Stream("".join(f"{json.dumps(event)}\n" for event in watches[asked[-1]]).encode())

    changed = {version: {"type": "MODIFIED", "object": at(version)} for version in "678"}
    asked, watches = [], {"5": [changed["6"], changed["7"]], "7": [changed["8"]], "8": last}
    client = SimpleNamespace(request=lambda *_, **__: at("5") | {"items": [at("2")]}, send=send)
    with History(client, POD, "team") as history, pytest.raises(UserError, match="broke off"):
        wait_for(lambda: not history.versions(), "the end of the last watch")
    assert asked == ["5", "7", "8"]
    assert [each.obj for each in history.versions()] == [at(version) for version in "2678"]
