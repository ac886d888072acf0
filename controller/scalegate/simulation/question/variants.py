"""The variants that flags add, and what sets each variant apart, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scalegate.contract.times import format_duration
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.plan.moves import Move, is_move, is_swept, parse_move, parse_move_sweep
from scalegate.explain.plan.moving import changes_of
from scalegate.explain.plan.quota_changes import Setting, apply_settings, parse_setting, parse_sweep
from scalegate.model.view import View
from scalegate.simulation.load import SetNodes, SetQuota
from scalegate.simulation.variant import Variant

MAX_SWEPT = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """As they were typed."""

    settings: Sequence[str] = ()
    moves: Sequence[str] = ()
    sweeps: Sequence[str] = ()
    compare_stock: bool = False


def with_added(
    snapshot: Snapshot, variants: Sequence[Variant], changes: Changes
) -> tuple[list[Variant], list[str]]:
    """The new ones are made from the first. The notes say what goes along with GPUs that are moved."""
    first, view = variants[0], snapshot.view()
    own = [each for change in first.changes if isinstance(change, SetQuota) for each in change.settings]
    apply_settings(view, own)
    added, notes = [], []
    for name, settings, moves in _asked(view, changes):
        made = changes_of(view, settings, moves)
        apply_settings(snapshot.view(), list(dict([*own, *made.settings]).items()))  # only to check them
        quota = SetQuota(settings=tuple(made.settings))
        added.append(replace(first, name=name, changes=(*first.changes, quota)))
        notes += made.notes
    if changes.compare_stock:
        added.append(replace(first, name="stock Ray", scalegate=False))
    every = list(variants)
    for variant in added:
        if any(replace(each, name=variant.name) == variant for each in variants):
            continue  # the scenario has it already
        while any(each.name == variant.name for each in every):
            variant = replace(variant, name=f"{variant.name}, added")
        every.append(variant)
    return every, notes


def _asked(view: View, changes: Changes) -> Iterator[tuple[str, list[Setting], list[Move]]]:
    """One variant with all the changes, or one for each value of a sweep."""
    queues = [each.name for each in view.queues]
    settings = [parse_setting(view, queues, text) for text in changes.settings]
    moves = [parse_move(view, text) for text in changes.moves if not is_swept(text)]
    sweeps = [
        *(("--sweep", text) for text in changes.sweeps),
        *(("--move", t) for t in changes.moves if is_swept(t)),
    ]
    if not sweeps:
        if settings or moves:
            yield "changed", settings, moves
        return
    if len(sweeps) > 1:
        raise UserError(
            "only one quota or move can be swept; give the others one amount, with --set or --move"
        )
    [(flag, text)] = sweeps
    if flag == "--move" or is_move(text):
        points = [(f"move {m.text}", settings, [*moves, m]) for m in parse_move_sweep(view, text, flag)]
    else:
        points = [(f"at {f.text(n)}", [*settings, (f, n)], moves) for f, n in parse_sweep(view, queues, text)]
    if len(points) > MAX_SWEPT:
        raise UserError(
            f"{flag}: each value is a whole replay, so keep to {MAX_SWEPT}; take larger steps, as in 0..16:4"
        )
    yield from points


def describe(view: View, variant: Variant) -> Iterator[str]:
    """`view` has the manifests' own quota."""
    if not variant.scalegate:
        yield "without scalegate"
    for change in variant.changes:
        if isinstance(change, SetQuota):
            yield from _describe_quota(view, change.settings)
        elif isinstance(change, SetNodes):
            yield f"nodes of {change.flavor}: {change.count}"
        else:
            limits = ", ".join(f"{name} {amount}" for name, amount in change.hard.items())
            yield f"ResourceQuota {'/'.join(change.quota)}: {limits}"
    if variant.return_after is not None:
        yield f"workers move back after {format_duration(variant.return_after)}"
    if variant.borrowing:
        yield f"borrowing: {variant.borrowing}"
    if variant.allocate_timeout:
        yield f"Ray waits {format_duration(variant.allocate_timeout)} for a pod"


def _describe_quota(view: View, settings: Sequence[Setting]) -> Iterator[str]:
    """One line for each flavor of a queue."""
    parts: dict[str, list[str]] = {}
    for figure, amount in settings:
        place = figure.path.removesuffix(f"/{figure.resource}")
        name, before = str(figure).removeprefix(f"{place}/"), figure.text(figure.amount(view))
        parts.setdefault(place, []).append(f"{name} from {before} to {figure.text(amount)}")
    return (f"{place}: {', '.join(each)}" for place, each in parts.items())
