"""In place of an image, pods get the host's programs, with `python` and `ray` from the chosen Python."""

import json
import os
import shlex
import sys
from pathlib import Path

from scalegate.sandbox import names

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
        "KUBERNETES_SERVICE_HOST": names.NODE_IP,
        "KUBERNETES_SERVICE_PORT": str(names.API_PORT),
        "KUBERNETES_SERVICE_PORT_HTTPS": str(names.API_PORT),
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
