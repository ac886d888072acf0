"""What `kubectl apply` would refuse in a file, found without a cluster."""

from itertools import islice

from scalegate.contract.fields import FieldError, Json, dig
from scalegate.manifests.schema.fields import NewerField, field_faults
from scalegate.manifests.schema.queues import queue_faults

_MOST = 20  # of one object


def faults_of(obj: Json) -> tuple[list[FieldError], list[FieldError]]:
    """Those that are certain, and those that a newer Kueue or KubeRay may accept."""
    faults = list(islice(field_faults(obj), _MOST))
    certain = [each for each in faults if not isinstance(each, NewerField)]
    if not certain and not dig(obj, "metadata", "uid"):
        certain = list(islice(queue_faults(obj), _MOST))
    return certain, [each for each in faults if isinstance(each, NewerField)]
