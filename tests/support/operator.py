"""For tests of the controller's parts, each on an event loop of its own."""

import asyncio
import copy
import functools
import threading

import jsonpatch
import jsonpointer

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import parse_gates
from scalegate.kube.client import ApiError
from scalegate.sandbox.builders import merged


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 - it looks at plain values
            await asyncio.sleep(0.002)


class FakeServer:
    """A Client for RayClusters and Events in memory. Patches are applied, with their tests."""

    def __init__(self):
        self.clusters, self.events, self.patches = {}, [], []
        self.errors = []  # raised by the next patches
        self.open = threading.Event()  # patches wait while it is clear
        self.open.set()

    def save(self, obj):
        name = obj["metadata"]["name"]
        if not annotations(obj):  # the API server stores no empty mapping
            obj = merged(obj, {"metadata": {"annotations": None}})
        old = self.clusters.get(name, obj)
        if name not in self.clusters or obj != old:
            version = str(int(old["metadata"]["resourceVersion"]) + 1)
            generation = old["metadata"]["generation"] + (obj["spec"] != old["spec"])
            obj = merged(obj, {"metadata": {"resourceVersion": version, "generation": generation}})
            self.clusters[name] = obj
        return self.clusters[name]

    def get(self, _kind, _namespace, name):
        return self.clusters.get(name)

    def patch(self, _kind, _namespace, name, patch):
        self.patches.append(name)
        assert self.open.wait(30)
        if self.errors:
            raise self.errors.pop(0)
        if name not in self.clusters:
            raise ApiError(404, "not found")
        obj = copy.deepcopy(self.clusters[name])
        for step in patch:
            if step["op"] == "test":  # to Kubernetes an absent path is null
                if jsonpointer.resolve_pointer(obj, step["path"], None) != step["value"]:
                    raise ApiError(422, "the test failed")
            else:
                obj = jsonpatch.apply_patch(obj, [step])
        return self.save(obj)

    def create(self, _kind, event):
        self.events.append((event["regarding"]["name"], event["reason"]))

    def allowances(self, name="ray"):
        gates = parse_gates(annotations(self.clusters[name]).get(names.GATES))
        return {group: gate.allow for group, gate in gates.items()}
