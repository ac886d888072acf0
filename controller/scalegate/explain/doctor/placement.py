"""Settings of ours that stand where they do nothing."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig, shown, worker_groups
from scalegate.contract.injection import ENABLED
from scalegate.contract.settings import CLUSTER_SETTINGS, FLAVOR_ORDER, NAMESPACE_SETTINGS, Source
from scalegate.explain.doctor.findings import Finding, warning
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.policy.defaults import handover

_MISPLACED = "misplaced-setting"
_SETTINGS = (*NAMESPACE_SETTINGS, ENABLED)
_HOMES = {
    **dict.fromkeys(_SETTINGS, "make it an annotation of the Namespace"),
    **dict.fromkeys(CLUSTER_SETTINGS, "make it an annotation of the Ray object itself, or of its Namespace"),
    ENABLED: "make it a label of the Namespace",
}
_OURS = {value for value in vars(names).values() if isinstance(value, str)}


def misplaced_elsewhere(snapshot: Snapshot) -> Iterator[Finding]:
    for entry in snapshot.of("Namespace", "LocalQueue", "ClusterQueue", "ResourceFlavor"):
        homes = (NAMESPACE_SETTINGS, [ENABLED]) if entry.kind == "Namespace" else ((), ())
        found = _in_metadata(entry.obj, f"a {entry.kind}", *homes)
        yield from (replace(each, about=str(entry)) for each in found)


def misplaced_in(view: View, subject: Subject) -> Iterator[Finding]:
    written, spec = subject.entry.obj, subject.raw
    yield from _in_metadata(written, f"a {subject.entry.kind}", CLUSTER_SETTINGS)
    templates = {
        "the head's pod template": dig(spec, "spec", "headGroupSpec", "template"),
        "the submitter's pod template": dig(written, "spec", "submitterPodTemplate"),
        **{f"the pod template of group {g.get('groupName')}": g.get("template") for g in worker_groups(spec)},
    }
    for place, template in templates.items():
        yield from _in_metadata(template or {}, place)
    yield from _without_effect(subject.cluster)
    yield from _not_handed_over(view, subject)


def _in_metadata(
    obj: Json, place: str, as_annotation: Sequence[str] = (), as_label: Sequence[str] = ()
) -> Iterator[Finding]:
    kinds = (
        ("annotation", annotations(obj), as_annotation),
        ("label", dig(obj, "metadata", "labels"), as_label),
    )
    for kind, keys, at_home in kinds:
        for key in map(str, keys or ()):
            if key in _SETTINGS and key not in at_home:
                yield warning(_MISPLACED, f"The {kind} {key} does nothing on {place}", _HOMES[key])
            elif meant := _misspelt(key):
                yield warning(_MISPLACED, f"The {kind} {shown(key)} is no setting", f"write {meant}")


def _misspelt(key: str) -> str | None:
    """Only what is close to a setting, since a later release may have names that this one does not know."""
    domain, _, word = key.lower().rpartition("/")
    if not domain.startswith("scalegate") or key in _OURS or key in _SETTINGS or len(word) > 64:
        return None
    by_word = {name.partition("/")[2]: name for name in _SETTINGS}
    return next((by_word[each] for each in difflib.get_close_matches(word, by_word, 1, 0.78)), None)


def _without_effect(cluster: Cluster) -> Iterator[Finding]:
    settings = cluster.settings
    for name, own in settings.own.items():
        found = settings.get(name)
        if found is None or (found.source is Source.ENFORCED and found.value != own.value):
            problem = f"{own.name} does nothing here, since the Namespace has {names.ENFORCE}"
            yield warning("setting-overridden", problem, "remove it, or ask whoever manages the Namespace")
    if names.IDLE_ACTION in settings.own and settings.get(names.IDLE_SECONDS) is None:
        problem = f"{names.IDLE_ACTION} does nothing without a threshold"
        yield warning(_MISPLACED, problem, f"set {names.IDLE_SECONDS} too, or remove it")
    rank_by = settings.own.get(names.RANK_BY)
    if rank_by and rank_by.value == FLAVOR_ORDER and names.PRIORITIES in settings.own:
        problem = f"{names.RANK_BY} does nothing on a cluster that has priorities"
        yield warning(_MISPLACED, problem, "remove one of the two")


def _not_handed_over(view: View, subject: Subject) -> Iterator[Finding]:
    cluster = subject.cluster
    namespace = view.namespace_named.one(cluster.namespace)
    if namespace and namespace.defaults != cluster.settings.defaults and handover(view, cluster):
        yield warning(
            "defaults-not-applied",
            "The settings on its Namespace have not reached it",
            "check that the controller runs, with the chart's namespaceDefaults.enabled or injection.enabled",
        )
