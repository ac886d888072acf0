"""What the reader of a history should know: where the manifests ask for more than is modelled."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fields import annotations, dig
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.manifests.ray_objects import CLUSTER_SPEC, as_cluster
from scalegate.model.wording import listed, plain
from scalegate.simulation.engine.world import World
from scalegate.simulation.kueue import unmodelled

_KUEUES = ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor")


def notes_on(manifests: Snapshot, world: World) -> list[str]:
    users: dict[str, list[str]] = {}
    for entry in manifests.of(*CLUSTER_SPEC, "Namespace"):
        for sentence in _left_out(entry):
            users.setdefault(sentence, []).append(entry.title)
    for blueprint in world.blueprints:
        if not blueprint.autoscales:
            sentence = "keeps its size, since autoscaling is off or Kueue's elastic mode is"
            users.setdefault(sentence, []).append(blueprint.cluster.uid)
        for problem in blueprint.cluster.problems if blueprint.extended else ():
            users.setdefault(f"has a setting that counts as absent: {problem}", []).append(
                blueprint.cluster.uid
            )
    notes = [f"{listed(titles)}: {sentence}." for sentence, titles in users.items()]
    notes += unmodelled((entry.obj for entry in manifests.of(*_KUEUES, *CLUSTER_SPEC)), manifests.config)
    if times := world.platform.kueue.over_admissions:
        notes.append(
            f"Kueue admitted more than a cohort had {times} time(s), as Kueue 0.19.2 does when "
            "elastic clusters of several queues grow at once."
        )
    if times := world.platform.kueue.left_running:
        notes.append(
            f"Kueue evicted an elastic cluster that was waiting to grow {times} time(s). Such a cluster runs "
            "on without quota, as on Kueue 0.19.2, and those hours are missing from the usage and the cost."
        )
    return notes


def warnings_on(world: World) -> Iterator[str]:
    variant = world.platform.variant.name
    if world.cut_short:
        yield (
            f"Variant {variant} still had a backlog after {world.agenda.now / 86400:.0f} days, and was "
            "stopped there. What still waited counts as never run."
        )
    for title, error in world.controller.faults.items():
        yield (
            f"In variant {variant}, scalegate failed on {plain(title)} ({error}), and left it out of the "
            "decisions in which that happened. Its figures are not to be trusted. Please report this."
        )


def _left_out(entry: Entry) -> Iterator[str]:
    if names.KEEP_UNTIL in annotations(entry.obj):
        yield f"{names.KEEP_UNTIL} is left out, since a simulation has no dates"
    spec = as_cluster(entry.obj)["spec"] if entry.kind in CLUSTER_SPEC else None
    if dig(spec, "autoscalerOptions", "upscalingMode") == "Conservative":
        yield "upscalingMode is left out, so it grows as fast as by default"
    if dig(spec, "idleTerminationOptions") or dig(spec, "autoscalerOptions", "noDriverTimeoutSeconds"):
        yield "Ray's own idle termination is left out"
