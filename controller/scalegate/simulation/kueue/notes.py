"""What the manifests ask of Kueue that the model leaves out."""

from collections.abc import Iterable, Iterator

from scalegate.contract.fields import Json, dig
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import KUEUE
from scalegate.model.wording import listed

_FAIR_SHARING = "fair sharing", "borrowing and preemption follow Kueue's classic rules here"
_ADMISSION_FAIR_SHARING = "admission fair sharing", "Workloads are ordered by priority and age here"
_CHECKS = "admission checks", "they pass at once here"
_CONCURRENT = "concurrent admission", "a Workload stays on the flavor that it got first here"
_TOPOLOGY = "topology-aware scheduling", "pods that have quota always find a place here"
_DEVICES = "dynamic resource allocation", "devices that are claimed cost no quota here"
_TIME_LIMIT = "a maximum execution time", "nothing is stopped for it here"
_POD_GROUPS = "pod groups", "each pod is admitted alone here"
_BOOST = "a priority boost", "only the priority class counts here"
_GATED = "an admission gate", "it is open from the start here"
_PARTIAL = "partial admission", "a Workload gets all of its pods or none here"

_Feature = tuple[str, str]  # its name, and what happens in its place

# The fields that turn a feature on, at any depth of an object's spec, labels and annotations.
_BY_KEY = {
    "fairSharing": _FAIR_SHARING,
    "admissionChecks": _CHECKS,
    "concurrentAdmissionPolicy": _CONCURRENT,
    "topologyName": _TOPOLOGY,
    "resourceClaims": _DEVICES,
    f"{KUEUE}podset-required-topology": _TOPOLOGY,
    f"{KUEUE}podset-preferred-topology": _TOPOLOGY,
    f"{KUEUE}podset-unconstrained-topology": _TOPOLOGY,
    f"{KUEUE}max-exec-time-seconds": _TIME_LIMIT,
    f"{KUEUE}pod-group-name": _POD_GROUPS,
    f"{KUEUE}priority-boost": _BOOST,
    f"{KUEUE}admission-gated-by": _GATED,
    f"{KUEUE}job-min-parallelism": _PARTIAL,
}


def unmodelled(objects: Iterable[Json], config: KueueConfig | None = None) -> list[str]:
    """One sentence for each feature, with the objects that use it."""
    users: dict[_Feature, dict[str, None]] = {}
    if config and config.fair_sharing and config.fair_sharing.enable:
        users[_FAIR_SHARING] = {"Kueue's configuration": None}
    for obj in objects:
        parts = [obj.get("spec"), dig(obj, "metadata", "labels"), dig(obj, "metadata", "annotations")]
        for feature in _features(parts):
            users.setdefault(feature, {})[f"{obj.get('kind')} {dig(obj, 'metadata', 'name')}"] = None
    return [
        f"The simulation leaves out {name} ({listed(titles, most=3)}): {instead}."
        for (name, instead), titles in users.items()
    ]


def _features(value: object) -> Iterator[_Feature]:
    if isinstance(value, list):
        for item in value:
            yield from _features(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _BY_KEY and item:
                yield _BY_KEY[key]
            elif (key, item) == ("admissionMode", "UsageBasedAdmissionFairSharing"):
                yield _ADMISSION_FAIR_SHARING
            else:
                yield from _features(item)
