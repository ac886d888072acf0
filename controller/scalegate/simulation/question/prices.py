"""The price file: what an hour of each flavor's resources costs."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from scalegate.contract.fields import FieldError, Unreadable, shown
from scalegate.errors import UserError
from scalegate.manifests.reading import read_documents
from scalegate.model.field_errors import closest, translated
from scalegate.model.queues import Slot
from scalegate.model.ray_resources import ray_name
from scalegate.model.wording import listed, plain
from scalegate.traces.numbers import readings

_EXAMPLE = "flavors: {spot: {perHour: {nvidia.com/gpu: 1.20}}}"
_HIGHEST = 1e9


def _price(value: Any) -> float:
    number: Any = readings(value.strip()).get(".") if isinstance(value, str) and "," not in value else value
    if type(number) not in (int, float) or not 0 <= number <= _HIGHEST:
        problem = "is empty" if value is None else f"{shown(value)} is no price"
        raise Unreadable(problem, "write a number like 2.50, with a point and no currency")
    return float(number)


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)


class FlavorPrices(_Part):
    per_hour: dict[str, Annotated[float, BeforeValidator(_price)]]  # of a core, a device or a GiB
    paid_when_unused: bool = False  # all of its nominal quota is paid for


class Prices(_Part):
    currency: Annotated[str, Field(max_length=20)] = ""
    flavors: Annotated[dict[str, FlavorPrices], Field(min_length=1)]


def read_prices(path: str, slots: Collection[Slot]) -> Prices:
    """`slots` are those that the queues have quota for. A price list may have more flavors."""
    documents = [each for each in read_documents([path]) if each.value is not None]
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise UserError(plain(f"{path}: is no price list; write one YAML document like {_EXAMPLE}"))
    value = documents[0].value
    try:
        try:
            prices = Prices.model_validate(value)
        except ValidationError as failure:
            raise translated(failure, value, _fields_in) from None
        _check_names(prices, slots)
    except FieldError as error:
        raise UserError(plain(f"{path}: {error}")) from None
    return prices


def _fields_in(path: list[str]) -> list[str]:
    return [str(each.alias) for each in (FlavorPrices if path else Prices).model_fields.values()]


def _check_names(prices: Prices, slots: Collection[Slot]) -> None:
    flavors = dict.fromkeys(flavor for flavor, _ in slots)
    unpriced = [each for each in flavors if each not in prices.flavors]
    for flavor, own in prices.flavors.items():
        resources = [resource for each, resource in slots if each == flavor]
        if not resources:
            close = closest(flavor, unpriced, 0.8)
            if close or len(unpriced) == len(flavors):
                mend = f"write {close or listed(flavors)}"
                raise FieldError(f"flavors.{flavor}", "no queue has such a flavor", mend)
            continue
        for name in own.per_hour:
            if name not in resources:
                meant = [each for each in resources if ray_name(each) == name.upper()]
                mend = f"write {listed(meant) or closest(name, resources) or listed(resources)}"
                raise FieldError(f"flavors.{flavor}.perHour.{name}", "the flavor has no such resource", mend)
