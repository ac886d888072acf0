"""A model of Kueue 0.19's admission: queue order, flavors, borrowing, preemption and elastic slices."""

from scalegate.simulation.kueue.admission import Kueue
from scalegate.simulation.kueue.jobs import Admitted, Evicted, Job
from scalegate.simulation.kueue.notes import unmodelled

__all__ = ["Admitted", "Evicted", "Job", "Kueue", "unmodelled"]
