"""Namespaces with defaults, and clusters as the controller leaves them."""

from scalegate.contract import names
from scalegate.policy.defaults import handover
from scalegate.sandbox.builders import merged
from tests.support.objects import obj, view_of


def namespace(annotations=None, **metadata):
    return obj("Namespace", "team", None, annotations=annotations or {}, namespace=None, **metadata)


def handed(cluster, *others):
    """The objects, once the controller has handed the cluster what they say."""
    view = view_of(cluster, *others)
    text = handover(view, view.clusters.get(cluster["metadata"]["uid"]))
    flat = [one for each in others for one in (each if isinstance(each, list) else [each])]
    return [merged(cluster, {"metadata": {"annotations": {names.DEFAULTS: text}}}), *flat]
