"""Answers one admission request. Every object is allowed: a fault only leaves it without our change."""

import asyncio
import base64
import contextlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig
from scalegate.contract.injection import ENABLED, INJECTED_CONFIG_MAP, NOT_INJECTED
from scalegate.contract.settings import Settings, namespace_defaults, settings_of
from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import NAMESPACE, POD, RAY_CLUSTER
from scalegate.manifests.ray_objects import as_cluster, is_ray_object
from scalegate.model.parsing import at
from scalegate.model.view import View
from scalegate.operator.admission.changes import Patch, annotation_patch, extension_patch, priorities_patch
from scalegate.operator.admission.configuration import TIMEOUT
from scalegate.operator.admission.delivery import Delivery, Shared

log = logging.getLogger(__name__)

_PATIENCE = 0.75 * TIMEOUT  # with the API server, so that our answer still counts


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    uid: Annotated[str, Field(max_length=128), at("request.uid")]
    operation: Annotated[str, at("request.operation")]
    namespace: Annotated[str, Field(max_length=63), at("request.namespace")] = ""
    obj: Annotated[dict[str, Any], at("request.object")] = field(default_factory=dict)
    dry_run: Annotated[bool, at("request.dryRun")] = False


class Result(StrEnum):
    INJECTED = "injected"  # a head pod got the extension
    ANNOTATED = "annotated"  # a Ray object's priorities were saved
    UNCHANGED = "unchanged"  # there was nothing to do
    SKIPPED = "skipped"  # the change could not be made
    MALFORMED = "malformed"  # the request was no AdmissionReview, or too large


@dataclass(frozen=True, slots=True)
class Answer:
    result: Result
    patch: Patch = field(default_factory=list)
    warning: str = ""  # kubectl prints it

    def review(self, uid: str) -> Object:
        response: Object = {"uid": uid, "allowed": True}
        if self.patch:
            coded = base64.b64encode(json.dumps(self.patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": coded}
        if self.warning:
            response["warnings"] = [f"scalegate: {self.warning}"]
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


_UNCHANGED = Answer(Result.UNCHANGED)


class Reviewer:
    def __init__(self, client: Client, view: View, configuration: str, scope: Sequence[str]) -> None:
        self._client = client
        self._view = view
        self._scope = scope
        self._namespace = Shared(self._read_namespace)
        self._store_zip = Shared(Delivery(client, configuration).store)

    async def answer(self, request: Request) -> Answer:
        in_scope = request.namespace in self._scope if self._scope else request.namespace
        try:
            if request.operation != "CREATE" or not in_scope:
                return _UNCHANGED
            if request.obj.get("kind") == POD.name:
                return await self._head_pod(request)
            return await self._ray_object(request) if is_ray_object(request.obj) else _UNCHANGED
        except Exception as error:  # whatever the object holds, it must be created
            log.exception("cannot review an object in namespace %s", request.namespace)
            return Answer(Result.SKIPPED, warning=f"the object is unchanged after a {type(error).__name__}")

    async def _head_pod(self, request: Request) -> Answer:
        pod = request.obj
        if dig(pod, "metadata", "labels", "ray.io/node-type") != "head":
            return _UNCHANGED
        try:
            patch = extension_patch(pod)
        except FieldError as error:
            return _declined(request, error)
        if not patch:
            return _UNCHANGED
        preparing = asyncio.create_task(self._prepared(request, patch))
        await asyncio.wait([preparing], timeout=_PATIENCE)
        # A slow API server costs no head its extension: the task goes on to store the zip, the volume is
        # optional, and the extension honours `ignore` itself.
        return preparing.result() if preparing.done() else Answer(Result.INJECTED, patch)

    async def _prepared(self, request: Request, patch: Patch) -> Answer:
        """The answer for a head that can take the extension, once the zip is stored."""
        try:
            if await self._is_left_alone(request.namespace, await self._settings_of_head(request)):
                return _UNCHANGED
        except UserError as error:
            return _declined(request, f"cannot read the Namespace {request.namespace} ({error})")
        try:
            if not request.dry_run:
                await self._store_zip(request.namespace)
        except UserError as error:
            return _declined(request, f"cannot store the ConfigMap {INJECTED_CONFIG_MAP} ({error})")
        return Answer(Result.INJECTED, patch)

    async def _settings_of_head(self, request: Request) -> Settings:
        """A pod does not carry its cluster's annotations. The view spares most heads a request for them."""
        owners = dig(request.obj, "metadata", "ownerReferences") or []
        owner = next((each for each in owners if each["kind"] == RAY_CLUSTER.name), None)
        if owner is None:
            return Settings()
        if known := self._view.clusters.get(owner["uid"]):
            return known.settings
        try:
            cluster = await asyncio.to_thread(self._client.get, RAY_CLUSTER, request.namespace, owner["name"])
        except ApiError:
            cluster = None
        return settings_of(cluster or {})

    async def _ray_object(self, request: Request) -> Answer:
        try:
            patch = priorities_patch(request.obj)
        except FieldError as error:
            return Answer(Result.SKIPPED, warning=f"the priorities are not saved: {error}")
        if not patch:
            return _UNCHANGED
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout(_PATIENCE):
                if await self._is_left_alone(request.namespace, settings_of(as_cluster(request.obj))):
                    return _UNCHANGED
        overruled = f"{names.PRIORITIES} now follows the groups' priority fields; make the two agree"
        had_own = names.PRIORITIES in annotations(request.obj)
        return Answer(Result.ANNOTATED, patch, overruled if had_own else "")

    async def _is_left_alone(self, name: str, settings: Settings) -> bool:
        """By the Namespace itself, since a new cluster has not been handed its defaults yet."""

        def says_so(namespace: Json) -> bool:
            # The API server has checked the label, but anyone who reaches our port can send a request.
            labelled = dig(namespace, "metadata", "labels", ENABLED) == "true"
            return not labelled or Settings(settings.own, namespace_defaults(namespace)).ignored

        # There is no second chance for a head, so a copy that may be seconds old does not turn it down.
        return says_so(await self._namespace(name)) and says_so(
            await asyncio.to_thread(self._read_namespace, name)
        )

    def _read_namespace(self, name: str) -> Json:
        return self._client.get(NAMESPACE, None, name) or {}


def _declined(request: Request, reason: object) -> Answer:
    if not request.dry_run:
        cluster = f"{request.namespace}/{dig(request.obj, 'metadata', 'labels', 'ray.io/cluster')}"
        log.warning("a head pod starts without the extension: %s", reason, extra={"cluster": cluster})
    note = annotation_patch(request.obj, NOT_INJECTED, str(reason))
    return Answer(Result.SKIPPED, note, f"the head pod runs Ray's stock autoscaler: {reason}")
