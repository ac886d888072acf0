"""The controller's own assessment, made once, of the clusters that a command is about."""

from collections.abc import Iterable

from scalegate.model.view import View
from scalegate.policy.assessment import ONE_LOOK, Assessment, assess
from scalegate.policy.memory import Memory
from scalegate.policy.scope import scope_around


def look_at(view: View, clusters: Iterable[str], now: float, queues: Iterable[str] = ()) -> Assessment:
    """`clusters` are UIDs. Whatever waits for the same quota as they do, or in `queues`, is assessed too."""
    return assess(view, scope_around(view, Memory(), clusters, queues), Memory(), now, ONE_LOOK)
