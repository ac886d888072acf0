"""A stand-in for a cloud with no shortage: it adds a roomy Node whenever a pod fits on none."""

from scalegate.sandbox import builders
from scalegate.sandbox.inside.api import Api, Object
from scalegate.sandbox.nodes import roomy_node, roomy_nodes_for

_NOT_READY = "node.kubernetes.io/not-ready"


class Fleet:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def add_usual_nodes(self) -> None:
        """So that most pods are never unschedulable, not even for a moment."""
        for pool in builders.POOLS:
            await self._api.call("POST", "nodes", roomy_node({builders.POOL: pool}))

    async def make_room(self, pod: Object) -> None:
        if any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", [])):
            for node in roomy_nodes_for(pod):
                await self._api.call("POST", "nodes", node)

    async def bring_up(self, node: Object) -> None:
        """The API server taints every new Node. As in a cluster, the taint goes once the Node is Ready."""
        taints = node["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != _NOT_READY]
        conditions = {each["type"]: each["status"] for each in node["status"].get("conditions", [])}
        if others != taints and conditions.get("Ready") == "True":
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": unchanged, "spec": {"taints": others}}
            await self._api.call("PATCH", f"nodes/{node['metadata']['name']}", patch)
