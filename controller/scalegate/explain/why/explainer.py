"""Why a cluster does not grow, and why it is still alive, in plain words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.times import format_duration, parse_time
from scalegate.explain.borrowing import borrowing_warnings
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.plan.outcome import shortage_json
from scalegate.explain.status.conditions import unseen_quota
from scalegate.explain.status.idleness import idle_sentence
from scalegate.explain.status.report import Status, status_of
from scalegate.explain.why.groups import GroupAnswer, GroupExplainer, command_for
from scalegate.explain.why.quotes import controller_quotes, kuberay_quotes, kueue_quotes, warning_quotes
from scalegate.explain.wording import listed, sentence
from scalegate.model.clusters import Mode
from scalegate.policy.rearranging import is_undone
from scalegate.quota.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Explanation:
    status: Status
    cluster: list[str]
    groups: list[GroupAnswer]
    idle: str
    unseen: str  # what this user's rights or files leave out

    def to_json(self) -> dict[str, Any]:
        data = self.status.to_json()
        for each in self.groups:
            data["groups"][each.status.group.name] |= {
                "shortages": [
                    shortage_json(shortage) | {"queues": [account.to_json() for account in accounts]}
                    for shortage, accounts in each.shortages
                ],
                "explanation": [each.headline, *map(str.strip, each.lines)],
            }
        data["idle"]["explanation"] = self.idle
        return data | {"explanation": self.cluster, "unseen": self.unseen or None}


class Explainer:
    def __init__(self, snapshot: Snapshot, subject: Subject, now: float, events: Sequence[str] = ()) -> None:
        """`events` are notes of the controller's, oldest first, for a snapshot that has no Events."""
        self._snapshot, self._subject, self._now, self._events = snapshot, subject, now, events
        self._view = snapshot.view([subject.cluster])
        self._assessment = look_at(self._view, [subject.cluster.uid], now)
        try:
            self._status = status_of(snapshot, subject, self._assessment)
        except FieldError as error:
            raise subject.entry.error(error) from None
        self._assessed = self._assessment.clusters[subject.cluster.uid]
        self._blind = unseen_quota(snapshot)

    def explain(self) -> Explanation:
        status = self._status
        groups = [
            GroupExplainer(self._assessment, status, each, assessed, bool(self._blind)).explain()
            for each, assessed in zip(status.groups, self._assessed.groups, strict=True)
        ]
        conditions = (sentence(each.note) for each in status.conditions)
        whole = [*self._state(), *conditions, *self._rearranging(), *self._quotes(), *self._risks()]
        idle = idle_sentence(status.idle, self._subject.cluster, self._now)
        return Explanation(status, whole, groups, idle, self._unseen())

    def _state(self) -> Iterator[str]:
        subject, cluster, member = self._subject, self._subject.cluster, self._assessed.member
        resume = f"To bring it back: {command_for(subject, 'resume')}"
        if subject.finished:
            yield "The job has finished."
        elif self._status.idle.ended or cluster.suspended_by_ray:
            yield "It was suspended for being idle."  # the sentence on idleness says when, and how to resume
        elif member.slices and not any(each.active for each in member.slices):
            yield f"Its Workload is deactivated. {resume}"
        elif cluster.suspended and not subject.local_queue:
            yield f"It is suspended. {resume}"
        elif cluster.suspended and self._assessed.eviction:
            yield "It has been stopped, and waits for Kueue to admit it again."
        elif cluster.suspended or not subject.exists:
            yield "It has not started" + (": Kueue has yet to admit it." if member.pending else ".")
        if subject.mode is Mode.NONE:
            yield "It is in no queue, so Kueue holds nothing back."
        if not cluster.autoscaler_spec.enabled:
            yield "Autoscaling is off, so it grows only when you raise a group's replicas."

    def _rearranging(self) -> Iterator[str]:
        split, counted = self._assessed.split, self._view.counted_by_kueue(self._subject.cluster)
        if split and split.applies and split.replicas != split.before and not is_undone(self._assessed):
            yield f"The controller is about to write those replicas, since {names.ON_REFUSAL} is fall-back."
        elif before := counted.mark(names.REPLICAS_BEFORE):
            with suppress(ValueError):
                ago = format_duration(self._now - parse_time(counted.mark(names.REARRANGED_AT)))
                yield f"Kueue refused the replicas {before}, so the controller changed them {ago} ago."

    def _quotes(self) -> Iterator[str]:
        snapshot, subject = self._snapshot, self._subject
        yield from kuberay_quotes(subject)
        yield from kueue_quotes(self._assessed, self._now)
        if not any(pod.running for pods in self._assessed.member.pods.values() for pod in pods):
            yield from warning_quotes(snapshot, subject, self._now)
        for note in (controller_quotes(snapshot, subject) or self._events[-1:]) if self._blind else ():
            yield f"The controller last said: {sentence(note)}"

    def _risks(self) -> Iterator[str]:
        member, problems = self._assessed.member, self._assessed.problems
        yield from borrowing_warnings(Ledger(self._view), member, problems)
        if member.admitted and member.admitted.pending_checks:
            yield from (
                sentence(each) for each in problems if each.code == "admission-check-suspends-cluster"
            )

    def _unseen(self) -> str:
        snapshot, gaps = self._snapshot, []
        if self._blind and self._subject.mode is not Mode.NONE:
            kinds = listed(f"{kind}s" for kind in self._blind)
            lack = f"You may not list {kinds}" if snapshot.live else f"The input has no {kinds}"
            gaps.append(f"{lack}, so this cannot show how full the quota is, or who holds it.")
        elif "Workload" in snapshot.partial:
            gaps.append("You may not list other namespaces' Workloads, so their use shows only as a total.")
        if "ResourceQuota" in snapshot.hidden:
            gaps.append("You may not list ResourceQuotas, so this cannot show whether one is full.")
        return " ".join(gaps)
