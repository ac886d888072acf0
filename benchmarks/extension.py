"""What the extension adds to one loop of Ray's autoscaler at 1,000 workers. The cluster is in memory."""

import logging
import time
from statistics import median

from tests.support.rayworld import World, group

WORKERS = 1000
LOOPS = 7


def measure(run):
    logging.getLogger("ray").setLevel(logging.ERROR)
    workers = run.scaled(WORKERS, 10)
    worlds = [_busy_world(workers, extension) for extension in (True, False)]
    loops = [[_one_loop(world) for world in worlds] for _ in range(LOOPS)]
    for world in worlds:
        assert (world.failed_loops, sum(world.placed.values())) == (0, workers)
    return {
        "extension_added_ms": 1000 * median(ours - stock for ours, stock in loops),
        "extension_stock_loop_ms": 1000 * median(stock for _, stock in loops),
    }


def _busy_world(workers, extension):
    """Half of the workers are in a gated group, so that the extension has caps to apply."""
    half = workers // 2
    sizes = {"reserved": half, "spot": workers - half}
    groups = [group(name, replicas=size, maxReplicas=2 * workers) for name, size in sizes.items()]
    world = World(*groups, extension=extension)
    world.kueue()
    world.scheduler()
    world.kubelet()
    world.gate("reserved", half, retry_in=3600)
    world.gcs.set_actors(workers)
    for _ in range(3):  # Ray takes the running nodes over
        world.update()
    return world


def _one_loop(world):
    started = time.process_time()
    world.failed_loops += not world.loop.update()
    return time.process_time() - started
