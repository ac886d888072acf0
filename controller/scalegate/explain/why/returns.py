"""Whether each worker of a lower group will move back, when, or what holds it, by the status record."""

from collections import defaultdict
from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract import returns as states
from scalegate.contract.returns import Return
from scalegate.contract.status import ACTIVE
from scalegate.contract.times import format_duration
from scalegate.explain.status.report import GroupStatus, Status
from scalegate.explain.wording import counted, listed
from scalegate.model.wording import plain
from scalegate.policy.returns import is_stuck, returns_of, what_keeps


def ways_back(whole: Status, status: GroupStatus, now: float) -> Iterator[str]:
    cluster = whole.subject.cluster
    if cluster.return_after is None and not status.returns:
        if status.on_fallback and (last := _fallbacks_to(whole, status)):
            how = f"To move them back to {last}, set {names.RETURN_AFTER}."
            yield f"Its workers stay here until they are idle. {how}"
        return
    pods_of: dict[str, list[str]] = defaultdict(list)
    for each in status.returns:
        pods_of[_words(each, now)].append(each.pod)
    for words, pods in pods_of.items():
        who = f"Worker {listed(pods)}" if len(pods) == 1 else f"Each of the workers {listed(pods)}"
        yield f"{who} {plain(words)}."
    if status.returns and (more := returns_of(cluster).more):
        yield f"The extension's record is full, so this leaves out {counted(more, 'more worker')}."
    if status.on_fallback and not status.returns and not returns_of(cluster).more:
        silent = "the extension has yet to report on them, or is older than 0.2.0"
        cause = silent if whole.fallback == ACTIVE else f"fallback is {whole.fallback}"
        yield f"No worker moves back: {cause}."


def _fallbacks_to(whole: Status, status: GroupStatus) -> str:
    sources = (
        each for each in whole.groups if each.last_fallback and status.group.name in each.last_fallback.to
    )
    return listed(each.group.name for each in sources if each.group.priority > status.group.priority)


def _words(entry: Return, now: float) -> str:
    to, detail, time = entry.to, entry.detail, format_duration(abs(now - (entry.at or now)))
    later = f" for another {time}" if entry.at and entry.at > now else ""
    keeps = f", because {what_keeps(entry)}" if detail or is_stuck(entry, now) else ""
    return {
        states.YOUNG: f"may move back to {to} {f'in {time}' if later else 'now'}, if there is room",
        states.NO_ROOM: f"will move back once there is room. At present {detail}",
        states.NEXT: f"will move back to {to}, but has to wait{later}, because {detail}",
        states.HELD: f"stays here{later}, because {detail}",
        states.STARTING: f"is moving back. Its replacement has been starting in {to} for {time}",
        states.DRAINING: f"has its replacement in {to}, and has been draining for {time}{keeps}",
        states.WITHDRAWING: f"stays for now, because {detail}. Its replacement in {to} is being withdrawn",
        states.MOVED: f"moved back to {to} {time} ago",
        states.GIVEN_UP: f"did not move to {to}. The move was given up {time} ago, because {detail}",
    }[entry.state]
