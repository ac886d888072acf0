"""`enable` and `disable` over whole files: the Ray objects change, and every other line stays."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from scalegate.contract.fields import FieldError, dig
from scalegate.errors import UserError
from scalegate.manifests.enabling import objects
from scalegate.manifests.enabling.objects import Unsuitable, Warn
from scalegate.manifests.ray_objects import as_cluster, is_ray_object
from scalegate.manifests.reading import Document, Manifest, Object, is_list, manifests_in, typed
from scalegate.manifests.shipping import bundle
from scalegate.manifests.text.editing import rewrite
from scalegate.manifests.text.syntax import dump_yaml

# What takes an object's place: nothing, itself, or itself with a ConfigMap before it.
Replace = Callable[[Manifest], list[Object]]

_SEPARATOR = re.compile(r"---\s")
_NO_RAY = "the input has no RayCluster, RayJob or RayService"


def enable_documents(
    documents: Sequence[Document],
    warn: Warn,
    *,
    idle_seconds: float | None = None,
    idle_action: str | None = None,
) -> str:
    blank_config_map = bundle.config_map()
    supplied: set[str | None] = set()  # the namespaces whose ConfigMap is above
    enabled: list[Manifest] = []
    skipped: list[str] = []

    def replace(manifest: Manifest) -> list[Object]:
        obj = manifest.obj
        namespace = dig(obj, "metadata", "namespace") or None
        is_first = namespace not in supplied
        if bundle.is_config_map(obj):
            supplied.add(namespace)
            return [obj | {"binaryData": blank_config_map["binaryData"]}] if is_first else []
        if obj["kind"] == "RayCronJob":
            skipped.append(f"{manifest}: kind: a RayCronJob is not supported; enable RayJobs instead")
        if not is_ray_object(obj):
            return [obj]
        try:
            obj = objects.enable(
                obj, idle_seconds=idle_seconds, idle_action=idle_action, warn=_about(manifest, warn)
            )
        except Unsuitable as reason:
            skipped.append(f"{manifest}: {reason}")
            return [obj]
        enabled.append(manifest)
        supplied.add(namespace)
        _warn_of_restart(manifest, obj, warn)
        return [bundle.config_map(namespace), obj] if is_first else [obj]

    text = _render(documents, replace, warn)
    if not enabled:
        raise UserError(skipped[0] if skipped else f"{_NO_RAY}; pass the file that defines your cluster")
    for reason in skipped:
        warn(f"left unchanged: {reason}")
    warn("a cluster that is already running gets the extension only with a new head pod")
    if any(_is_file_of_cluster(manifest.obj) for manifest in enabled):
        warn("for a running cluster pass its `kubectl get -o yaml`: this file would reset its replicas")
    return text


def disable_documents(documents: Sequence[Document], warn: Warn) -> str:
    manifests = [manifest for document in documents for manifest in manifests_in(document)]
    if not any(is_ray_object(manifest.obj) for manifest in manifests):
        raise UserError(f"{_NO_RAY}; pass the file that defines your cluster")

    def replace(manifest: Manifest) -> list[Object]:
        obj = manifest.obj
        if bundle.is_config_map(obj):
            return []
        if is_ray_object(obj):
            obj = objects.disable(obj, warn=_about(manifest, warn))
            _warn_of_restart(manifest, obj, warn)
        return [obj]

    text = _render(documents, replace, warn)
    warn("a cluster that is already running keeps the extension until it has a new head pod")
    return text


def _is_file_of_cluster(obj: Object) -> bool:
    return obj["kind"] == "RayCluster" and not dig(obj, "metadata", "uid")


def _about(manifest: Manifest, warn: Warn) -> Warn:
    return lambda text: warn(f"{manifest}: {text}")


def _warn_of_restart(manifest: Manifest, changed: Object, warn: Warn) -> None:
    spec = as_cluster(changed)["spec"]
    if spec == as_cluster(manifest.obj)["spec"]:
        return
    strategy = dig(changed, "spec", "upgradeStrategy", "type")
    if changed["kind"] == "RayService" and strategy == "None":
        warn(f"{manifest}: with upgradeStrategy None, a running RayService keeps its cluster as it is")
    elif changed["kind"] == "RayService":
        warn(f"{manifest}: applying this rolls a running RayService onto a new cluster, which needs quota")
    elif strategy == "Recreate":
        warn(f"{manifest}: with upgradeStrategy Recreate, applying this recreates every running pod")


def _render(documents: Iterable[Document], replace: Replace, warn: Warn) -> str:
    texts: list[str] = []
    for document in documents:
        texts += _texts(document, replace, warn)
    if not any(texts):
        return ""
    if texts[0] == "":  # the first document is gone, and with it the need for a separator
        texts = [text for text in texts if text]
        texts[0] = texts[0].removeprefix("---\n")
    first, *rest = texts
    return first + "".join(text if _SEPARATOR.match(text) else f"---\n{text}" for text in rest if text)


def _texts(document: Document, replace: Replace, warn: Warn) -> list[str]:
    written = document.text or ""
    if document.value is None:
        return [written]
    manifests = iter(list(manifests_in(document)))  # checked as a whole before the walk

    def replace_next() -> list[Object]:
        manifest = next(manifests)
        try:
            return replace(manifest)
        except FieldError as error:
            raise manifest.error(error) from None

    values = _replaced(document.value, replace_next)
    separator = "---\n" if _SEPARATOR.match(written) else ""
    if not values:
        comments = "".join(re.findall(r"(?m)^#.*\n", written))
        return [separator + comments] if comments else [] if separator else [""]
    *before, value = values
    text = written if value == document.value else written and rewrite(written, value)
    if written and not text:
        warn(f"{document.source}: the document is written anew, without its comments and anchors")
    return [*(separator + dump_yaml(each) for each in before), text or separator + dump_yaml(value)]


def _replaced(value: Any, replace_next: Callable[[], list[Object]]) -> list[Object]:
    """Visits the objects in the order of `manifests_in`."""
    if not is_list(value):
        return replace_next()
    before: list[Object] = []
    items: list[Object] = []
    for item in value.get("items") or []:
        new = [] if item is None else _replaced(typed(item, value), replace_next)
        # A typed list cannot hold a ConfigMap. A plain one may hold the Namespace, which has to come first.
        split = 0 if value["kind"] == "List" else -1
        before += new[:split]
        items += new[split:]
    return [*before, value | {"items": items} if value.get("items") else value]
