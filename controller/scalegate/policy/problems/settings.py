"""Problems with what a user sets for scalegate: bad values, priorities and idle termination."""

from collections.abc import Iterator
from contextlib import suppress

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.idle import DELETE
from scalegate.contract.priorities import format_priorities, parse_priorities
from scalegate.model.clusters import Cluster
from scalegate.model.extension import in_labelled_namespace
from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.view import View
from scalegate.model.wording import listed


def setting_problems(view: View, cluster: Cluster) -> Iterator[Problem]:
    for each in cluster.bad_values:
        blocks = Blocks.IDLE_TERMINATION if each.of_idle_setting else None
        yield Problem(each.code, each.field, f"{each.field}: {each.problem}", each.mend, blocks=blocks)
    if not cluster.ignored:
        yield from _priorities(view, cluster)
        yield from _idle(cluster)


def _priorities(view: View, cluster: Cluster) -> Iterator[Problem]:
    groups, saved = cluster.groups, cluster.mark(names.PRIORITIES)
    saved_by_webhook = cluster.in_file and in_labelled_namespace(view, cluster)
    if cluster.local_queue and cluster.unsaved_priorities and not saved_by_webhook:
        yield warning(
            "priorities-erased",
            names.PRIORITIES,
            "Kueue erases the priority field when it admits the cluster, and no annotation has a copy",
            f"annotate it {names.PRIORITIES}: {cluster.unsaved_priorities}, as scalegate enable does",
        )
    elif (
        cluster.local_queue
        and not (cluster.in_file or saved or any(g.priority for g in groups))
        and groups[1:]
    ):
        example = format_priorities({group.name: len(groups) - index for index, group in enumerate(groups)})
        yield warning(
            "priorities-erased",
            names.PRIORITIES,
            "No group has a priority, so none is preferred. Kueue erases that field when it admits a cluster",
            f"annotate the RayCluster, as in {names.PRIORITIES}: {example}; the higher is preferred",
        )
    with suppress(FieldError):  # among the bad values
        if unknown := parse_priorities(saved).keys() - {group.name for group in groups}:
            sentence = f"{names.PRIORITIES} names {listed(sorted(unknown))}, which is no worker group"
            yield warning("invalid-value", names.PRIORITIES, sentence, "correct or remove the entry")


def _idle(cluster: Cluster) -> Iterator[Problem]:
    if cluster.idle and cluster.parent:
        sentence = (
            f"Idle termination is set, but a {cluster.parent.kind}'s cluster is never ended for being idle"
        )
        yield warning("idle-ignored", names.IDLE_SECONDS, sentence, "remove the setting")
    elif cluster.idle and cluster.idle.action == DELETE and cluster.gitops:
        yield warning(
            "idle-delete-under-gitops",
            names.IDLE_ACTION,
            f"{cluster.gitops} manages it, and would make it again each time it is deleted for being idle",
            f"annotate it {names.IDLE_ACTION}: suspend",
        )
