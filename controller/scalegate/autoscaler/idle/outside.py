"""Activity in the head pod that Ray knows nothing of."""

from dataclasses import replace

from scalegate.autoscaler.idle.jupyter import Jupyter
from scalegate.autoscaler.idle.predicate import Busy, Quiet
from scalegate.autoscaler.idle.records import Use
from scalegate.autoscaler.idle.terminals import terminal_use
from scalegate.contract.fields import Json, dig


class Outside:
    def __init__(self) -> None:
        self._jupyter = Jupyter()

    def judge(self, cluster: Json, in_ray: Quiet) -> Busy | Quiet:
        """Asked only while Ray is quiet. Whatever it raises counts as busy."""
        pod = dig(cluster, "spec", "headGroupSpec", "template", "spec") or {}
        # Otherwise /proc shows only our own container or, with hostPID, other people's terminals.
        uses = self._jupyter.use(pod), terminal_use() if pod.get("shareProcessNamespace") else Use()
        for use in uses:
            if use.busy:
                return Busy(use.busy)
        return replace(in_ray, history=(in_ray.history, uses))
