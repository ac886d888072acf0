"""What the demo and the tests need of a local cluster. The sandbox and kind both offer it."""

import subprocess
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import FLAVOR
from scalegate.sandbox.builders import flavor
from scalegate.sandbox.programs import tool


class Backend(Protocol):
    kubeconfig: Path
    client: Client
    cpu_share: Decimal  # how much of their CPU a scene's pods request

    @property
    def ray_image(self) -> str: ...

    def exec(
        self, namespace: str, pod: str, argv: Sequence[str], container: str | None = None, **popen: Any
    ) -> subprocess.Popen[str]:
        """As `kubectl exec -i`, with pipes for stdin and stdout, by default in the first container."""

    def logs(self, namespace: str, pod: str, container: str) -> str: ...


def piped(argv: Sequence[str | Path], **popen: Any) -> subprocess.Popen[str]:
    return subprocess.Popen(argv, text=True, **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **popen})


def output_of(*argv: str | Path, stdin: str = "") -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{Path(argv[0]).name} failed: {' '.join(done.stderr.split())[-1000:]}")
    return done.stdout


def kubectl(kubeconfig: Path) -> list[str | Path]:
    return [tool("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent / 'kubectl'}"]


def kueue_answers(client: Client) -> bool:
    """A flavor has to pass Kueue's webhook."""
    try:
        client.request("POST", FLAVOR.path(), flavor("probe", "probe"), query={"dryRun": "All"})
    except ApiError:
        return False
    return True


def ray_image_for(python: str) -> str:
    """The official image of the Ray that this Python has."""
    script = "import importlib.metadata as m; print(m.version('ray'))"
    try:
        return f"rayproject/ray:{output_of(python, '-c', script).strip()}"
    except (UserError, OSError):
        raise UserError(f"{python} has no Ray; install scalegate[demo]") from None
