"""Quota over time. A queue's manifest has its quota at the start, and each later change is a row."""

from collections.abc import Callable, Collection
from dataclasses import replace

from scalegate.contract.fields import dig
from scalegate.explain.plan.quota_changes import Figure
from scalegate.kube.client import Object
from scalegate.model.parsing import Meta, parse
from scalegate.model.quantity import format_amount
from scalegate.model.queues import Quota, parse_cohort
from scalegate.recording.cleaning import cleaned
from scalegate.recording.events import Seen
from scalegate.recording.output import Output
from scalegate.recording.state import Quotas, State
from scalegate.traces.rows import Kind, Row

QUOTA_KINDS = ("ClusterQueue", "Cohort")

_FIELDS = {"nominalQuota": "nominal", "borrowingLimit": "borrowing_limit", "lendingLimit": "lending_limit"}


def see_quotas(state: State, output: Output, seen: Seen, warn: Callable[[str], None]) -> None:
    meta, manifest = parse(Meta, seen.obj), cleaned(seen.obj)
    key = f"{seen.kind}/{meta.name}"
    present = {"/".join(slot): quota for slot, quota in parse_cohort(manifest).quotas.items()}
    changed = seen.at
    if key not in state.quotas:
        changed = seen.moment(meta.created)
        first = present if changed < state.started else {}
        state.quotas[key] = Quotas(uid=meta.given_uid, first=dict(first), latest=dict(first))
    known = state.quotas[key]
    known.uid = meta.given_uid
    if present.keys() >= known.first.keys():
        added = {slot: _emptied(quota) for slot, quota in present.items() if slot not in known.first}
        known.first |= added
        known.latest |= added
        output.put(_with_quotas(manifest, known.first))
    elif added_slots := present.keys() - known.first.keys():
        problem = f"{key} has lost some flavors or resources and gained others"
        warn(f"{problem}, so {min(added_slots)} is left out; go on in a new folder")
    _change(output, key, known, {} if seen.deleted else present, changed)


def end_missing_quotas(
    state: State, output: Output, kind: str, present: Collection[str], ended: float
) -> None:
    for key, known in state.quotas.items():
        if key.startswith(f"{kind}/") and known.uid not in present:
            _change(output, key, known, {}, ended)


def _emptied(quota: Quota) -> Quota:
    """Kueue refuses a lending limit above the nominal quota."""
    return replace(quota, nominal=0, lending_limit=quota.lending_limit and 0)


def _change(output: Output, key: str, known: Quotas, present: dict[str, Quota], at: float) -> None:
    kind, _, name = key.partition("/")
    settings = []
    for slot, old in known.latest.items():
        flavor, _, resource = slot.partition("/")
        new = known.latest[slot] = present.get(slot, _emptied(old))
        for field, attribute in _FIELDS.items():
            if (amount := getattr(new, attribute)) != getattr(old, attribute):
                figure = Figure(kind, name, flavor, resource, field)
                settings.append(f"{figure}={figure.text(amount)}")
    if settings:
        output.rows.append(Row(submitted=at, duration=0, kind=Kind.QUOTA, set=" ".join(settings)))


def _with_quotas(manifest: Object, quotas: dict[str, Quota]) -> Object:
    for group in dig(manifest, "spec", "resourceGroups") or ():
        for flavor in group["flavors"]:
            for entry in flavor["resources"]:
                quota = quotas[f"{flavor['name']}/{entry['name']}"]
                for field, attribute in _FIELDS.items():
                    entry.pop(field, None)
                    if (amount := getattr(quota, attribute)) is not None:
                        entry[field] = format_amount(entry["name"], amount)
    return manifest
