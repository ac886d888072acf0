"""Holds a simulation against the experiment that played the same scenario on real Kueue."""

from scalegate.simulation.play import play
from scalegate.simulation.scenarios import endings


def running(state):
    """What an experiment's table shows."""
    return state.state, {name: group.running for name, group in state.groups.items()}


def running_and_queued(state):
    return state.state, {name: (group.running, group.queued) for name, group in state.groups.items()}


def differences(staged, result, replicas=running):
    """A line for each cluster that ends a step otherwise. The result may hold more clusters than `staged`."""
    found = []
    for variant, real in zip(staged.variants, result.variants, strict=True):
        simulated = endings(staged, play(staged.snapshot, staged.load, variant))
        for step, clusters, outcome in zip(result.steps, simulated, real.outcomes, strict=True):
            found += [
                f"{variant.name}, {step.name}, {name}: {replicas(state)} in simulation, "
                f"and {replicas(outcome.clusters[name])} on Kueue"
                for name, state in clusters.items()
                if replicas(state) != replicas(outcome.clusters[name])
            ]
    return found
