"""API objects with valid defaults, and the policy run over them with a clock that the test moves."""

from scalegate.contract import names
from scalegate.contract.gates import format_gates
from scalegate.contract.times import format_time
from scalegate.model.view import View
from scalegate.policy.decide import decide, remember
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.sandbox import builders
from scalegate.sandbox.builders import merged

T0 = 1_800_000_000
NO_ROOM = "couldn't assign flavors to pod set head: flavor reserved doesn't match node affinity"


def obj(kind, name, spec, *, age=1000, owner=None, status=None, **metadata):
    """`owner` is a kind and a name. Every object's UID is its name."""
    owners = owner and [{"kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}]
    meta = {"name": name, "namespace": "team", "uid": name, "generation": 1, "resourceVersion": "1"}
    meta |= {"creationTimestamp": format_time(T0 - age), "ownerReferences": owners, **metadata}
    return merged({}, {"kind": kind, "metadata": meta, "spec": spec, "status": status})


def template(pool, cpu=1):
    container = {"name": "ray", "image": "ray", "resources": {"requests": {"cpu": str(cpu)}}}
    return {"spec": {"nodeSelector": {builders.POOL: pool}, "containers": [container]}}


def queue(name="main", *, reserved=None, spec=None, **quotas):
    """A ClusterQueue with its flavors and LocalQueue. `reserved` is its status, by pool."""
    quotas = {"head": 100, **quotas}
    totals = [
        {"name": pool, "resources": [{"name": "cpu", "total": n}]} for pool, n in (reserved or {}).items()
    ]
    spec = {"namespaceSelector": {}, "resourceGroups": [builders.resource_group(quotas)], **(spec or {})}
    return [
        *(builders.flavor(pool, pool) for pool in quotas),
        obj("ClusterQueue", name, spec, status={"flavorsReservation": totals}),
        obj("LocalQueue", name, {"clusterQueue": name}),
    ]


def group(name, replicas, *, pool=None, hosts=1, priority=0, queue=None):
    labels = {"metadata": {"labels": {builders.QUEUE_LABEL: queue}}} if queue else {}
    counts = {"replicas": replicas, "numOfHosts": hosts, "priority": priority}
    return {"groupName": name, **counts, "template": template(pool or name) | labels}


def cluster(*groups, name="ray", gates=None, annotations=None, spec=None, **more):
    marks = {names.GATES: format_gates(gates or {}), **(annotations or {})}
    spec = {"headGroupSpec": {"template": template("head")}, "workerGroupSpecs": list(groups), **(spec or {})}
    return obj("RayCluster", name, spec, annotations=marks, **more)


def workload(name, counts, *, admitted=False, verdict=None, pools=None, queue="main", spec=None, **more):
    """`verdict` is the message of QuotaReserved=False, or its reason and message."""
    pools = {each: (pools or {}).get(each, each) for each in counts}
    sets = [{"name": each, "count": n, "template": template(pools[each])} for each, n in counts.items()]
    status = {}
    if admitted:
        assignments = [
            {"name": each, "count": n, "flavors": {"cpu": pools[each]}, "resourceUsage": {"cpu": n}}
            for each, n in counts.items()
        ]
        status["admission"] = {"clusterQueue": queue, "podSetAssignments": assignments}
    elif verdict:
        reason, message = ("Pending", verdict) if isinstance(verdict, str) else verdict
        condition = {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}
        status["conditions"] = [condition | {"observedGeneration": 1}]
    status |= more.pop("status", {})
    return obj("Workload", name, {"queueName": queue, "podSets": sets, **(spec or {})}, status=status, **more)


def slices(held, asked=None, *, owner=("RayCluster", "ray"), verdict=NO_ROOM, age=10, status=None, **more):
    """An admitted slice, unless `held` is None, and the one that would replace it."""
    old, new, made = f"{owner[1]}-old", f"{owner[1]}-new", []
    if held is not None:
        made.append(workload(old, {"head": 1, **held}, admitted=True, owner=owner, **more))
    if asked is not None:
        replaces = {"kueue.x-k8s.io/workload-slice-replacement-for": f"team/{old}" if made else None}
        more |= {"owner": owner, "age": age, "annotations": replaces, "status": status or {}}
        made.append(workload(new, {"head": 1, **asked}, verdict=verdict, **more))
    return made


def pods(name, count, *, gated, of="ray"):
    labels = {"ray.io/cluster": of, "ray.io/group": name, "ray.io/node-type": "worker"}
    spec = {"schedulingGates": [{"name": "kueue"}] if gated else []}
    return [obj("Pod", f"{of}-{name}-{gated}-{n}", spec, labels=labels) for n in range(count)]


def pod_workloads(name, *, admitted=0, waiting=0, verdict=NO_ROOM, of="ray", pool=None, **more):
    """Pod mode: pods, each with a Workload of its own."""
    made = pods(name, admitted, gated=False, of=of) + pods(name, waiting, gated=True, of=of)
    more |= {"verdict": verdict, "pools": {"main": pool or name}}
    return made + [
        workload(f"wl-{uid}", {"main": 1}, admitted=n < admitted, owner=("Pod", uid), **more)
        for n, uid in enumerate(pod["metadata"]["uid"] for pod in made)
    ]


def view_of(*objects, config=None):
    view = View(config)
    for each in objects:
        for one in each if isinstance(each, list) else [each]:
            view.add(one)
    return view


class Policy:
    """Keeps the gates that it decided, as the API server would, while the test swaps the other objects."""

    def __init__(self, config=None):
        self.now = float(T0)
        self.memory = Memory()
        self.gates = {}  # by cluster
        self.steps = []
        self.notices = {}
        self.trusted = True
        self._config = config
        self._objects = []

    def show(self, *objects):
        self._objects = [one for each in objects for one in (each if isinstance(each, list) else [each])]
        return self.wait(0)

    def wait(self, seconds):
        """Decides now, after each write, and at each moment that a decision asks for."""
        end = self.now + seconds
        for _ in range(1000):
            view = view_of(*map(self._with_gates, self._objects), config=self._config)
            outcome = decide(view, whole_view(view), self.memory, self.now, Timers(), self.trusted)
            self.decisions = {each.cluster.name: each for each in outcome.decisions}
            for name, decision in self.decisions.items():
                remember(self.memory, decision)
                self.gates[name] = decision.gates
                self.steps += [(name, change.group, change.step.value) for change in decision.changes]
                self.notices |= {notice.reason: notice.note for notice in decision.notices}
            if not any(decision.changes for decision in outcome.decisions):
                wake = min(outcome.wake_at.values(), default=end + 1)
                self.now = min(wake, end)
                if wake > end:
                    return self
        raise AssertionError(f"it never settles: {self.steps[-10:]}")

    def allowances(self, name="ray"):
        return {group: gate.allow for group, gate in self.gates[name].items()}

    def _with_gates(self, each):
        if each["kind"] != "RayCluster" or each["metadata"]["name"] not in self.gates:
            return each
        text = format_gates(self.gates[each["metadata"]["name"]])
        return merged(each, {"metadata": {"annotations": {names.GATES: text}}})
