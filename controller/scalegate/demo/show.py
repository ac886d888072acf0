"""The whole demo: find a cluster, play the story on it, and leave nothing behind."""

import contextlib
import importlib.util
from pathlib import Path

from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.demo.story import CONTROLLER_FLAGS, STEADY_ROOM_FLAG, STOCK_OUT_FLAG, Story
from scalegate.errors import UserError
from scalegate.sandbox.backend import Backend
from scalegate.sandbox.cluster import Sandbox
from scalegate.sandbox.controller import ControllerProcess
from scalegate.sandbox.kind import KindCluster, docker_answers
from scalegate.sandbox.namespaces import unshare_command
from scalegate.sandbox.scene import Scene

_EXTRA = {"ray": "ray", "rattler": "py-rattler"}


def choose_backend(directory: Path | None) -> tuple[str, contextlib.AbstractContextManager[Backend]]:
    """What to tell the user, and a cluster that has yet to be entered."""
    if directory:
        return f"Playing in the sandbox at {directory}.", contextlib.nullcontext(Sandbox(directory))
    if missing := [package for module, package in _EXTRA.items() if not importlib.util.find_spec(module)]:
        raise UserError(
            f"the demo needs {', '.join(missing)}; install scalegate with its extra, scalegate[demo]"
        )
    try:
        unshare_command()
    except UserError as reason:
        if not docker_answers():
            raise UserError(f"{reason}. The demo can also run on kind, once `docker info` works") from None
        return (
            "The sandbox cannot run here, so starting kind on Docker. This takes minutes.",
            KindCluster.up(),
        )
    return "Starting Kubernetes, Kueue and KubeRay as local processes.", Sandbox.up()


def show(directory: Path | None) -> None:
    news, cluster = choose_backend(directory)
    narrator = Narrator()
    narrator.remark(f"scalegate, live on real Kueue, KubeRay and Ray. Ctrl-C ends it.\n{news}")
    with cluster as backend, contextlib.ExitStack() as stack:
        scene = Scene(backend.client, backend.ray_image, prefix="demo", cpu_share=backend.cpu_share)
        log = backend.kubeconfig.with_name(f"{scene.namespace}-controller.log")
        timers = *CONTROLLER_FLAGS, STOCK_OUT_FLAG, STEADY_ROOM_FLAG
        flags = f"--namespace={scene.namespace}", "--log-format=text", *timers
        with narrator.waiting("the controller"):
            stack.enter_context(scene)
            controller = stack.enter_context(ControllerProcess(backend.kubeconfig, log, *flags))
        narrator.remark(f"`scalegate run` watches the namespace {scene.namespace}.")

        if isinstance(backend, Sandbox):  # others may use its roomy Nodes, whereas kind is all ours
            scene.nodes("reserved", 1, size=8)
        story = Story(stack.enter_context(Stage(backend, scene, narrator, controller.check)))
        story.set_up()
        story.fall_back()
        story.raise_quota()
        story.end_idle_cluster()
        story.run_out_of_nodes()
        if isinstance(backend, Sandbox):
            story.move_back()
    narrator.show_times()
