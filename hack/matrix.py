"""`make test-matrix`: the main tests on the versions that the default suite does not use.

That suite runs Kueue 0.19.2, KubeRay 1.8.0 and the Ray of requirements.lock.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox.cache import Build, cached

ROOT = Path(__file__).resolve().parents[1]
LOCK = ROOT / "requirements.lock"

_GATING = "tests/integration/test_gating.py"
_AGREEMENT = "tests/integration/test_agreement.py"
_RULES = "tests/integration/test_agreement_rules.py"
_STORY = "tests/e2e/test_story.py::test_work_falls_back_and_returns"
_FIELD = "tests/e2e/test_field_cases.py"
# What every combination runs: the extension, both modes, a parent, what is no refusal, and both halves.
COMMON = (
    "tests/unit/autoscaler",
    f"{_GATING}::test_a_gate_outlasts_the_trim_and_a_restart_and_clears_when_quota_frees",
    f"{_GATING}::test_a_parents_cluster_is_gated_and_cleared_and_nothing_is_made_anew[ray_job-elastic]",
    f"{_GATING}::test_what_is_no_refusal_gets_one_event_and_no_gate",
    f"{_FIELD}::test_what_fits_runs_and_the_rest_starts_when_quota_frees[pod]",
)
# As in `make test`, live Ray has the cores to itself.
_PHASES = (("--one-sandbox", "-n3", "-m", "not live_ray"), ("-m", "live_ray"))
_NONE_SELECTED = 5  # pytest's exit code, when PYTEST_ARGS leave a phase without tests


@dataclass(frozen=True)
class Combination:
    kueue: str
    kuberay: str
    ray: str  # 2.61 wants a token by default, and KubeRay 1.7 neither gives it one nor turns that off
    crds: str
    tests: tuple[str, ...]  # beside COMMON: live Ray, and what these versions are most likely to break
    kueue_gates: str = ""

    def __str__(self) -> str:
        kueue = " ".join(filter(None, (self.kueue, self.kueue_gates)))
        return f"Kueue {kueue}, KubeRay {self.kuberay} {self.crds}, Ray {self.ray}"


COMBINATIONS = {
    "oldest": Combination(
        kueue="0.17.8",
        kuberay="1.7.0",
        ray="2.54.0",
        crds="patched",
        tests=(
            f"{_STORY}[elastic]",
            "tests/unit/test_returns.py",
            "tests/e2e/test_idle.py::test_an_empty_cluster_expires_and_the_extension_keeps_confirming_it",
            _AGREEMENT,
            f"{_RULES}::test_a_slice",
            f"{_FIELD}::test_a_placement_group_spreads_over_the_allowance_and_the_next_group[elastic]",
            f"{_FIELD}::test_request_resources_is_filled_up_to_the_caps[elastic]",
            f"{_FIELD}::test_an_odd_pod_of_room_makes_no_half_replica[pod]",
            f"{_FIELD}::test_three_groups_fill_in_priority_order[elastic]",  # reads the string gates
        ),
    ),
    "detailed-reasons": Combination(
        kueue="0.19.2",
        kueue_gates="UnadmittedWorkloadsObservability=true",
        kuberay="1.7.0",
        ray="2.56.0",
        crds="stock",
        tests=(
            f"{_STORY}[pod]",
            _AGREEMENT,
            f"{_RULES}::test_a_resource_without_quota_is_named_whether_or_not_kueue_answers",
            f"{_RULES}::test_room_is_an_upper_bound_on_preemption",
            f"{_GATING}::test_behind_a_strict_fifo_head_only_a_group_without_room_is_gated",
            f"{_GATING}::test_a_cluster_refused_as_a_whole_is_gated_until_it_starts",
            f"{_FIELD}::test_a_request_that_preempts_stays_queued_and_wins[elastic]",
        ),
    ),
}


def python_with(ray: str) -> Path:
    """An environment like the locked one but for Ray. The tests and the sandbox's pods both run from it."""
    lines = LOCK.read_text().splitlines()
    pins = "\n".join(f"ray=={ray}" if line.startswith("ray==") else line for line in lines)
    # Without bytecode, a node compiles Ray at each start, and Ray gives up on it after 30 s.
    options = ["--compile-bytecode", "-c", "pins.txt", "--excludes", "unwanted.txt", "-e", f"{ROOT}[dev]"]
    # Ray does not need this, but Jupyter brings it. Every process of an older Ray then imports it through
    # jsonschema, which takes seconds, and four nodes that start at once miss those 30 s.
    unwanted = "rfc3987-syntax"

    def install(build: Build) -> None:
        (build.folder / "pins.txt").write_text(pins)
        (build.folder / "unwanted.txt").write_text(unwanted)
        uv = [sys.executable, "-m", "uv", "--native-tls"]
        build.run([*uv, "venv", "--python", sys.executable, "env"])
        build.run([*uv, "pip", "install", "--python", "env", *options])

    digest = hashlib.sha256(f"{options}{unwanted}{sys.version}{pins}".encode()).hexdigest()[:8]
    return cached(f"ray-{ray}-{digest}", f"Ray {ray}", install) / "env/bin/python"


def run(combination: Combination, pytest_args: list[str]) -> bool:
    python = python_with(combination.ray)
    settings = {
        "KUEUE": combination.kueue,
        "KUEUE_GATES": combination.kueue_gates,
        "KUBERAY": combination.kuberay,
        "CRDS": combination.crds,
        "RAY_PYTHON": str(python),
        "SANDBOX": "",  # one that is already up has versions of its own
    }
    env = os.environ | {f"SCALEGATE_TEST_{name}": value for name, value in settings.items()}
    argv = [str(python), "-m", "pytest", *COMMON, *combination.tests, *pytest_args]
    codes = {subprocess.run([*argv, *phase], cwd=ROOT, env=env).returncode for phase in _PHASES}
    return codes - {_NONE_SELECTED} == {0}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [NAME ...] [-- PYTEST_ARGS]")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{' or '.join(COMBINATIONS)}; default: all")
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names = parser.parse_args(arguments[:split]).names or list(COMBINATIONS)
    if unknown := [name for name in names if name not in COMBINATIONS]:
        parser.error(f"there is no combination {unknown[0]!r}; choose from {', '.join(COMBINATIONS)}")

    results = {}
    for name in names:
        print(f"{name}: {COMBINATIONS[name]}", flush=True)
        started = time.monotonic()
        results[name] = run(COMBINATIONS[name], arguments[split + 1 :]), time.monotonic() - started
    for name, (passed, seconds) in results.items():
        print(f"{'passed' if passed else 'FAILED'} in {seconds:.0f} s: {name} ({COMBINATIONS[name]})")
    return 0 if all(passed for passed, _ in results.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(f"error: {error}")
