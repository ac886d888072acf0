"""`scalegate.dev/fallbacks`: when each group was last gated while others grew. It outlives the gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, compact_json, json_object
from scalegate.contract.times import format_time
from scalegate.model.parsing import Time, parse

_Text = Annotated[str, Field(max_length=317)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Fallback:
    at: Time
    reason: _Text  # of the gate
    allow: Annotated[int, Field(ge=0, le=MAX_INT32)]
    to: Annotated[tuple[_Text, ...], Field(max_length=1000)]  # the groups that grew


@lru_cache(maxsize=1024)
def parse_fallbacks(text: str | None) -> Mapping[str, Fallback]:
    """By the group that was gated. It only explains, so a record that cannot be read is as none."""
    try:
        records = json_object(names.FALLBACKS, text or "{}", "remove it")
        return {group: parse(Fallback, record) for group, record in records.items()}
    except FieldError:
        return {}


def format_fallbacks(fallbacks: Mapping[str, Fallback]) -> str | None:
    """The annotation's value. None means that it is absent."""
    records = {
        group: {"at": format_time(each.at), "reason": each.reason, "allow": each.allow, "to": each.to}
        for group, each in fallbacks.items()
    }
    return compact_json(records) if records else None
