"""One scheduling request under the caps: what Ray would do, and the `Need` that the decision asks for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from scalegate.autoscaler.caps import Cap, Group, Stage, cap
from scalegate.autoscaler.decision import Need
from scalegate.autoscaler.seams.placement import CONSTRAINT, DEMAND, Ghost, Placement, place
from scalegate.autoscaler.seams.versions import replace_present


def schedule_capped(
    scheduler: Any, request: Any, caps: Sequence[Cap], priorities: Mapping[str, int]
) -> tuple[Any, Need]:
    def attempt(*sources: Any) -> Placement:
        capped, ghosts = _capped_request(request, caps, sources)
        return place(scheduler, capped, priorities, ghosts)

    constraint = [CONSTRAINT] if request.cluster_resource_constraints else []
    whole = now = attempt(DEMAND, *constraint)
    if request.gang_resource_requests and any(ghost.source is DEMAND for ghost, _ in _ghost_nodes(whole)):
        # A gang that reaches above a cap must take nothing below it. Without ghosts Ray leaves it out whole.
        now = attempt(*constraint)
    gang_waits = len(now.reply.infeasible_gang_resource_requests) > len(
        whole.reply.infeasible_gang_resource_requests
    )

    launches = [each for each in now.reply.to_launch if each.instance_type not in now.ghosts]
    # An idle node that a waiting gang will need stays, as it does without a gate.
    ended = {each.instance_id for each in whole.reply.to_terminate}
    # Ray cancels infeasible work by shape, so reporting what exceeds maxReplicas would end the rest too.
    held_back = {_shape(each) for _, node in _ghost_nodes(whole) for each in node.get_sched_requests(DEMAND)}
    reply = replace_present(
        whole.reply,
        to_launch=launches,
        to_ippr=getattr(now.reply, "to_ippr", None),
        to_terminate=[each for each in now.reply.to_terminate if each.instance_id in ended],
        infeasible_resource_requests=[
            each for each in whole.reply.infeasible_resource_requests if _shape(each) not in held_back
        ],
    )
    reply.cluster_resources = now.reply.cluster_resources
    return reply, Need(
        useful=frozenset(node.im_instance_id for node in now.nodes if _used(node)),
        launches=bool(launches),
        waiting=_waiting(whole),
        held_back=frozenset(ghost.group for ghost, _ in _ghost_nodes(whole)),
        gang_waits=_groups_used(whole) if gang_waits else frozenset(),
    )


def would_launch(
    scheduler: Any, request: Any, caps: Sequence[Cap], priorities: Mapping[str, int], group: Group
) -> bool:
    """Whether Ray would launch a node in `group` if it had no gate, and the others had theirs."""
    if not (
        request.resource_requests or request.gang_resource_requests or request.cluster_resource_constraints
    ):
        return False
    opened = [cap(replace(group, allow=None)) if each.group is group else each for each in caps]
    reply, _ = schedule_capped(scheduler, request, opened, priorities)
    return any(each.instance_type == group.name for each in reply.to_launch)


def _capped_request(
    request: Any, caps: Sequence[Cap], sources: Sequence[Any]
) -> tuple[Any, dict[str, Ghost]]:
    configs = dict(request.node_type_configs)
    ghosts = {}
    for each in caps:
        config, limit = configs.get(each.group.name), each.max_workers
        if config is None or limit is None or limit >= config.max_worker_nodes:
            continue
        configs[config.name] = replace(
            config, max_worker_nodes=limit, min_worker_nodes=min(limit, config.min_worker_nodes)
        )
        above = config.max_worker_nodes - limit
        queued = min(
            above, sum(one.stage > Stage.QUEUED for replica in each.surplus for one in replica.workers)
        )
        for source in sources:
            for is_queued, count in (True, queued), (False, above - queued):
                ghost = Ghost(config.name, source, is_queued)
                ghosts[ghost.name] = ghost
                configs[ghost.name] = replace(
                    config, name=ghost.name, min_worker_nodes=0, max_worker_nodes=count
                )

    hidden = frozenset().union(*(each.hidden for each in caps))
    pending = (worker for each in caps for replica in each.pending for worker in replica.workers)
    order = {worker.id: position for position, worker in enumerate(pending, 1)}
    instances = [each for each in request.current_instances if each.im_instance.instance_id not in hidden]
    # Among equals Ray fills the first, and what is admitted should be filled before what is not.
    instances.sort(key=lambda each: order.get(each.im_instance.instance_id, 0))
    return replace_present(
        request,
        node_type_configs=configs,
        current_instances=instances,
        max_num_nodes=None,  # only the sum of the groups' limits, and ghosts would use it up
        ippr_specs=_with_ghosts(getattr(request, "ippr_specs", None), ghosts),
    ), ghosts


def _with_ghosts(specs: Any, ghosts: Mapping[str, Ghost]) -> Any:
    """A ghost can be resized in place as far as its group can."""
    if not specs:
        return specs
    extra = {name: specs.groups[ghost.group] for name, ghost in ghosts.items() if ghost.group in specs.groups}
    return replace(specs, groups=specs.groups | extra)


def _ghost_nodes(placement: Placement) -> list[tuple[Ghost, Any]]:
    ghosts = placement.ghosts
    return [(ghosts[node.node_type], node) for node in placement.nodes if node.node_type in ghosts]


def _waiting(placement: Placement) -> dict[str, int]:
    waiting: dict[str, int] = {}
    for ghost, count in Counter(ghost for ghost, _ in _ghost_nodes(placement) if ghost.queued).items():
        waiting[ghost.group] = max(count, waiting.get(ghost.group, 0))  # one node serves both sources
    return waiting


def _groups_used(placement: Placement) -> frozenset[str]:
    real = {node.node_type for node in placement.nodes if _used(node)} - placement.ghosts.keys()
    return frozenset(real | {ghost.group for ghost, _ in _ghost_nodes(placement)})


def _used(node: Any) -> bool:
    return any(node.sched_requests.values())


def _shape(request: Any) -> frozenset[tuple[str, float]]:
    return frozenset(request.resources_bundle.items())
