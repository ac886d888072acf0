"""Where the story plays: one namespace, a record of all that happens in it, and Ray clusters to start."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Self, TypeVar

from scalegate.contract.fields import Json
from scalegate.demo.driver import Driver
from scalegate.demo.narrator import Narrator
from scalegate.errors import UserError
from scalegate.kube.kinds import POD, RAY_CLUSTER, WORKLOAD
from scalegate.manifests.reading import manifests_in, parse_documents
from scalegate.manifests.text.syntax import dump_yaml
from scalegate.sandbox.backend import Backend, output_of
from scalegate.sandbox.history import History
from scalegate.sandbox.scene import Scene

T = TypeVar("T")

PATIENCE = 180


class Stage:
    """A context manager. `check` raises when there is no point in waiting any longer."""

    def __init__(
        self, backend: Backend, scene: Scene, narrator: Narrator, check: Callable[[], object] = lambda: None
    ) -> None:
        self.scene = scene
        self.narrator = narrator
        self.clusters = History(scene.client, RAY_CLUSTER, scene.namespace)
        self.workloads = History(scene.client, WORKLOAD, scene.namespace)
        self.pods = History(scene.client, POD, scene.namespace)
        self._backend = backend
        self._check = check
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        for history in (self.clusters, self.workloads, self.pods):
            self._cleanup.enter_context(history)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        def checked() -> T | None:
            self._check()
            return condition()

        with self.narrator.waiting(what):
            return self.scene.wait_for(checked, what, PATIENCE)

    def apply_enabled(self, manifest: Json) -> None:
        for obj in enabled(manifest):
            self.scene.apply(obj)

    def wait_until_ready(self, name: str) -> None:
        def ready() -> bool:
            if not (cluster := self.scene.cluster(name)):
                raise UserError(f"RayCluster {name} was deleted while it started")
            return bool(cluster.get("status", {}).get("state") == "ready")

        self.wait_for(ready, f"RayCluster {name} to start")

    def connect(self, cluster: str) -> Driver:
        head = self.scene.head(cluster)
        driver = self._cleanup.enter_context(Driver(self._backend, self.scene.namespace, head))
        with self.narrator.waiting("the driver to connect"):
            driver.answers()
        return driver


def enabled(manifest: Json) -> Iterator[Json]:
    """What `scalegate enable` prints for it."""
    text = output_of(sys.executable, "-Pm", "scalegate.cli", "enable", "-f", "-", stdin=dump_yaml(manifest))
    for document in parse_documents(text, "the output of scalegate enable"):
        yield from (each.obj for each in manifests_in(document))
