"""What is wrong with the set-up of a Ray cluster and its queues, as values."""

from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.policy.problems.problem import Blocks, Level, Problem

__all__ = ["Blocks", "Level", "Problem", "problems_of"]


def problems_of(view: View, cluster: Cluster) -> tuple[Problem, ...]:
    return tuple(
        Problem(
            "invalid-value",
            each.field,
            f"{each.field}: {each.problem}",
            each.mend,
            blocks=Blocks.IDLE_TERMINATION if each.of_idle_setting else None,
        )
        for each in cluster.bad_values
    )
