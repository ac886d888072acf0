"""Plays one variant of a load."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.simulation.engine.notes import notes_on, warnings_on
from scalegate.simulation.engine.rows import RowPlayer
from scalegate.simulation.engine.steps import StepPlayer
from scalegate.simulation.engine.world import World
from scalegate.simulation.history import History, StepEnd
from scalegate.simulation.load import Load
from scalegate.simulation.variant import Variant

# The simulated seconds so far, and the share of the rows or steps that is done.
Progress = Callable[[float, float], None]


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Python would go through the growing history again and again, and find little to collect."""
    before = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_fewer_collections()
def play(
    manifests: Snapshot,
    load: Load,
    variant: Variant,
    progress: Progress | None = None,
    until: float = 0.0,
    *,
    shortcuts: bool = True,
) -> History:
    """Changes none of its arguments. It plays on to `until` if the work ends sooner.

    Without `shortcuts`, every autoscaler loops at every tick and the controller decides on every change. That
    is far slower, and gives the same history.
    """
    world, report = World(manifests, load, variant, shortcuts), progress or (lambda seconds, share: None)
    steps: list[StepEnd] = []
    if load.steps:
        steps = StepPlayer(world, load.jobs).play(load.steps, report)
        world.run_until(until)
        end = world.agenda.now
    else:
        end = RowPlayer(world, load.rows).play(report, until)
    for tenant in world.tenants.values():
        tenant.close()
    for job in world.others.values():
        job.close()
    return world.books.history(variant.name, end, steps, notes_on(manifests, world), [*warnings_on(world)])
