"""Ray's private names behind idle termination: the GCS tables and the resource state, read into records.

The reads use Ray's gRPC stubs. `GcsClient` has no call for placement groups, takes no timeout for connecting,
and ends the whole process when it finds no token. Ray is imported on use, so that a version without one of
these names fails a read, which counts as busy, and not the autoscaler's start.

GCS remembers finished work, 100,000 actors of it, and this container has 512Mi. So every read is bounded.
"""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from scalegate.autoscaler.idle.predicate import is_internal
from scalegate.autoscaler.idle.records import Actor, Driver, Load, Node, PlacementGroup, Submission, Tables

_HEAD_RESOURCE = "node:__internal_head__"
_SUBMISSION_PREFIX = b"_ray_internal_job_info_"
_SUBMISSION_NAMESPACE = b"job"
_FINISHED = ("SUCCEEDED", "FAILED", "STOPPED")
LIVE_ACTOR_STATES = ("DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING", "ALIVE")
# Of one answer. Far more than Ray has helper actors, so a full answer always shows work.
_ROWS = 500
_JOB_TABLE_BYTES = 24 * 1024 * 1024

_Ending = tuple[int, float]


class GcsError(Exception):
    """A read failed, or its answer is too large."""


class Gcs:
    def __init__(self, address: str, timeout: float = 5) -> None:
        self._address = address
        self._timeout = timeout
        self._channel: Any = None

    def ray_version(self) -> str:
        import ray

        return str(ray.__version__)

    def loop_interval(self) -> float:
        from ray.autoscaler._private import constants

        return float(getattr(constants, "AUTOSCALER_UPDATE_INTERVAL_S", 5))

    def load(self, state: Any = None) -> Load:
        """From the ClusterResourceState that Ray has fetched. Only without one does this cost a call."""
        if state is None:
            from ray.core.generated import autoscaler_pb2, autoscaler_pb2_grpc

            stub = autoscaler_pb2_grpc.AutoscalerStateServiceStub(self._connect())
            request = autoscaler_pb2.GetClusterResourceStateRequest()
            state = self._send("resources", stub.GetClusterResourceState, request).cluster_resource_state
        nodes = [_node(node) for node in state.node_states if _enum(node, "status") != "DEAD"]
        return Load(
            session=state.cluster_session_name,
            nodes=tuple(sorted(nodes, key=lambda node: node.id)),
            requests=_bundles(state.pending_resource_requests),
            gangs=len(state.pending_gang_resource_requests),
            constraints=tuple(
                _bundles(each.resource_requests) for each in state.cluster_resource_constraints
            ),
        )

    def tables(self) -> Tables:
        # Work that slips between two of these reads has ended, and shows in the endings of the next look.
        submissions, submissions_ended = self._submissions()
        actors, actors_ended = self._actors()
        placement_groups, groups_ended = self._placement_groups()
        drivers, drivers_ended = self._drivers()
        endings = drivers_ended, submissions_ended, actors_ended, groups_ended
        return Tables(drivers, submissions, actors, placement_groups, endings)

    def _drivers(self) -> tuple[tuple[Driver, ...], _Ending]:
        # This table has neither a filter nor pages, so its first rows tell how many more we can afford.
        jobs = self._jobs(_ROWS)
        if len(jobs) == _ROWS:
            most = _JOB_TABLE_BYTES * _ROWS // sum(job.ByteSize() for job in jobs)
            jobs = self._jobs(most) if most > _ROWS else jobs
            if len(jobs) >= most:
                raise GcsError(f"Ray's table of past drivers is larger than {_JOB_TABLE_BYTES >> 20} MiB")
        live = (Driver(j.job_id.hex(), j.config.ray_namespace, j.driver_pid) for j in jobs if not j.is_dead)
        ended = (job.end_time for job in jobs if job.is_dead and not is_internal(job.config.ray_namespace))
        return tuple(live), _ending(ended)

    def _jobs(self, limit: int) -> list[Any]:
        # Without the second flag GCS asks every live driver, and waits for those that hang.
        flags = {"skip_submission_job_info_field": True, "skip_is_running_tasks_field": True}
        reply = self._call("JobInfo", "GetAllJobInfo", limit=limit, **flags)
        return sorted(reply.job_info_list, key=lambda job: job.job_id)

    def _submissions(self) -> tuple[tuple[Submission, ...], _Ending]:
        ask = partial(self._call, "InternalKV", namespace=_SUBMISSION_NAMESPACE)
        keys = ask("InternalKVKeys", prefix=_SUBMISSION_PREFIX).results
        live, ended = [], []
        for start in range(0, len(keys), _ROWS):
            for entry in ask("InternalKVMultiGet", keys=keys[start : start + _ROWS]).results:
                job = json.loads(entry.value)
                if job["status"] in _FINISHED:
                    ended.append(job.get("end_time") or 0)
                else:
                    name = entry.key.removeprefix(_SUBMISSION_PREFIX).decode(errors="replace")
                    live.append(Submission(name, job["status"]))
        return tuple(sorted(live, key=lambda each: each.id)), _ending(ended)

    def _actors(self) -> tuple[tuple[Actor, ...], _Ending]:
        # A filter takes one state. An actor that slips between two reads is counted as ended, which
        # restarts the timer too. Detached actors are listed although their job is dead.
        live, total = {}, 0
        for state in LIVE_ACTOR_STATES:
            reply = self._call("ActorInfo", "GetAllActorInfo", filters={"state": state}, limit=_ROWS)
            total = reply.total
            for row in reply.actor_table_data:
                node = row.address.node_id.hex() if state == "ALIVE" else ""
                live[row.actor_id] = Actor(row.ray_namespace, row.name, row.class_name, row.is_detached, node)
        return tuple(live[key] for key in sorted(live)), (total - len(live), 0)

    def _placement_groups(self) -> tuple[tuple[PlacementGroup, ...], _Ending]:
        # Removed ones may crowd a live one out. Only its name is lost: the load shows its bundles or wait.
        reply = self._call("PlacementGroupInfo", "GetAllPlacementGroup", limit=_ROWS)
        groups = [
            PlacementGroup(row.name or row.placement_group_id.hex(), row.is_detached)
            for row in reply.placement_group_table_data
            if _enum(row, "state") != "REMOVED"
        ]
        return tuple(sorted(groups, key=lambda group: group.name)), (reply.total - len(groups), 0)

    def _call(self, service: str, method: str, **fields: object) -> Any:
        from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

        stub = getattr(gcs_service_pb2_grpc, f"{service}GcsServiceStub")(self._connect())
        request = getattr(gcs_service_pb2, f"{method}Request")(**fields)
        reply = self._send(method, getattr(stub, method), request)
        if reply.status.code:
            raise GcsError(f"{method}: {reply.status.message}")
        return reply

    def _send(self, what: str, method: Any, request: Any) -> Any:
        try:
            return method(request, timeout=self._timeout)
        except Exception as error:
            # gRPC's own text holds a timestamp, which would make every failure look new.
            code = getattr(error, "code", None)
            raise GcsError(f"{what}: {code().name if callable(code) else error}") from error

    def _connect(self) -> Any:
        if self._channel is None:
            from ray._private.gcs_utils import create_gcs_channel

            self._channel = create_gcs_channel(self._address)  # with Ray's token and TLS settings
        return self._channel


def _node(node: Any) -> Node:
    # Ray leaves a resource out of `available_resources` once all of it is taken.
    free = dict(node.available_resources)
    used = {name: round(total - free.get(name, 0), 4) for name, total in node.total_resources.items()}
    # Objects die with their owner, and the tables show every owner.
    used.pop("object_store_memory", None)
    return Node(
        id=node.node_id.hex(),
        group=node.ray_node_type_name,
        is_head=_HEAD_RESOURCE in node.total_resources,
        status=_enum(node, "status"),
        idle_for=node.idle_duration_ms / 1000,
        used={name: amount for name, amount in used.items() if amount > 0},
        has_bundle=any(name.startswith("bundle_group_") for name in node.total_resources),
    )


def _bundles(requests: Iterable[Any]) -> tuple[dict[str, float], ...]:
    bundles = (dict(each.request.resources_bundle) for each in requests if each.count > 0)
    return tuple(sorted(bundles, key=lambda bundle: sorted(bundle.items())))


def _enum(message: Any, field: str) -> str:
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def _ending(times: Iterable[float]) -> _Ending:
    ended = list(times)
    return len(ended), max(ended, default=0)
