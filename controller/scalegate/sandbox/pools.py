"""A scene's own Nodes, which no other scene's pods can use."""

from collections.abc import Mapping, Sequence
from typing import Any

from scalegate.contract.fields import Json
from scalegate.kube.client import Client
from scalegate.kube.kinds import NODE, POD
from scalegate.sandbox import builders, names
from scalegate.sandbox.nodes import node

# It keeps away the pods that have no node selector, and asks for no toleration.
_LAST_CHOICE = {"key": "sandbox.scalegate.dev/sized", "effect": "PreferNoSchedule"}


class SizedPools:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._nodes: dict[str, list[str]] = {}  # by pool, oldest first
        self._made = 0

    def __contains__(self, pool: object) -> bool:
        return pool in self._nodes

    def label(self, pool: str) -> str:
        return f"{names.SIZED}{self._namespace}-{pool}" if pool in self else pool

    def placed(self, value: Any) -> Any:
        """A copy of a manifest in which pods and flavors name our Nodes, where their pool is sized."""
        if isinstance(value, list):
            return [self.placed(each) for each in value]
        if not isinstance(value, Mapping):
            return value
        result = {key: self.placed(each) for key, each in value.items()}
        for key in result.keys() & {"nodeSelector", "nodeLabels"}:
            if isinstance(result[key], dict) and result[key].get(builders.POOL) in self:
                result[key][builders.POOL] = self.label(result[key][builders.POOL])
        return result

    def resize(
        self, pool: str, count: int, size: builders.Amounts, labels: Mapping[str, str], taints: Sequence[Json]
    ) -> list[str]:
        nodes = self._nodes.setdefault(pool, [])
        while len(nodes) < count:
            self._made += 1
            nodes.append(f"{self._namespace}-{pool}-{self._made}")
            own = {**labels, builders.POOL: self.label(pool)}
            self._client.create(
                NODE, node(nodes[-1], own, builders.by_resource(size), [_LAST_CHOICE, *taints])
            )
        if len(nodes) > count:
            busy = {pod["spec"].get("nodeName") for pod in self._client.list(POD, self._namespace)}
            for name in sorted(nodes, key=lambda name: name not in busy)[count:]:
                nodes.remove(name)
                self._remove(name)
        return list(nodes)

    def _remove(self, name: str) -> None:
        self._client.delete(NODE, None, name)
        # Kubernetes would do this itself, but only after a minute.
        on_it = {"fieldSelector": f"spec.nodeName={name}"}
        self._client.request("DELETE", POD.path(self._namespace), query=on_it)

    def close(self) -> None:
        for nodes in self._nodes.values():
            while nodes:
                self._client.delete(NODE, None, nodes.pop())
