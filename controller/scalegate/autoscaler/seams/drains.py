"""Ray's private names behind a drain: what runs on a node, the call that drains it, and why it has stopped.

Ray is imported on use, so that clusters which never drain a worker do not depend on these names.
"""

from collections.abc import Mapping
from typing import Any

from scalegate.autoscaler.returns.records import BUNDLE
from scalegate.autoscaler.seams.gcs import LIVE_ACTOR_STATES, Gcs, GcsError

# Earlier ones may not see that a node drains, and would leave their replicas on it for ever.
SERVE_MOVES_FROM = (2, 61)

_SERVE_NAMES = ("SERVE_REPLICA::", "SERVE_PROXY_ACTOR")
_MOST_ACTORS = 10_000  # some 15 MB, in a container of 512Mi


class RayNodes(Gcs):
    def actors(self) -> Mapping[str, str]:
        serve_moves = tuple(map(int, self.ray_version().split(".")[:2])) >= SERVE_MOVES_FROM
        reasons: dict[str, str] = {}
        for state in LIVE_ACTOR_STATES:  # in the order of an actor's life, so that none slips through
            reply = self._call("ActorInfo", "GetAllActorInfo", filters={"state": state}, limit=_MOST_ACTORS)
            if len(reply.actor_table_data) >= _MOST_ACTORS:
                raise GcsError(f"there are more than {_MOST_ACTORS}")
            for actor in sorted(reply.actor_table_data, key=lambda each: each.actor_id):
                name = actor.class_name[:80]
                if not (actor.ray_namespace == "serve" and actor.name.startswith(_SERVE_NAMES)):
                    reasons.setdefault(actor.address.node_id.hex(), f"actor {name} runs on it")
                elif not serve_moves:
                    version = ".".join(map(str, SERVE_MOVES_FROM))
                    reasons.setdefault(actor.address.node_id.hex(), f"Serve moves only from Ray {version} on")
                if not actor.is_detached:
                    owner = actor.owner_address.node_id.hex()
                    reasons.setdefault(owner, f"a process on it owns actor {name}, which would end with it")
        # The state that the loop began with may be seconds old by now.
        return reasons | {node.id: BUNDLE for node in self.load().nodes if node.has_bundle}

    def processes(self, node: str) -> str:
        """A raylet exits once it has no task, actor or stored object, and takes its other processes along."""
        from ray.core.generated.common_pb2 import WorkerType

        for process in self._stats(node).core_workers_stats:
            if process.worker_type == WorkerType.DRIVER:
                return f"a driver runs on it (pid {process.pid})"
            if process.num_owned_objects and not process.actor_id.strip(b"\xff"):
                return f"a task's process on it (pid {process.pid}) owns objects, which would end with it"
        return ""

    def drain(self, node: str) -> None:
        from ray.core.generated import autoscaler_pb2, autoscaler_pb2_grpc

        # IDLE_TERMINATION is refused by a node with work. This lets the work finish, and takes no more.
        request = autoscaler_pb2.DrainNodeRequest(
            node_id=bytes.fromhex(node),
            reason=autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION,
            reason_message="scalegate moves this worker to another group",
        )
        stub = autoscaler_pb2_grpc.AutoscalerStateServiceStub(self._connect())
        reply = self._send("DrainNode", stub.DrainNode, request)
        if not reply.is_accepted:
            raise GcsError(f"DrainNode: {reply.rejection_reason_message}")

    def was_drained(self, node: str) -> bool:
        from ray.core.generated.common_pb2 import NodeDeathInfo

        drains = NodeDeathInfo.AUTOSCALER_DRAIN_IDLE, NodeDeathInfo.AUTOSCALER_DRAIN_PREEMPTED
        return self._info(node).death_info.reason in drains

    def _info(self, node: str) -> Any:
        listed = self._call("NodeInfo", "GetAllNodeInfo", node_selectors=[{"node_id": bytes.fromhex(node)}])
        (info,) = listed.node_info_list
        return info

    def _stats(self, node: str) -> Any:
        from ray._private.gcs_utils import create_gcs_channel
        from ray.core.generated import node_manager_pb2, node_manager_pb2_grpc

        info = self._info(node)
        host = info.node_manager_address
        address = f"[{host}]" if ":" in host else host
        with create_gcs_channel(f"{address}:{info.node_manager_port}") as channel:
            stub = node_manager_pb2_grpc.NodeManagerServiceStub(channel)
            return self._send("GetNodeStats", stub.GetNodeStats, node_manager_pb2.GetNodeStatsRequest())
