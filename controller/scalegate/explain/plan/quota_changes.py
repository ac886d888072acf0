"""`--set` and `--sweep`: naming one figure of a ClusterQueue or a cohort, and changing it."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from scalegate.contract.fields import shown
from scalegate.errors import UserError
from scalegate.explain.wording import listed, plain
from scalegate.model.quantity import format_amount, parse_quantity, to_units
from scalegate.model.queues import Cohort, Quota
from scalegate.model.view import View

MOST_POINTS = 200
NO_LIMIT = "none"

_NOMINAL = "nominalQuota"
_FIELDS = {_NOMINAL: "nominal", "borrowingLimit": "borrowing_limit", "lendingLimit": "lending_limit"}
_FORM = "[QUEUE/]FLAVOR/RESOURCE[.borrowingLimit|.lendingLimit]"


@dataclass(frozen=True, slots=True)
class Figure:
    kind: str  # ClusterQueue or Cohort
    owner: str
    flavor: str
    resource: str
    field: str = _NOMINAL

    def __str__(self) -> str:
        return self.path + ("" if self.field == _NOMINAL else f".{self.field}")

    @property
    def path(self) -> str:
        return f"{'cohort/' if self.kind == 'Cohort' else ''}{self.owner}/{self.flavor}/{self.resource}"

    def text(self, amount: int | None) -> str:
        return NO_LIMIT if amount is None else format_amount(self.resource, amount)

    def node(self, view: View) -> Cohort:
        queue = view.queue_named.one(self.owner) if self.kind == "ClusterQueue" else None
        return queue or view.cohort(self.owner)

    def quota(self, view: View) -> Quota:
        return self.node(view).quotas.get((self.flavor, self.resource), Quota())

    def amount(self, view: View) -> int | None:
        present: int | None = getattr(self.quota(view), _FIELDS[self.field])
        return present


Setting = tuple[Figure, int | None]


def parse_setting(view: View, ours: Collection[str], text: str) -> Setting:
    """`ours` are the queues that are meant when none is named."""
    try:
        figure, value = _split(view, ours, text, "AMOUNT, as in reserved/cpu=8")
        return figure, _amount(view, figure, value)
    except ValueError as error:
        raise UserError(f"--set {shown(text)}: {plain(error)}") from None


def parse_sweep(view: View, ours: Collection[str], text: str) -> list[Setting]:
    try:
        figure, value = _split(view, ours, text, "FROM..TO[:STEP], as in reserved/cpu=0..8")
        return [(figure, amount) for amount in swept_amounts(view, figure, value)]
    except ValueError as error:
        raise UserError(f"--sweep {shown(text)}: {plain(error)}") from None


def swept_amounts(view: View, figure: Figure, text: str) -> Sequence[int | None]:
    """The values of a range or a list. Raises a ValueError."""
    amounts = (
        _range(view, figure, text) if ".." in text else [_amount(view, figure, v) for v in text.split(",")]
    )
    if len(amounts[: MOST_POINTS + 1]) > MOST_POINTS:
        raise ValueError(f"more than {MOST_POINTS} values; take larger steps, as in 0..1000:50")
    return amounts


def apply_settings(view: View, settings: Collection[Setting]) -> None:
    """Refuses what Kueue's webhook would."""
    for figure, amount in settings:
        node = figure.node(view)
        quota = replace(figure.quota(view), **{_FIELDS[figure.field]: amount})  # type: ignore[arg-type]
        quotas = {**node.quotas, (figure.flavor, figure.resource): quota}
        view.put(figure.kind, node.name, replace(node, quotas=quotas))
    for figure, amount in settings:
        quota, what = figure.quota(view), plain(f"{figure}={figure.text(amount)}")
        if figure.field != _NOMINAL and amount is not None and not figure.node(view).parent:
            raise UserError(f"{what}: Kueue takes no such limit outside a cohort; set the nominal quota")
        if figure.kind == "ClusterQueue" and (quota.lending_limit or 0) > quota.nominal:
            raise UserError(
                f"{what}: Kueue takes no lendingLimit ({figure.text(quota.lending_limit)}) above the nominal "
                f"quota; add --set {plain(figure.path)}.lendingLimit={NO_LIMIT}, or a lower one"
            )


def _split(view: View, ours: Collection[str], text: str, form: str) -> tuple[Figure, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise ValueError(f"write {_FORM}={form}")
    path, _, suffix = key.rpartition(".")
    field = next((each for each in _FIELDS if each.lower() == suffix.lower()), None)
    return replace(_figure(view, ours, path if field else key), field=field or _NOMINAL), value


def _figures(view: View) -> Iterator[Figure]:
    for queue in view.queues:
        for slot in queue.quotas:
            yield Figure("ClusterQueue", queue.name, *slot)
            yield from (Figure("Cohort", each.name, *slot) for each in view.ancestors(queue) or ())
    yield from (Figure("Cohort", cohort.name, *slot) for cohort in view.cohorts for slot in cohort.quotas)


def _figure(view: View, ours: Collection[str], path: str) -> Figure:
    figures = list(dict.fromkeys(_figures(view)))
    own = [each for each in figures if each.kind == "ClusterQueue" and each.owner in ours]
    for found in (
        [each for each in figures if each.path == path],
        [each for each in own if f"{each.flavor}/{each.resource}" == path],
        [each for each in figures if each.path == f"cohort/{path}"],
        [each for each in figures if each.path.endswith(f"/{path}") and path.startswith(f"{each.flavor}/")],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"several queues have it; write one of {listed(each.path for each in found)}")
    paths = [each.path for each in figures]
    close = [each for each in paths if f"/{path}/" in f"/{each}"]
    close = close or [each for each in paths if set(path.lower().split("/")) <= set(each.split("/"))]
    close = close or difflib.get_close_matches(path, paths, 3)
    known = listed(close or [each.path for each in own] or paths)
    raise ValueError(f"no such quota; write {_FORM}" + (f", such as {known}" if known else ""))


def _amount(view: View, figure: Figure, text: str) -> int | None:
    if text.strip().lower() == NO_LIMIT and figure.field != _NOMINAL:
        return None
    return _base(view, figure, text) + _number(figure, text)


def _base(view: View, figure: Figure, text: str) -> int:
    """Kubernetes reads +8 as 8, but whoever types it here means 8 more than now."""
    if not text.strip().startswith("+"):
        return 0
    if (present := figure.amount(view)) is None:
        raise ValueError(f"there is no {figure.field} to add to; leave out the +")
    return present


def _number(figure: Figure, text: str) -> int:
    if (nanos := parse_quantity(text)) < 0:
        raise ValueError("a quota cannot be negative")
    return to_units(figure.resource, nanos)


def _range(view: View, figure: Figure, text: str) -> range:
    match = re.fullmatch(r"([^:]+?)\.\.([^:]+?)(?::(.+))?", text)
    if not match or "..." in text:
        raise ValueError("write the range as FROM..TO or FROM..TO:STEP")
    unit = match[2].strip().lstrip("+0123456789.")  # 0..8Gi goes in steps of 1Gi
    first, last, step = (_number(figure, each) for each in (match[1], match[2], match[3] or f"1{unit}"))
    if first and re.fullmatch(r"\+?[0-9.]+[KMGTPE]i?", meant := match[1].strip() + unit):
        raise ValueError(f"FROM has no unit; write {meant}")  # nobody means 16 bytes by 16..64Gi
    first, last = first + _base(view, figure, match[1]), last + _base(view, figure, match[2])
    if first > last or not step:
        raise ValueError("FROM must not be above TO, and STEP must be above 0")
    return range(first, last + 1, step)
