"""The rows of a trace. It is a stored format: columns and kinds may be added, but none changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from scalegate.errors import UserError
from scalegate.model.wording import plain

REQUIRED_COLUMNS = ("submitted", "duration", "cluster", "count")
OPTIONAL_COLUMNS = ("kind", "labels", "queue", "flavor", "priority", "job", "after", "set", "note")
COLUMNS = (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)  # every other column is a resource
TEXT_COLUMNS = ("cluster", "queue", "flavor", "job", "set", "note")

MAX_BYTES = 64 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 100
MAX_COUNT = 100_000
MAX_DAYS = 400
MAX_SECONDS = MAX_DAYS * 86400

# No trace lasts this long, so a larger `submitted` counts from 1970 and not from the start.
FIRST_DATE = 1e8


class Kind(StrEnum):
    TASK = "task"  # its worker can move back
    ACTOR = "actor"  # it holds its worker
    # The items are the bundles of one placement group, with this strategy.
    PACK = "pack"
    SPREAD = "spread"
    STRICT_PACK = "strict-pack"
    STRICT_SPREAD = "strict-spread"
    DRIVER = "driver"  # it takes no resources, and keeps its cluster from being idle
    POD = "pod"  # one Workload that is not Ray's
    # What a recording adds.
    CLUSTER = "cluster"  # a cluster with such rows exists only during them
    JOB = "job"  # a new RayJob, whose work is in the rows with the same `job`
    QUOTA = "quota"  # the changes in `set` hold from now on
    GAP = "gap"  # a time in which the recording saw nothing


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    submitted: float  # seconds since 1970, or from the start
    duration: float
    cluster: str = ""  # NAME or NAMESPACE/NAME; for pods, any name
    count: int = 1
    resources: Mapping[str, float] = field(default_factory=dict)  # of one item; memory is in bytes
    kind: Kind = Kind.TASK
    labels: Mapping[str, str] = field(default_factory=dict)  # Ray's label selector
    # These three are for pods.
    queue: str = ""  # a LocalQueue as NAMESPACE/NAME or NAME, or a ClusterQueue
    flavor: str = ""
    priority: int = 0
    job: str = ""  # any name that ties work to a row of the kind `job`
    after: float = 0  # for such work: it comes this long after the job's head is up
    set: str = ""  # as `--set` takes them, with spaces between
    note: str = ""
    number: int = field(default=0, compare=False)  # as a spreadsheet numbers the row


@dataclass(frozen=True, slots=True)
class Trace:
    file: str
    rows: Sequence[Row]  # in the file's order
    notes: Sequence[str] = ()  # what was left out or assumed

    @property
    def started_at(self) -> float | None:
        """The earliest date. None for a trace in seconds from the start."""
        first = min((row.submitted for row in self.rows), default=0)
        return first if first >= FIRST_DATE else None


class BadCell(Exception):
    """A cell that does not fit the manifests. Whoever catches this adds the file and the row."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(problem)
        self.column = column


def cell_error(file: str, row: int, column: str, problem: object) -> UserError:
    """`problem` ends with the mend."""
    return UserError(plain(f"{file}: row {row}, column {column}: {problem}"))
