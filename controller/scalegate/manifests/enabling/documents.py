"""`enable` and `disable` over whole files: the Ray objects change, and every other line stays."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from scalegate.contract.fields import FieldError, dig, shown
from scalegate.errors import UserError
from scalegate.manifests.enabling import objects
from scalegate.manifests.enabling.config_maps import has_additions, with_new_zip, without_zip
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
    on_refusal: str | None = None,
    config_map: bool = True,
    return_after: float | None = None,
    borrowing: str | None = None,
) -> str:
    # The namespaces that need no further ConfigMap. One that the user has added to stays wherever it is.
    given = [each.obj for each in _manifests(documents) if bundle.is_config_map(each.obj)]
    supplied = {_namespace(each) for each in given if has_additions(each)}
    enabled: list[Manifest] = []
    skipped: list[str] = []

    def replace(manifest: Manifest) -> list[Object]:
        obj = manifest.obj
        namespace = _namespace(obj)
        is_first = config_map and namespace not in supplied
        if bundle.is_config_map(obj):
            supplied.add(namespace)
            return [with_new_zip(obj)] if is_first or has_additions(obj) else []
        if obj["kind"] == "RayCronJob":
            skipped.append(f"{manifest}: kind: a RayCronJob is not supported; enable RayJobs instead")
        if not is_ray_object(obj):
            return [obj]
        try:
            obj = objects.enable(
                obj,
                idle_seconds=idle_seconds,
                idle_action=idle_action,
                on_refusal=on_refusal,
                return_after=return_after,
                borrowing=borrowing,
                warn=_about(manifest, warn),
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
    if config_map and (nameless := next(filter(_has_generated_name, enabled), None)):
        warn(
            f"{nameless}: generateName needs `kubectl create`, which fails on the ConfigMap the second time; "
            "once the namespace has the ConfigMap, pass --no-config-map"
        )
    warn("a cluster that is already running gets the extension only with a new head pod")
    if any(_is_file_of_cluster(manifest.obj) for manifest in enabled):
        warn("for a running cluster pass its `kubectl get -o yaml`: this file would reset its replicas")
    return text


def disable_documents(documents: Sequence[Document], warn: Warn) -> str:
    if not any(is_ray_object(manifest.obj) for manifest in _manifests(documents)):
        raise UserError(f"{_NO_RAY}; pass the file that defines your cluster")

    def replace(manifest: Manifest) -> list[Object]:
        obj = manifest.obj
        if bundle.is_config_map(obj):
            return [rest] if (rest := without_zip(obj)) else []
        if is_ray_object(obj):
            obj = objects.disable(obj, warn=_about(manifest, warn))
            _warn_of_restart(manifest, obj, warn)
        return [obj]

    text = _render(documents, replace, warn)
    warn("a cluster that is already running keeps the extension until it has a new head pod")
    return text


def _manifests(documents: Iterable[Document]) -> list[Manifest]:
    return [manifest for document in documents for manifest in manifests_in(document)]


def _namespace(obj: Object) -> str | None:
    return dig(obj, "metadata", "namespace") or None


def _has_generated_name(manifest: Manifest) -> bool:
    return bool(dig(manifest.obj, "metadata", "generateName")) and not dig(manifest.obj, "metadata", "name")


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
    if value != document.value:
        _warn_of_merge_order(document, warn, kept=bool(text))
    if written and not text:
        warn(f"{document.source}: the document is written anew, without its comments and anchors")
    return [*(separator + dump_yaml(each) for each in before), text or separator + dump_yaml(value)]


def _warn_of_merge_order(document: Document, warn: Warn, *, kept: bool) -> None:
    """Writing such a document anew would settle for the user which of the two values counts."""
    for source, key in document.overridden:
        problem = (
            f"{source}: {shown(key)} stands above a << that sets it too. kubectl and scalegate take the "
            "merged value, kustomize takes yours; move the << to the top of the mapping"
        )
        if not kept:
            raise UserError(problem)
        warn(problem)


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
