"""A cluster's settings for gating: which causes may gate it, and what to do if it is refused as a whole."""

from collections.abc import Collection
from dataclasses import dataclass

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.gates import KUEUE_REASONS, REASONS, parse_causes
from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.policy.memory import Timers
from scalegate.policy.problems import Problem


@dataclass(frozen=True, slots=True)
class GateSettings:
    causes: Collection[str]
    rearrange: bool  # `on-refusal: fall-back`
    problems: tuple[Problem, ...]  # bad values, each read as if absent


def gate_settings(view: View, cluster: Cluster, timers: Timers) -> GateSettings:
    settings, errors = cluster.settings, []
    causes: Collection[str] | None = timers.causes
    if causes is None:
        # With equal priorities nobody has said that one group may stand in for another.
        causes = REASONS if len({group.priority for group in cluster.groups}) > 1 else KUEUE_REASONS
    if found := settings.get(names.CAUSES):
        try:
            named = found.read(parse_causes)
            # The flag is the platform team's, and its controller may lack the rights for other causes.
            causes = [each for each in named if timers.causes is None or each in timers.causes]
        except FieldError as error:
            errors.append(error)
    rearrange = False
    if found := settings.get(names.ON_REFUSAL):
        try:
            rearrange = found.one_of("wait", "fall-back") == "fall-back"
        except FieldError as error:
            errors.append(error)
    problems = (Problem("invalid-value", e.field, f"{e.field}: {e.problem}", e.mend) for e in errors)
    return GateSettings(causes, rearrange, tuple(problems))
