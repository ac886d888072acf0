"""Everything of one variant, and the loop that lets each part answer what the others have done."""

import math
from collections.abc import Iterable
from dataclasses import replace

from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.plan.quota_changes import Setting, apply_settings
from scalegate.model.parsing import Key
from scalegate.simulation.engine.agenda import Agenda
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.blueprints import Blueprint, blueprints_in, set_up
from scalegate.simulation.engine.books import Books
from scalegate.simulation.engine.controller import Controller, NeverDownTimers
from scalegate.simulation.engine.kuberay import Life, RayCluster
from scalegate.simulation.engine.others import OtherJob
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.shortages import NodePools, ResourceQuotas
from scalegate.simulation.engine.tenants import Tenant
from scalegate.simulation.history import Preemption
from scalegate.simulation.kueue import Admitted, Evicted, Kueue
from scalegate.simulation.load import Load, Pods, SetNodes, SetQuota, SetResourceQuota
from scalegate.simulation.variant import Variant


class World:
    def __init__(self, manifests: Snapshot, load: Load, variant: Variant, shortcuts: bool) -> None:
        view, timers = set_up(manifests), variant.timers
        changes = [*variant.changes, *(change for step in load.steps for change in step.changes)]
        with_nodes = {each.flavor for each in changes if isinstance(each, SetNodes)}
        limited = any(isinstance(each, SetResourceQuota) for each in changes) or any(
            manifests.of("ResourceQuota")
        )
        # The controller does not look for the causes that nothing here could bring about.
        view.unseen = {kind for kind, seen in (("Node", with_nodes), ("ResourceQuota", limited)) if not seen}
        self.agenda, self.books = Agenda(timers.autoscaler_interval), Books(view)
        self.platform = Platform(
            variant,
            view,
            self.agenda,
            self.books,
            Kueue(view),
            ResourceQuotas(view) if limited else None,
            NodePools(view, with_nodes) if with_nodes else None,
        )
        self.blueprints = blueprints_in(manifests, view, variant)
        self._named = {(each.kind == "RayJob", each.key): each for each in reversed(self.blueprints)}
        self.timers = NeverDownTimers(idle_grace=timers.idle_grace)
        for name in "unschedulable_after", "steady_room", "retry_after":
            if (seconds := getattr(timers, name)) is not None:
                self.timers = replace(self.timers, **{name: seconds})
        self.controller = Controller(self.platform, self.timers, self.blueprints, shortcuts)
        self.shortcuts = shortcuts
        self.tenants: dict[str, Tenant] = {}  # by the UID of their cluster
        self.busy: set[str] = set()  # of those, the ones that have work
        self.others: dict[str, OtherJob] = {}
        self.cut_short = False  # work still went on when the simulation stopped
        self.last_reshaped = 0.0  # when a cluster's pods or Workloads last changed
        self.books.count_quota(0)
        for change in variant.changes:
            self.change_limits(change)

    def blueprint(self, key: Key, job: bool) -> Blueprint:
        if found := self._named.get((job, key)):
            return found
        raise UserError(f"the manifests hold no {'RayJob' if job else 'RayCluster'} {'/'.join(key)}; add it")

    def add_tenant(self, blueprint: Blueprint, transient: bool, suffix: str = "") -> Tenant:
        cluster = RayCluster(self.platform, blueprint, suffix)
        number, own_room = next(self.platform.serials), self.controller.own_room
        tenant = Tenant(Autoscaler(cluster, number, self.timers, own_room, self.shortcuts), transient)
        self.tenants[cluster.uid] = tenant
        return tenant

    def add_other(self, row: int, name: str, pods: Pods, duration: float) -> OtherJob:
        job = OtherJob(self.platform, row, name, pods, duration, self.others.pop)
        self.others[job.uid] = job
        return job

    def change_limits(self, change: SetQuota | SetNodes | SetResourceQuota) -> None:
        platform = self.platform
        if isinstance(change, SetQuota):
            self.set_quota(change.settings)
        elif isinstance(change, SetNodes) and platform.node_pools:
            platform.node_pools.set(change, self.agenda.now)
        elif isinstance(change, SetResourceQuota) and platform.resource_quotas:
            platform.resource_quotas.set(change)
        self.controller.everything_changed()

    def set_quota(self, settings: Iterable[Setting]) -> None:
        apply_settings(self.platform.view, list(settings))
        self.platform.kueue.quota_changed(self.agenda.now)
        self.books.count_quota(self.agenda.now)

    def run_until(self, moment: float, while_busy: bool = False) -> None:
        """With `while_busy` it stops early once no work is left."""
        agenda = self.agenda
        while agenda.next_at <= moment and agenda.next_at < math.inf:
            if while_busy and not (self.busy or self.others):
                return
            agenda.take_next()()
            self.settle()
        if not while_busy or self.busy or self.others:
            agenda.pass_to(moment)

    def settle(self) -> None:
        """Kueue, KubeRay and the scheduler take no time. Call it after any change from outside."""
        platform, now = self.platform, self.agenda.now
        kueue, quotas, nodes, touched = (
            platform.kueue,
            platform.resource_quotas,
            platform.node_pools,
            platform.touched,
        )
        while True:
            if news := kueue.schedule(now):
                self._hand_out(news)
            elif nodes and nodes.stale:
                nodes.schedule()
            elif quotas and quotas.changed:
                self._retry_pods(quotas.changed.popitem()[0])
            elif touched:
                uid = next(iter(touched))
                del touched[uid]
                self._tend(uid)
            else:
                break
        if queues := kueue.take_changed():
            for uid in kueue.take_changed_jobs():
                platform.view.released.pop(uid, None)
                if kueue.is_waiting(uid):
                    self.controller.verdict_may_have_changed(uid)
            self.books.count_usage(now)
            self.controller.queues_changed(sorted(queues))

    def _tend(self, uid: str) -> None:
        tenant = self.tenants[uid]
        cluster = tenant.cluster
        tenant.tend()
        if uid in self.platform.touched:  # it was deleted, and Kueue has the next word
            return
        (self.busy.add if tenant.is_busy else self.busy.discard)(uid)
        if cluster.reshaped:
            self.last_reshaped = self.agenda.now
        self.controller.cluster_changed(tenant.autoscaler)
        tenant.autoscaler.plan_next_loop()
        if (
            cluster.life is Life.DELETED
            and cluster.blueprint.kind == "RayJob"
            and uid not in self.platform.touched
        ):
            del self.tenants[uid]

    def _hand_out(self, news: list[Admitted | Evicted]) -> None:
        """What Kueue has admitted and evicted again in one go never gets a pod."""
        owners = {each.uid: self.platform.owners[each.uid] for each in news}
        titles = {each.by: self.platform.owners.get(each.by) for each in news if isinstance(each, Evicted)}
        for each in news:
            owner, queue = owners[each.uid]
            if each.uid not in self.platform.owners:  # a pod of a replica that was replaced as a whole
                continue
            if isinstance(each, Admitted):
                owner.admitted(each)
                continue
            held = self.platform.view.released.get(each.uid)
            items = owner.evicted(each)
            if winner := titles[each.by]:
                self.books.preemptions.append(
                    Preemption(
                        at=self.agenda.now,
                        victim=owner.title,
                        victim_queue=queue,
                        preemptor=winner[0].title,
                        preemptor_queue=winner[1],
                        usage={slot: n for slot, n in held.usage().items() if n} if held else {},
                        items=items,
                    )
                )

    def _retry_pods(self, namespace: str) -> None:
        for tenant in self.tenants.values():
            cluster = tenant.cluster
            if cluster.namespace == namespace and cluster.refusal:
                cluster.create_pods()
            elif cluster.namespace == namespace and cluster.gates:
                cluster.reshape()
