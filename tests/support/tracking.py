"""The recorder's tracker, fed by hand. Times are seconds since the recording began."""

from dataclasses import replace

from pydantic import TypeAdapter

from scalegate.contract import names
from scalegate.contract.gates import Gate, format_gates
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.contract.times import format_time
from scalegate.manifests.reading import parse_documents
from scalegate.recording.events import Listed, Lost, Seen
from scalegate.recording.output import Output
from scalegate.recording.state import State
from scalegate.recording.tracker import Tracker
from scalegate.recording.watches import WATCHED
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged
from tests.support.objects import T0, obj

GROUPS = Group("reserved", priority=10), Group("spot", priority=1)
STATE = TypeAdapter(State)
KINDS = {kind.name: kind for kind in WATCHED}


def stamp(seconds):
    return format_time(T0 + seconds)


def condition(name, since):
    return {"type": name, "status": "True", "lastTransitionTime": stamp(since)}


class Tracked:
    def __init__(self, folder):
        self.output = Output(folder)
        self.warnings = []
        self.tracker = Tracker(State(started=T0, until=T0), self.output, self.warnings.append)
        self.now = 0
        self.objects = {}
        self.restarts = False  # whether every step passes through the state file
        self._watching = True

    def at(self, seconds):
        while self._watching and self.now + 5 < seconds:
            self.now += 5
            self.tracker.settle(T0 + self.now)
        self.now = seconds
        if self.restarts:
            state = STATE.validate_json(STATE.dump_json(self.tracker.state))
            self.tracker = Tracker(state, self.output, self.warnings.append)
        return self

    def create(self, new, owner=None):
        name = new["metadata"]["name"]
        server = obj(new["kind"], name, None, age=-self.now, owner=owner)
        if not KINDS[new["kind"]].namespaced:
            del server["metadata"]["namespace"]
        self._show(merged(new, server))

    def change(self, name, kind=None, **patch):
        self._show(merged(self._find(name, kind), patch))

    def delete(self, name, kind=None):
        self._show(self._find(name, kind), deleted=True)

    def _find(self, name, kind):
        (found,) = [each for key, each in self.objects.items() if key[1] == name and kind in (None, key[0])]
        return found

    def _show(self, shown, deleted=False):
        key = shown["kind"], shown["metadata"]["name"]
        self.objects[key] = shown
        if deleted:
            del self.objects[key]
        if self._watching:
            self.tracker.take(Seen(key[0], shown, T0 + self.now, deleted=deleted))

    def lose_sight(self):
        self._watching = False
        for kind in KINDS if self.now >= 0 else ():
            self.tracker.take(Lost(kind, T0 + self.now, "an outage", T0 + self.now))

    def list(self):
        self._watching = True
        for kind in KINDS:
            listed = [each for each in self.objects.values() if each["kind"] == kind]
            for each in listed:
                self.tracker.take(Seen(kind, each, T0 + self.now, listed=True))
            self.tracker.take(Listed(kind, frozenset(e["metadata"]["uid"] for e in listed), T0 + self.now))

    # Ray

    def ray(self, *groups, kind="RayCluster", name="ray", owner=None, **options):
        image = "rayproject/ray:2.61.0"
        self.create(builders.ray_object(KINDS[kind], name, groups or GROUPS, image, **options), owner)

    def gate(self, *groups, probe=False):
        gates = {group: Gate(0, "QuotaExceeded", T0, T0 + 10**6, probe=probe) for group in groups}
        self.change("ray", metadata={"annotations": {names.GATES: format_gates(gates)}})

    def report(self, **status):
        record = format_status(AutoscalerStatus(uid="ray", **status))
        self.change("ray", metadata={"annotations": {names.AUTOSCALER: record}})

    def ask(self, *pods, of="ray"):
        """A pod's group is its name up to the dash."""
        for name in pods:
            group = name.partition("-")[0]
            labels = {"ray.io/group": group, "ray.io/node-type": "head" if group == "head" else "worker"}
            self.create({"kind": "Pod", "metadata": {"name": name, "labels": labels}}, ("RayCluster", of))

    def start(self, *pods):
        for name in pods:
            self.change(name, status={"conditions": [condition("Ready", self.now)]})

    def remove(self, *pods, of="ray"):
        """As Ray's autoscaler does it."""
        groups = self.objects["RayCluster", of]["spec"]["workerGroupSpecs"]
        named = [each | {"scaleStrategy": {"workersToDelete": pods}} for each in groups]
        self.change(of, spec={"workerGroupSpecs": named})
        self.kill(*pods)

    def kill(self, *pods):
        for name in pods:
            ending = {"deletionTimestamp": stamp(self.now + 30), "deletionGracePeriodSeconds": 30}
            self.change(name, metadata=ending)
            self.delete(name)

    # What has been recorded

    def rows(self, *kinds):
        self.tracker.settle(T0 + self.now)
        rows = [*self.output.rows, *self.tracker.open_rows()]
        chosen = (replace(row, submitted=row.submitted - T0) for row in rows if row.kind in kinds)
        return sorted(chosen, key=lambda row: (row.submitted, row.duration))

    def spans(self, *kinds):
        return [(row.submitted, row.duration) for row in self.rows(*kinds)]

    def manifests(self, kind):
        found = (parse_documents(text, name)[0].value for name, text in self.output.manifests.items())
        return [each for each in found if each["kind"] == kind]
