"""The sandbox as its users see it, from outside its namespaces."""

import contextlib
import dataclasses
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import CRD, NAMESPACE
from scalegate.sandbox import control, control_plane, programs
from scalegate.sandbox.backend import kubectl, kueue_answers, output_of, piped, ray_image_for
from scalegate.sandbox.cache import last_line
from scalegate.sandbox.namespaces import empty_sandbox, unshare_command
from scalegate.sandbox.settings import Settings
from scalegate.sandbox.waiting import wait_for

_START_TIMEOUT = 180


def prepare(settings: Settings) -> None:
    """Fills the cache with what a sandbox needs."""
    operators = programs.kueue(settings.kueue), programs.kuberay(settings.kuberay)
    for name in ("etcd", "kube-apiserver", "kubectl", "helm"):
        programs.tool(name)
    for operator in operators:
        _ = operator.config, operator.program


class Sandbox:
    """`with Sandbox.up() as sandbox` starts one. `Sandbox(directory)` attaches to one that runs.

    The parts of the control plane are etcd, apiserver, controller-manager, scheduler, kueue and kuberay.
    """

    cpu_share = Decimal(1)

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.kubeconfig = self.directory / "kubeconfig"
        self._ask("crashed")
        self.client = Client(self.kubeconfig)

    @classmethod
    @contextlib.contextmanager
    def up(cls, settings: Settings | None = None) -> Iterator["Sandbox"]:
        settings = settings or Settings()
        unshare_command()  # before minutes are spent on building
        if not Path(settings.ray_python).is_file():
            raise UserError(f"there is no Python at {settings.ray_python}; name one that has Ray installed")
        prepare(settings)
        with empty_sandbox(settings) as directory:
            sandbox = cls(directory)
            sandbox._boot()
            yield sandbox

    @property
    def settings(self) -> Settings:
        return Settings(**json.loads((self.directory / "settings.json").read_text()))

    @functools.cached_property
    def ray_image(self) -> str:
        """Only its tag counts here: every pod runs from the Python of the settings."""
        return ray_image_for(self.settings.ray_python)

    def exec(
        self, namespace: str, pod: str, argv: Sequence[str], container: str | None = None, **popen: Any
    ) -> subprocess.Popen[str]:
        """As `kubectl exec -i`, by default in the first container. Killing the result ends the command."""
        return self._exec([namespace, pod, container], argv, **popen)

    def exec_on_node(self, argv: Sequence[str], **popen: Any) -> subprocess.Popen[str]:
        """Beside the API server, which can reach no other loopback. The kubeconfig there is in `pki/`."""
        return self._exec(["apiserver"], argv, **popen)

    def load_image(self, name: str, root: Path, config: Mapping[str, Any]) -> None:
        """Containers that name the image see only the files in `root`, and follow its OCI `config`."""
        self._ask("load_image", name=name, root=str(root.resolve()), config=config)

    def peak_memory(self, namespace: str) -> dict[str, dict[str, Any]]:
        """By POD/CONTAINER, also for pods that have gone: `peak` in bytes, and `limit` as written or None."""
        return dict(self._ask("peak_memory", namespace=namespace))

    def logs(self, namespace: str, pod: str, container: str) -> str:
        """Across the container's restarts, and also after the pod has gone."""
        log = self.directory / "logs" / namespace / pod / f"{container}.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def signal(
        self, namespace: str, pod: str, number: int, container: str | None = None, program: str | None = None
    ) -> None:
        """To all of a pod's processes, or only to those of one container or program (`gcs_server`)."""
        self._ask("signal", target=[namespace, pod, container], number=number, program=program)

    def stop(self, part: str) -> None:
        self._ask("stop", name=self._known(part))

    def start(self, part: str) -> None:
        """Returns when the part serves."""
        self._launch(part)
        self._wait_until_serving(part)

    def restart(self, part: str, **changes: Any) -> None:
        """`restart("kuberay", kuberay="1.8.0")` upgrades the operator and, like Helm, leaves its CRDs."""
        settings = dataclasses.replace(self.settings, **changes)
        prepare(settings)
        (self.directory / "settings.json").write_text(json.dumps(dataclasses.asdict(settings)))
        self.stop(part)
        self.start(part)

    def install_crds(self, *operators: programs.Operator) -> None:
        folders = [f"--filename={operator.crds}" for operator in operators]
        flags = ["--server-side", "--force-conflicts", "--validate=false"]
        output_of(*kubectl(self.kubeconfig), "apply", *flags, *folders)

    def compact_etcd(self) -> None:
        """The API server's watch cache still serves older versions until it restarts."""
        etcdctl = str(programs.tool("etcdctl"))
        answer, _ = self._exec(["etcd"], [etcdctl, "put", "compact", "", "--write-out=json"]).communicate()
        compaction = self._exec(["etcd"], [etcdctl, "compact", str(json.loads(answer)["header"]["revision"])])
        compaction.communicate()
        if compaction.returncode:
            raise UserError(f"etcd refused to compact; read {self.directory}/logs/etcd.log")

    def _ask(self, do: str, **arguments: Any) -> Any:
        answer = control.ask(self.directory, {"do": do, **arguments})
        if "error" in answer:
            raise UserError(answer["error"])
        return answer["result"]

    def _exec(self, target: list[str | None], argv: Sequence[str], **popen: Any) -> subprocess.Popen[str]:
        request = json.dumps({"do": "exec", "target": target, "argv": list(argv)})
        return piped([sys.executable, "-IS", control.__file__, self.directory, request], **popen)

    @staticmethod
    def _known(part: str) -> str:
        if part not in control_plane.PARTS:
            raise UserError(f"the sandbox has no part {part!r}; choose from {', '.join(control_plane.PARTS)}")
        return part

    def _launch(self, part: str) -> None:
        launch = control_plane.PARTS[self._known(part)](self.directory, self.settings)
        self._ask("start", name=part, **dataclasses.asdict(launch))

    def _boot(self) -> None:
        settings = self.settings
        self._launch("etcd")
        self.start("apiserver")
        self.install_crds(programs.kueue(settings.kueue), programs.kuberay(settings.kuberay))
        self.client.create(NAMESPACE, {"metadata": {"name": "kueue-system"}})
        for webhooks in control_plane.kueue_webhooks(self.directory, settings):
            self.client.request(
                "POST", f"/apis/{webhooks['apiVersion']}/{webhooks['kind'].lower()}s", webhooks
            )
        conversion = control_plane.kueue_conversion(self.directory)
        for name in control_plane.converted_crds(settings):
            self.client.patch(CRD, None, name, {"spec": {"conversion": conversion}})
        self._wait(lambda: "RayService" in self.client.served("ray.io/v1"), "the CRDs")
        for part in ("kueue", "kuberay", "controller-manager", "scheduler"):
            self._launch(part)
        self._wait_until_serving("kueue")
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self._wait(lambda: self.client.request("GET", account), "the controller manager")

    def _wait_until_serving(self, part: str) -> None:
        if part == "apiserver":
            self._wait(self._api_is_ready, "the API server")
        elif part == "kueue":
            self._wait(lambda: kueue_answers(self.client), "Kueue")

    def _api_is_ready(self) -> bool:
        try:
            self.client.request("GET", "/readyz")
        except ApiError as error:
            return error.status == 200  # the answer is no JSON
        return True

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        def met() -> object:
            for part in self._ask("crashed"):
                log = self.directory / f"logs/{part}.log"
                raise UserError(f"the sandbox's {part} has ended ({last_line(log)}); read {log}")
            with contextlib.suppress(ApiError):
                return condition()
            return None

        wait_for(met, f"{what} (the logs are in {self.directory / 'logs'})", _START_TIMEOUT)
