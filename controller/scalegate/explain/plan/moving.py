"""What a move does to the quotas of its two queues, with the CPU and memory that go along with GPUs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from scalegate.errors import UserError
from scalegate.explain.plan.moves import Move, is_accelerator
from scalegate.explain.plan.quota_changes import NO_LIMIT, Figure, Setting
from scalegate.explain.wording import listed, plain
from scalegate.model.clusters import Group
from scalegate.model.parsing import DEFAULT_QUEUE
from scalegate.model.quantity import Resources
from scalegate.model.view import View
from scalegate.quota.cost import pod_cost
from scalegate.quota.flavors import is_eligible

_NEEDED_WITH_GPUS = ("cpu", "memory")
_MEBIBYTE = 1024**2


@dataclass(frozen=True, slots=True)
class Changes:
    settings: list[Setting]  # for `apply_settings`, with one for each figure
    notes: list[str]  # what goes along with each move, and how that was worked out


def changes_of(view: View, settings: Collection[Setting], moves: Sequence[Move]) -> Changes:
    """The settings come first, and then each move in turn. The view stays as it is."""
    books = _Books(view, dict(settings))
    named = {(each.giver, each.taker, each.resource) for each in moves}
    notes: list[str] = []
    for move in moves:
        left_out = {resource for *queues, resource in named if queues == [move.giver, move.taker]}
        along = list(_going_along(books, move, left_out)) if is_accelerator(move.resource) else []
        for each in move, *(part for part, _ in along if part):
            books.carry_out(each, move)
        notes += _described(move, along)
    return Changes(list(books.changed.items()), notes)


@dataclass(frozen=True, slots=True)
class _Books:
    view: View
    changed: dict[Figure, int | None]

    def amount(self, figure: Figure) -> int | None:
        return self.changed.get(figure, figure.amount(self.view))

    def nominal(self, move: Move, queue: str) -> int:
        return self.amount(move.figure(queue)) or 0

    def both_have(self, move: Move) -> bool:
        queues = (move.figure(name).node(self.view) for name in (move.giver, move.taker))
        return all((move.flavor, move.resource) in queue.quotas for queue in queues)

    def carry_out(self, move: Move, asked: Move) -> None:
        source, has = move.figure(move.giver), self.nominal(move, move.giver)
        what, left = f"{move.resource} of flavor {move.flavor}", has - move.amount
        limit = replace(source, field="lendingLimit")
        if left < 0:
            problem = f"ClusterQueue {move.giver} has only {source.text(has)} {what}; move at most that"
            raise UserError(f"--move {asked}: {plain(problem)}")
        if (self.amount(limit) or 0) > left:
            problem = (
                f"ClusterQueue {move.giver} would keep {source.text(left)} {what}, and Kueue takes no "
                f"lendingLimit ({source.text(self.amount(limit))}) above that; "
                f"add --set {limit}={source.text(left)}, or ={NO_LIMIT}"
            )
            raise UserError(f"--move {asked}: {plain(problem)}")
        self.changed[source] = left
        self.changed[move.figure(move.taker)] = self.nominal(move, move.taker) + move.amount


def _going_along(books: _Books, move: Move, left_out: set[str]) -> Iterator[tuple[Move | None, str]]:
    """Each with its reason. For a resource that should go along and cannot, None and its name."""
    giver, has = move.figure(move.giver).node(books.view), books.nominal(move, move.giver)
    if not 0 < move.amount <= has:
        return
    done = set(left_out)
    for flavor, resource in giver.quotas:
        part = replace(move, resource=resource)
        belongs = flavor == move.flavor and not is_accelerator(resource)
        if belongs and resource not in done and books.both_have(part):
            done.add(resource)
            amount = _rounded(resource, Fraction(books.nominal(part, move.giver) * move.amount, has))
            share = f"the same share ({move.amount} of {has}) of what {move.giver} has in that flavor"
            yield replace(part, amount=amount), share
    covered = {resource for _, resource in giver.quotas}
    for resource in _NEEDED_WITH_GPUS:
        if resource in covered - done:
            yield _by_workers(books, move, resource)


def _by_workers(books: _Books, move: Move, resource: str) -> tuple[Move | None, str]:
    """A flavor of another resource group serves pods without GPUs too, so no share of it is the GPUs'."""
    view = books.view
    for queue in move.taker, move.giver:
        workers = [each for each in _workers(view, move, queue) if each[2].get(resource)]
        if not workers:
            continue
        name, group, cost = max(workers, key=lambda each: Fraction(each[2][resource], each[2][move.resource]))
        for flavor, _ in move.figure(queue).node(view).quotas:
            part, known = replace(move, flavor=flavor, resource=resource), view.flavor_named.one(flavor)
            if known and is_eligible(group.shape, known) and books.both_have(part):
                needed = -(-cost[resource] * move.amount // cost[move.resource])
                if has := books.nominal(part, move.giver):
                    reason = f"what group {group.name} of {name} requests with so many"
                    capped = f"all that {move.giver} has, which is less than " * (has < needed)
                    return replace(part, amount=min(has, needed)), capped + reason
    return None, resource


def _workers(view: View, move: Move, queue: str) -> Iterator[tuple[str, Group, Resources]]:
    """The groups in a queue that could run on what is moved, with the cluster's name and a pod's cost."""
    flavor = view.flavor_named.one(move.flavor)
    for cluster in view.clusters:
        written = view.written_as(cluster)
        for group in cluster.groups:
            local = written.local_queue or cluster.local_queue or group.local_queue or DEFAULT_QUEUE
            behind = view.queue_behind((cluster.namespace, local))
            if behind and behind.name == queue and flavor and is_eligible(group.shape, flavor):
                cost = pod_cost(view, cluster.namespace, group.shape)
                if cost.get(move.resource):
                    yield f"{cluster.namespace}/{(cluster.parent or cluster).name}", group, cost


def _rounded(resource: str, amount: Fraction) -> int:
    """Down, and bytes that do not divide evenly to whole Mi."""
    uneven_bytes = amount.denominator > 1 and resource != "cpu" and amount > _MEBIBYTE
    return amount // _MEBIBYTE * _MEBIBYTE if uneven_bytes else int(amount)


def _described(move: Move, along: list[tuple[Move | None, str]]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for part, reason in along:
        if part and part.amount:
            where = f" of flavor {part.flavor}" * (part.flavor != move.flavor)
            by_reason.setdefault(reason, []).append(f"{part.text} {part.resource}{where}")
    yield plain(f"{move.giver} gives {move.taker} {move.text} {move.resource} of flavor {move.flavor}.")
    for reason, parts in by_reason.items():
        yield plain(f"With them go {listed(parts)}: {reason}.")
    for resource in (reason for part, reason in along if not part):
        yield plain(
            f"No {resource} goes along, since no worker group shows how much they need of a flavor that both "
            f"queues have. To move some, add --move {move.giver}:{move.taker}/FLAVOR/{resource}=AMOUNT."
        )
