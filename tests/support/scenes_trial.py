"""Puts a generated plan to real Kueue, beside what the controller's own code predicts for it.

The Workloads are bare: Kueue's scheduler sees no more of a RayCluster than this.
"""

import contextlib
import itertools
from dataclasses import dataclass, field

from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.model.parsing import ELASTIC_ANNOTATION, KUEUE
from scalegate.model.view import View
from scalegate.model.workloads import parse_workload
from scalegate.policy.scope import Scope
from scalegate.policy.verdict import Verdict, read_verdict
from scalegate.policy.waiting import waiting_in
from scalegate.quota.ledger import Ledger
from scalegate.sandbox import waiting
from scalegate.sandbox.builders import cluster_queue, manifest, merged
from scalegate.sandbox.reader import condition, is_true
from scalegate.sandbox.scene import Scene
from tests.support.scenes import MAIN, generate, pod_spec, workload

_OWN = (kinds.LOCAL_QUEUE, kinds.LIMIT_RANGE, kinds.WORKLOAD)
_PATIENCE = 120  # seconds
_ATTEMPTS = 12  # more than it takes Kueue to go round the flavors of any plan


class Bench(Scene):
    """A scene for bare Workloads."""

    def __init__(self, client):
        super().__init__(client, "none", prefix="agree")
        self._numbers = itertools.count(1)
        self.went_round = False
        self.view = View()  # as of the last prediction

    def __exit__(self, *error):
        self.client.request("DELETE", kinds.WORKLOAD.path(self.namespace))
        super().__exit__(*error)

    def cpu_queue(self, quotas, name=MAIN, cohort=None, **spec):
        """As `queue`, but without the ample pool for heads, which every pod without a selector would take."""
        spec["cohortName"] = cohort and self.unique(cohort)
        self.apply(cluster_queue(self.unique(name), self._resource_group(quotas), **spec))
        self.apply(manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": self.unique(name)}))
        self.wait_for_queues()

    def slice_metadata(self, owner, replaces=None):
        """Slices are tied together by their owner, and any object will do for one."""
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        annotations = {
            ELASTIC_ANNOTATION: "true",
            f"{KUEUE}workload-slice-replacement-for": replaces and f"{self.namespace}/{replaces}",
        }
        return {"ownerReferences": [reference], "annotations": annotations}

    def read(self):
        """This scene's objects, as the API server has them now."""
        view = View()
        for kind, name in self._shared:
            view.add(self.client.get(kind, None, name))
        for kind in _OWN:
            for obj in self.client.list(kind, self.namespace):
                view.add(obj)
        return view

    def claim(self, obj):
        """The controller's claim for a Workload. One that does not exist yet goes through a dry run."""
        if "uid" not in obj["metadata"]:
            obj = self.client.request(
                "POST", kinds.WORKLOAD.path(self.namespace), obj, query={"dryRun": "All"}
            )
            self.view = self.read()
        pending = parse_workload(obj)
        [claim] = waiting_in(Scope(pending={pending.uid: pending}), Ledger(self.view))
        return claim

    def predicts_fit(self, obj):
        claim = self.claim(obj)
        return claim.request is not None and claim.request.assign(claim.wanted).fits

    def admit(self, obj):
        [answer] = self.judge(obj)
        assert is_admitted(answer), complaint(answer)

    def judge(self, *objects):
        """Submits Workloads of one queue, and returns them once Kueue has had its last word on each.

        A refusal is not final while flavors are left to try. Kueue turns to a lower priority only when it
        has given up on the higher ones, so each Workload gets a lower one than the one before.
        """
        names = []
        for place, obj in enumerate(objects):
            spec = {"priority": obj["spec"]["priority"] - place}
            names.append(self.apply(merged(obj, {"spec": spec}))["metadata"]["name"])
        last = self.answer(names[0])
        answers = []
        for name, successor in itertools.pairwise(names):
            answers.append(self._final(name, successor))
            last = self.answer(successor)
        if is_admitted(last) or len(last["spec"]["podSets"]) == 1:
            return [*answers, last]
        barrier = self.hopeless(last["spec"]["queueName"])
        answers.append(self._final(names[-1], barrier))
        self.delete(kinds.WORKLOAD, barrier)
        return answers

    def _final(self, name, successor):
        """Kueue can go round the flavors for ever. That is a refusal, and must be taken out of the way."""
        with contextlib.suppress(waiting.Unmet):
            waiting.wait_for(lambda: self._answered(successor), "the next verdict", 10)
            return self.get(kinds.WORKLOAD, name)
        self.cpu_queue({"clock": 0}, "clock")
        for _ in range(_ATTEMPTS):
            self.answer(self.hopeless("clock"))  # each cycle tries the head of every queue
            if self._answered(successor):
                return self.get(kinds.WORKLOAD, name)
        obj = self.get(kinds.WORKLOAD, name)
        self.drop_refused([obj])
        self.went_round = True
        return obj

    def hopeless(self, queue):
        """Asks for too much CPU. With detailed reasons, an uncovered resource may get no verdict at all."""
        number = next(self._numbers)  # as a count too: Kueue passes over a shape that it has just refused
        spec = pod_spec({"cpu": "1M"})
        spec["containers"][0]["resources"]["limits"] = {"cpu": "1M"}  # or a LimitRange sets a lower one
        pod_sets = {"main": (number, spec)}
        return self.apply(workload(f"hopeless{number}", queue, pod_sets, priority=-1000))["metadata"]["name"]

    def _answered(self, name):
        obj = self.get(kinds.WORKLOAD, name)
        # Kueue reports the requests only once its scheduler has weighed them.
        weighed = obj.get("status", {}).get("resourceRequests") and "is inactive" not in complaint(obj)
        return obj if is_admitted(obj) or weighed else None

    def answer(self, name):
        return self.wait_for(lambda: self._answered(name), f"a verdict on {name}", _PATIENCE)

    def drop_refused(self, objects):
        for obj in objects:
            if not is_admitted(obj):
                only = {"fieldSelector": f"metadata.name={obj['metadata']['name']}"}  # it may be gone
                self.client.request("DELETE", kinds.WORKLOAD.path(self.namespace), query=only)

    def wait_for_queues(self):
        def active():
            queues = self.client.list(kinds.LOCAL_QUEUE, self.namespace)
            return all(is_true(each, "Active") for each in queues)

        self.wait_for(active, "active queues", _PATIENCE)


def is_admitted(obj):
    return is_true(obj, "QuotaReserved")


def complaint(obj):
    return condition(obj, "QuotaReserved").get("message", "")


@dataclass
class Result:
    seed: int
    disagreements: list[str] = field(default_factory=list)
    traits: set[str] = field(default_factory=set)  # what the scene turned out to exercise
    admissions: int = 0
    refusals: int = 0


def run_trial(client, seed):
    with Bench(client) as bench:
        trial = _Trial(bench, seed)
        try:
            trial.run()
        except UserError as error:  # the other scenes still count
            trial.disagree(str(error))
        trial.result.traits |= {"Kueue goes round for ever"} if bench.went_round else set()
        return trial.result


class _Trial:
    def __init__(self, bench, seed):
        self.bench = bench
        self.plan = generate(seed, bench.unique)
        self.result = Result(seed)
        self.metadata = {}
        self.held = {}
        self.steps = {name: self.pod_set(name).hosts for name in self.plan.preference}

    def pod_set(self, name):
        return next(each for each in self.plan.pod_sets if each.name == name)

    def run(self):
        bench, plan = self.bench, self.plan
        anchor = [bench.apply(obj) for obj in plan.setup][-1]
        bench.wait_for_queues()
        for neighbour in plan.neighbours:
            bench.drop_refused(bench.judge(neighbour))
        if plan.elastic:
            self.metadata = bench.slice_metadata(anchor)
            self.held = self.compare("first", {each.name: each.held * each.hosts for each in plan.pod_sets})
            if not self.held:
                return
            self.metadata = bench.slice_metadata(anchor, replaces="first")
        self.compare("second", {each.name: each.wanted * each.hosts for each in plan.pod_sets})

    def workload(self, name, counts):
        specs = {each.name: (self.held and each.edited) or each.spec for each in self.plan.pod_sets}
        return workload(name, MAIN, {key: (counts[key], specs[key]) for key in specs}, **self.metadata)

    def compare(self, name, wanted):
        """Kueue must refuse one replica more of each group that we cut, and admit what we allow."""
        claim = self.bench.claim(self.workload(name, wanted))
        allowed = claim.request.trim(wanted, self.steps) if claim.request else None
        if allowed is None:
            self.result.traits.add("nothing fits" if claim.request else "no eligible flavor")
            least = wanted | {key: min(wanted[key], self.held.get(key, 0)) for key in self.steps}
            self.expect_refusals(name, [least], wanted, None)
            return None
        more = [
            allowed | {key: allowed[key] + step}
            for key, step in self.steps.items()
            if allowed[key] < wanted[key]
        ]
        if more and not self.expect_refusals(name, more, wanted, allowed):
            return None
        return allowed if self.expect_admission(name, claim.request, wanted, allowed) else None

    def expect_refusals(self, name, probes, wanted, allowed):
        answers = self.bench.judge(*(self.workload(f"{name}-{n}", counts) for n, counts in enumerate(probes)))
        for counts, answer in zip(probes, answers, strict=True):
            if is_admitted(answer):
                return self.disagree(f"we allow {allowed}, and Kueue admits {counts}")
            if (verdict := read_verdict(parse_workload(answer))) is not Verdict.REFUSED:
                return self.disagree(f"we read {verdict} in: {complaint(answer)}")
        # In a cluster the decision comes after a refusal, and takes Kueue's reported cost into account.
        request = self.bench.claim(answers[0]).request
        if (after := request and request.trim(wanted, self.steps)) != allowed:
            return self.disagree(f"we allow {allowed} before Kueue's verdict, and {after} after it")
        self.bench.drop_refused(answers)
        self.result.refusals += len(answers)
        return True

    def expect_admission(self, name, request, wanted, allowed):
        assignment = request.assign(allowed)
        self.note_traits(request, assignment, wanted, allowed)
        [answer] = self.bench.judge(self.workload(name, allowed))
        if not is_admitted(answer):
            return self.disagree(f"we allow {allowed}, and Kueue says: {complaint(answer)}")
        for key, holding in parse_workload(answer).holdings.items():
            cost = request.asks[key].cost if allowed[key] else {}
            if _charged(holding.cost) != _charged(cost):
                return self.disagree(f"a pod of {key} costs {cost} for us, and {holding.cost} for Kueue")
            if holding.flavors != assignment.flavors[key]:
                return self.disagree(
                    f"{key} gets {assignment.flavors[key]} from us, and {holding.flavors} from Kueue"
                )
        self.result.admissions += 1
        return True

    def disagree(self, text):
        self.result.disagreements.append(f"seed {self.result.seed}: {text}")
        return False

    def note_traits(self, request, assignment, wanted, allowed):
        queue, held, ledger = request.queue, self.held, Ledger(self.bench.view)
        cut = [key for key in self.steps if allowed[key] < wanted[key]]
        partly = [key for key in cut if allowed[key] > held.get(key, 0)]
        changes = [allowed[key] - held[key] for key in allowed if held and allowed[key] != held[key]]
        levels = {ledger.borrowing_level(queue, slot, n) for slot, n in assignment.usage.items() if n > 0}
        firsts = {group.flavors[0] for group in queue.resource_groups}
        traits = {
            "all fits": not cut,
            "part fits": partly,
            "a group gets no more": len(partly) < len(cut),
            "several groups are cut": len(cut) > 1,
            "multi-host is cut": any(self.steps[key] > 1 for key in partly),
            "a slice is cut": held and cut,
            "a first admission is cut": not held and cut,
            "an empty pod set grows": any(allowed[key] and not count for key, count in held.items()),
            "a shrink beside a growth": changes and min(changes) < 0 < max(changes),
            "an edited template": held and any(each.edited for each in self.plan.pod_sets),
            "borrows": max(levels, default=0) > 0,
            "borrows through nested cohorts": max(levels, default=0) > 1,
            "a later flavor": any(flavor not in firsts for flavor, _ in assignment.usage),
        }
        for key in cut:
            for shortage in request.assign(allowed | {key: allowed[key] + self.steps[key]}).shortages:
                traits[
                    f"short of {'an extended resource' if '/' in shortage.resource else shortage.resource}"
                ] = True
        self.result.traits |= {trait for trait, holds in traits.items() if holds}


def _charged(cost):
    return {resource: amount for resource, amount in cost.items() if amount and resource != "pods"}
