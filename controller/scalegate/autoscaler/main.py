"""The autoscaler container's command: `ray kuberay-autoscaler`, with the same arguments, extended."""

import argparse
import contextlib
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

from scalegate import __version__
from scalegate.autoscaler.api import MERGE_PATCH
from scalegate.autoscaler.extension import Extension
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.idle.reporter import Reporter
from scalegate.autoscaler.seams import connections, loop
from scalegate.contract.fields import Json

log = logging.getLogger(__name__)

V1 = "off: the cluster runs autoscaler v1"


class Sidecar:
    def __init__(self, name: str, namespace: str, warnings: Warnings) -> None:
        self._name = name
        self._path = f"rayclusters/{name}"
        self._api = loop.ImpatientApi(namespace)
        self._warnings = warnings

    def extend_v2(self, autoscaler: Any, gcs_address: str) -> Extension | None:
        with self._warnings.contained("keeping the connection to the API server open"):
            connections.keep()
        reporter = None
        with self._warnings.contained("starting the status reporter"):
            reporter = Reporter(gcs_address, self._annotate, in_head_pod=True)

        def report(cluster: Json | None, fallback: str, state: Any) -> None:
            if reporter:
                reporter.report(cluster, fallback, state, extension.returns)

        with self._warnings.contained("starting the extension"):
            log.info("scalegate %s extends the autoscaler of Ray %s", __version__, loop.ray_version())
            extension = Extension(autoscaler, self._name, self._api, report)
            return extension
        return None

    def notice_v1(self, gcs_address: str, config_reader: Any) -> None:
        self._warnings.once("v1", f"fallback is {V1}; set spec.autoscalerOptions.version to v2")
        with self._warnings.contained("reporting the cluster's status"):
            reporter = Reporter(gcs_address, self._annotate, v2=False)
            loop.on_each_read(config_reader, lambda cluster: reporter.report(cluster, V1))

    def _annotate(self, body: Any) -> object:
        return self._api.patch(self._path, body, MERGE_PATCH)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    warnings = Warnings()
    with warnings.contained(f"extending the autoscaler of Ray {loop.ray_version()}"):
        _extend(arguments, warnings)
    loop.run_sidecar(arguments)


def _extend(arguments: Sequence[str], warnings: Warnings) -> None:
    # Ray parses the arguments too, and has the last word on missing and unknown ones.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cluster-name", default="")
    parser.add_argument("--cluster-namespace", default="")
    known, _ = parser.parse_known_args(arguments)

    # Load it now: the kubelet may swap the zip while Ray's head starts. `Extension` reports a failure.
    with contextlib.suppress(Exception):
        importlib.import_module("scalegate.autoscaler.seams.fallback")
    sidecar = Sidecar(known.cluster_name, known.cluster_namespace, warnings)
    loop.on_v2(sidecar.extend_v2)
    loop.on_v1(sidecar.notice_v1)
