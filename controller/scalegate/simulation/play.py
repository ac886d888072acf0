"""Plays one variant of a load."""

from collections.abc import Callable

from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.simulation.history import History
from scalegate.simulation.load import Load
from scalegate.simulation.variant import Variant

# The simulated seconds so far, and the share of the rows or steps that is done.
Progress = Callable[[float, float], None]


def play(
    manifests: Snapshot, load: Load, variant: Variant, progress: Progress | None = None, until: float = 0.0
) -> History:
    """Changes none of its arguments. It plays on to `until` if the work ends sooner."""
    raise NotImplementedError
