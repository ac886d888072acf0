"""The record of a cluster that was ended for idleness: when, why, and what it held."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from scalegate.contract.fields import FieldError, compact_json, json_object
from scalegate.contract.idle import DELETE
from scalegate.contract.settings import Source
from scalegate.contract.times import format_duration, format_time
from scalegate.model.parsing import Count, Time, at, parse
from scalegate.model.wording import counted


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended:
    uid: str  # of the RayCluster
    action: str
    time: Time
    idle_since: Annotated[Time | None, at("idleSince")] = None  # unknown where another writer marked it
    threshold: Annotated[Count, at("thresholdSeconds")]
    source: Annotated[Source, at("thresholdFrom")] = Source.CLUSTER
    workers: Mapping[str, Count] = field(default_factory=dict)  # replicas, by group
    quota: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by flavor and resource

    def as_json(self) -> dict[str, Any]:
        return {
            "uid": self.uid,
            "action": self.action,
            "time": format_time(self.time),
            **({} if self.idle_since is None else {"idleSince": format_time(self.idle_since)}),
            "thresholdSeconds": self.threshold,
            "thresholdFrom": self.source.value,
            "workers": dict(self.workers),
            "quota": {flavor: dict(amounts) for flavor, amounts in self.quota.items()},
        }

    def as_text(self) -> str:
        return compact_json(self.as_json())

    @property
    def fate(self) -> str:
        return "deleted" if self.action == DELETE else "suspended"

    @property
    def details(self) -> str:
        """Two sentences, without the last full stop."""
        whose = "its own" if self.source is Source.CLUSTER else "its Namespace's"
        limit = f"{whose} threshold was {format_duration(self.threshold)}"
        if self.idle_since is None:
            why = f"Another program had marked it idle, and {limit}"
        else:
            why = f"It had been idle for {format_duration(self.time - self.idle_since)}, and {limit}"
        pods = [f"{counted(count)} of {group}" for group, count in self.workers.items()]
        held = f"It had a head and {', '.join(pods) or 'no workers'}"
        quota = "; ".join(
            f"{', '.join(f'{amount} {resource}' for resource, amount in amounts.items())} of flavor {flavor}"
            for flavor, amounts in self.quota.items()
        )
        return f"{why}. {held}, with quota for {quota}" if quota else f"{why}. {held}"


def parse_ended(text: str | None) -> Ended | None:
    """None for a record that is absent or damaged. It only informs, so nothing else is lost."""
    try:
        return parse(Ended, json_object("", text, "")) if text else None
    except FieldError:
        return None
