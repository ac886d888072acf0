"""The quotas that a plan has changed, and the kubectl commands that would change them for real."""

import json
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scalegate.contract.fields import Json, dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.plan.moving import Changes
from scalegate.explain.plan.quota_changes import Figure, Setting
from scalegate.model.view import View


@dataclass(frozen=True, slots=True)
class QuotaChanges:
    rows: Sequence[tuple[Figure, str, str]]  # before and after
    notes: Sequence[str]
    commands: Sequence[str]

    @classmethod
    def of(cls, snapshot: Snapshot, view: View, changes: Changes) -> "QuotaChanges":
        changed = [(figure, amount) for figure, amount in changes.settings if amount != figure.amount(view)]
        changed.sort(key=lambda each: (each[0].kind, each[0].owner))
        rows = [(figure, figure.text(figure.amount(view)), figure.text(n)) for figure, n in changed]
        return cls(rows, changes.notes, list(_commands(snapshot, changed)))

    def to_json(self) -> dict[str, Any]:
        quotas = [{"quota": str(figure), "before": old, "after": new} for figure, old, new in self.rows]
        return {"quotas": quotas, "notes": list(self.notes), "commands": list(self.commands)}


def _commands(snapshot: Snapshot, changed: Collection[Setting]) -> Iterator[str]:
    """A JSON patch goes by position, so it first tests that the object still has the names there."""
    patches: dict[tuple[str, str], list[Json]] = {}
    for figure, amount in changed:
        entry = snapshot.get(figure.kind, "", figure.owner)
        for flavor, resource in _paths(entry.obj, figure) if entry else ():
            field = f"{resource}/{figure.field}"
            steps = [
                {"op": "test", "path": f"{flavor}/name", "value": figure.flavor},
                {"op": "test", "path": f"{resource}/name", "value": figure.resource},
                {"op": "remove", "path": field}
                if amount is None
                else {"op": "add", "path": field, "value": figure.text(amount)},
            ]
            patch = patches.setdefault((figure.kind, figure.owner), [])
            patch += [each for each in steps if each not in patch]
    for (kind, name), patch in patches.items():
        yield shlex.join(
            [
                "kubectl",
                "patch",
                kind.lower(),
                name,
                "--type=json",
                "-p",
                json.dumps(patch, separators=(",", ":")),
            ]
        )


def _paths(obj: Json, figure: Figure) -> Iterator[tuple[str, str]]:
    """Of the flavor and of the resource. There is none for a quota that a cohort does not list yet."""
    for g, group in enumerate(dig(obj, "spec", "resourceGroups") or ()):
        for f, flavor in enumerate(group.get("flavors") or ()):
            for r, resource in enumerate(flavor.get("resources") or ()):
                if (flavor["name"], resource["name"]) == (figure.flavor, figure.resource):
                    path = f"/spec/resourceGroups/{g}/flavors/{f}"
                    yield path, f"{path}/resources/{r}"
