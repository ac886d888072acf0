"""What a sandbox is made of."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scalegate.errors import UserError
from scalegate.sandbox import programs


@dataclass(frozen=True)
class Settings:
    kueue: str = programs.KUEUE
    kuberay: str = programs.KUBERAY
    kueue_gates: Mapping[str, bool] = field(default_factory=dict)
    kueue_config: Mapping[str, Any] = field(default_factory=dict)  # top-level keys of its Configuration
    ray_python: str = sys.executable  # pods find `python` and `ray` beside it

    def kueue_configuration(self) -> dict[str, Any]:
        frameworks = ["batch/job", "pod", "ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"]
        return {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": ":8081"},
            "clientConnection": {"qps": 300, "burst": 500},
            "integrations": {"frameworks": frameworks},
            **self.kueue_config,
            # Elastic jobs are off by default before Kueue 0.18.
            "featureGates": {
                "ElasticJobsViaWorkloadSlices": True,
                **self.kueue_config.get("featureGates", {}),
                **self.kueue_gates,
            },
        }


def parse_feature_gates(text: str) -> dict[str, bool]:
    """`A=true,B=false`, as Kueue's own flag has it."""
    gates = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        name, _, value = entry.partition("=")
        if not name or value.lower() not in ("true", "false"):
            raise UserError(f"{entry!r} is no feature gate; write NAME=true or NAME=false")
        gates[name] = value.lower() == "true"
    return gates
