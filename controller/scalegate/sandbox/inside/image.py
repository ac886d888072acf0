"""Images. In place of one that was not loaded, a pod gets the host's programs and the chosen Python."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from scalegate.sandbox import names

_API_ENV = {
    "KUBERNETES_SERVICE_HOST": names.NODE_IP,
    "KUBERNETES_SERVICE_PORT": str(names.API_PORT),
    "KUBERNETES_SERVICE_PORT_HTTPS": str(names.API_PORT),
}

# Ray's own command line. Its optional subcommands take most of its start-up time, four times over for
# a head and one worker, and it does without those that it cannot import.
_RAY = """
import sys

if sys.argv[1:2] in (["start"], ["health-check"], ["kuberay-autoscaler"]):
    for optional in ("ray.util.state.state_cli", "ray.dashboard.modules.job.cli", "ray.serve.scripts"):
        sys.modules[optional] = None
from ray.scripts.scripts import main

sys.exit(main())
"""


@dataclass(frozen=True)
class Image:
    entrypoint: Sequence[str]
    env: Mapping[str, str]
    cmd: Sequence[str] = ()
    root: str = "/"
    user: int | None = None
    working_dir: str | None = None

    @classmethod
    def loaded(cls, root: str, config: Mapping[str, Any]) -> Self:
        """From its unpacked files and its OCI configuration."""
        env = dict(entry.split("=", 1) for entry in config.get("Env") or [])
        user = int((config.get("User") or "0").partition(":")[0])
        entrypoint, cmd = config.get("Entrypoint") or [], config.get("Cmd") or []
        return cls(entrypoint, env | _API_ENV, cmd, root, user, config.get("WorkingDir") or "/")

    @classmethod
    def standing_in_for(cls, name: str, env: Mapping[str, str]) -> Self:
        """Its entry point is the program that is named like the image."""
        return cls([name.partition("@")[0].rpartition("/")[2].partition(":")[0]], env)

    def argv(self, container: Mapping[str, Any]) -> list[str]:
        if command := container.get("command"):
            return [*command, *container.get("args", [])]
        return [*self.entrypoint, *(container.get("args") or self.cmd)]


def image_env(directory: Path) -> dict[str, str]:
    python = json.loads((directory / "settings.json").read_text())["ray_python"]
    programs = directory / "memory/bin"
    programs.mkdir()
    (programs / "ray-cli").write_text(_RAY)
    commands = {"python": [python], "python3": [python], "ray": [python, str(programs / "ray-cli")]}
    for name, argv in commands.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        (programs / name).chmod(0o755)
    return {
        "PATH": f"{programs}:{Path(python).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LANG": "C.UTF-8",
        **_API_ENV,
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
