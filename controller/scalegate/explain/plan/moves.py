"""`--move FROM:TO=N`: quota that one ClusterQueue gives to another."""

import difflib
import re
from dataclasses import dataclass

from scalegate.contract.fallback import ACCELERATORS
from scalegate.contract.fields import shown
from scalegate.errors import UserError
from scalegate.explain.plan.quota_changes import Figure, swept_amounts
from scalegate.explain.wording import listed, plain
from scalegate.model.quantity import format_amount
from scalegate.model.queues import ClusterQueue, Slot
from scalegate.model.ray_resources import ray_name
from scalegate.model.view import View

_MOVE = re.compile(r"([^:/=]+):([^:/=]+)(?:/([^=]+))?=(.+)")
_FORM = "write FROM:TO[/FLAVOR[/RESOURCE]]=AMOUNT with two ClusterQueues, as in vision:speech=8"


@dataclass(frozen=True, slots=True)
class Move:
    giver: str
    taker: str
    flavor: str
    resource: str
    amount: int

    def __str__(self) -> str:
        return plain(f"{self.path}={self.text}")

    @property
    def path(self) -> str:
        return f"{self.giver}:{self.taker}/{self.flavor}/{self.resource}"

    @property
    def text(self) -> str:
        return format_amount(self.resource, self.amount)

    def figure(self, queue: str) -> Figure:
        return Figure("ClusterQueue", queue, self.flavor, self.resource)


def is_accelerator(resource: str) -> bool:
    return ray_name(resource) in ACCELERATORS


def is_move(text: str) -> bool:
    """Whether the argument of `--sweep` is a move. No name of a quota has a colon."""
    return ":" in text.partition("=")[0]


def is_swept(text: str) -> bool:
    """Whether the argument of `--move` has a range or a list for its amount."""
    return any(sign in text.partition("=")[2] for sign in ("..", ","))


def parse_move(view: View, text: str) -> Move:
    if is_swept(text):
        raise UserError(f"--move {shown(text)}: write one amount, as in vision:speech=8")
    return parse_move_sweep(view, text)[0]


def parse_move_sweep(view: View, text: str, flag: str = "--move") -> list[Move]:
    """One move for each value of a range or a list."""
    try:
        if not (match := _MOVE.fullmatch(text.strip())):
            raise ValueError(_FORM)
        giver, taker = _queue(view, match[1].strip()), _queue(view, match[2].strip())
        if giver.name == taker.name:
            raise ValueError("FROM and TO are the same queue; name two")
        if re.search(r"(^|[,.])\s*[+-]", match[4]):
            raise ValueError("the amount takes no sign; to move it the other way, swap the queues")
        slot = _slot(giver, taker, (match[3] or "").strip())
        amounts = swept_amounts(view, Figure("ClusterQueue", giver.name, *slot), match[4])
        if is_accelerator(slot[1]) and re.search(r"[0-9](\.[0-9]*[1-9]|m)", match[4]):
            raise ValueError(f"{slot[1]} comes in whole units; write a whole number")
        return [Move(giver.name, taker.name, *slot, amount or 0) for amount in amounts]
    except ValueError as error:
        raise UserError(f"{flag} {shown(text)}: {plain(error)}") from None


def _queue(view: View, name: str) -> ClusterQueue:
    if queue := view.queue_named.one(name):
        return queue
    known = sorted(each.name for each in view.queues)
    behind = sorted({each.cluster_queue for each in view.local_queues if each.name == name})
    choices = listed(behind or difflib.get_close_matches(name, known, 3) or known)
    mend = f"write one such as {choices}" if choices else "add it with -f"
    raise ValueError(f"there is no ClusterQueue {name}; {mend}")


def _slot(giver: ClusterQueue, taker: ClusterQueue, path: str) -> Slot:
    """`path` is FLAVOR/RESOURCE, or either, or empty. What it leaves open must be an accelerator."""
    accelerators = [slot for slot in giver.quotas if is_accelerator(slot[1])]
    found = (
        [slot for slot in giver.quotas if path == "/".join(slot)]
        or [slot for slot in accelerators if path in ("", slot[0])]
        or [slot for slot in giver.quotas if path == slot[1]]
    )
    # Kueue makes every flavor of a resource group list every resource, so most are there with a quota of 0.
    found = [slot for slot in found if giver.quotas[slot].nominal] or found

    def written(slots: list[Slot]) -> str:
        return listed(f"{giver.name}:{taker.name}/{flavor}/{resource}" for flavor, resource in slots)

    if not found:
        owned = [slot for slot, quota in giver.quotas.items() if quota.nominal]
        close = [slot for slot in owned if path == slot[0]]
        lacks = "GPUs" if close or not path else f"quota for {path}"
        where = f" of flavor {path}" if close else ""
        choices = close or [slot for slot in owned if slot in accelerators] or owned
        mend = f"write what to move, such as {written(choices)}" if choices else "name another queue"
        raise ValueError(f"ClusterQueue {giver.name} has no {lacks}{where}; {mend}")
    if not any(giver.quotas[slot].nominal for slot in found) and len(found) > 1:
        raise ValueError(f"ClusterQueue {giver.name} has no {found[0][1]} to give; name another queue")
    if len(found) > 1:
        raise ValueError(
            f"ClusterQueue {giver.name} has several quotas that could move; write one of {written(found)}"
        )
    flavor, resource = found[0]
    if found[0] not in taker.quotas:
        raise ValueError(
            f"ClusterQueue {taker.name} has no {resource} of flavor {flavor}; "
            "add that to its resourceGroups first, with a nominalQuota of 0"
        )
    return found[0]
