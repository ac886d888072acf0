"""What Kueue's webhook refuses in a ClusterQueue or Cohort whose fields are well formed."""

from collections.abc import Iterator

from scalegate.contract.fields import FieldError, Json, dig, shown
from scalegate.model.quantity import parse_quantity

_PARENTS = ("cohortName", "cohort", "parentName", "parent")


def queue_faults(obj: Json) -> Iterator[FieldError]:
    """For an object that the model has read."""
    if obj["kind"] not in ("ClusterQueue", "Cohort"):
        return
    seen: set[tuple[str, str]] = set()
    for index, group in enumerate(dig(obj, "spec", "resourceGroups") or ()):
        path, flavors = f"spec.resourceGroups[{index}]", group.get("flavors") or ()
        names = [("resource", each) for each in group["coveredResources"]]
        for kind, name in names + [("flavor", each["name"]) for each in flavors]:
            if (kind, name) in seen:
                yield FieldError(path, f"has {kind} {shown(name)} once more", "keep it in one place")
            seen.add((kind, name))
        for position, flavor in enumerate(flavors):
            where, quotas = f"{path}.flavors[{position}].resources", flavor.get("resources") or ()
            if [each["name"] for each in quotas] != group["coveredResources"]:
                yield FieldError(
                    where, "differs from coveredResources", "list the same ones, in the same order"
                )
            for number, quota in enumerate(quotas):
                yield from _amounts(obj, quota, f"{where}[{number}]")
    preemption = dig(obj, "spec", "preemption")
    borrows = dig(preemption, "borrowWithinCohort", "policy") not in (None, "Never")
    if borrows and dig(preemption, "reclaimWithinCohort") in (None, "Never"):
        field = "spec.preemption.borrowWithinCohort"
        yield FieldError(field, "needs reclaimWithinCohort", "set that to LowerPriority or Any")


def _amounts(obj: Json, quota: Json, path: str) -> Iterator[FieldError]:
    keys = "nominalQuota", "borrowingLimit", "lendingLimit"
    amounts = {key: parse_quantity(quota[key]) for key in keys if quota.get(key) is not None}
    for key, amount in amounts.items():
        if amount < 0:
            yield FieldError(f"{path}.{key}", "is negative", "write 0 or more")
        elif key != "nominalQuota" and not any(dig(obj, "spec", each) for each in _PARENTS):
            yield FieldError(f"{path}.{key}", "needs a cohort above it", "remove it, or name the cohort")
    if obj["kind"] == "ClusterQueue" and amounts.get("lendingLimit", 0) > max(
        0, amounts.get("nominalQuota", 0)
    ):
        yield FieldError(f"{path}.lendingLimit", "is above nominalQuota", "lower it")
