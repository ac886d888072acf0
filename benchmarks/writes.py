"""Counts the controller's writes, less those that only move a time on."""

import functools
import itertools
import time
from collections import defaultdict

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.room import parse_room
from scalegate.sandbox.waiting import wait_for

_parse_room = functools.cache(parse_room)  # each count reads all versions again


def unexplained_writes(controller, clusters):
    """All but renewals, and lifts with their Events. It waits for a moment with no write under way.

    `clusters` is a History of the RayClusters.
    """

    def count():
        renewed, lifted = (
            controller.metric("scalegate_gate_changes_total", change=each) for each in ("renewed", "lifted")
        )
        return controller.metric("scalegate_api_writes_total"), renewed + 2 * lifted + room_renewals(clusters)

    counts = [count()]
    while len(counts) < 3 or len(set(counts[-3:])) > 1:
        time.sleep(0.2)
        counts.append(count())
    written, explained = counts[-1]
    return written - explained


def room_renewals(clusters):
    """The writes that changed `until` in `scalegate.dev/room`, and none of our other annotations."""
    by_name = defaultdict(list)
    for version in clusters.versions():
        by_name[version.name].append(annotations(version.obj))
    return sum(_is_renewal(*pair) for each in by_name.values() for pair in itertools.pairwise(each))


def _is_renewal(before, after):
    old, new = (_parse_room(each.get(names.ROOM)) for each in (before, after))
    is_later = old and new and old.until < new.until and old.replicas == new.replicas
    return bool(is_later) and {**before, names.ROOM: ""} == {**after, names.ROOM: ""}


def wait_until_calm(controller, clusters, gates, seconds):
    """Until there are so many gates, and nothing unexplained has been written for that long."""
    count, since = None, 0

    def calm():
        nonlocal count, since
        if count != (count := unexplained_writes(controller, clusters)):
            since = time.monotonic()
        return time.monotonic() - since >= seconds and controller.metric("scalegate_gated_groups") >= gates

    wait_for(calm, "the gates, their Events and the room to be written", 300)
