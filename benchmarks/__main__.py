"""Runs the benchmarks, prints a table, and merges the figures into the file that BENCH_JSON names."""

import argparse
import contextlib
import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.report import table
from benchmarks.run import Run

# The fleet is last, since it leaves the sandbox without Kueue and KubeRay.
PARTS = (
    "decisions",
    "growth",
    "simulation",
    "extension",
    "latency",
    "fallback",
    "stockout",
    "returns",
    "webhook",
    "burst",
    "herd",
    "fleet",
)


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--scale", type=float, default=1, help="below 1, fewer objects and trials: a rehearsal"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if not 0.01 <= arguments.scale <= 10:
        parser.error("--scale must be between 0.01 and 10")
    file = Path(name) if (name := os.environ.get("BENCH_JSON")) else None
    try:
        earlier = dict(json.loads(file.read_text() or "{}")) if file and file.exists() else {}
        if file:
            file.touch()
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"BENCH_JSON: cannot use {file} ({error}); name a new file, or one from an earlier run")
    return [part for part in PARTS if part in (arguments.parts or PARTS)], arguments.scale, file, earlier


def main():
    parts, scale, file, earlier = _arguments()
    figures, failed = {}, []
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Run(scale, Path(directory))) as run:
        for part in parts:
            started = time.monotonic()
            print(f"{part}: starting, at a load of {os.getloadavg()[0]:.1f}", file=sys.stderr)
            try:
                measured = importlib.import_module(f"benchmarks.{part}").measure(run)
            except Exception:  # the other parts' figures are still worth having
                traceback.print_exc()
                failed.append(part)
                continue
            figures |= {key: round(value, 3) for key, value in measured.items()}
            print(f"{part}: done in {time.monotonic() - started:.0f} s", file=sys.stderr)
            if file:
                file.write_text(json.dumps(earlier | figures, indent=2) + "\n")
    print(table(figures))
    if scale != 1:
        print(f"\nThe goals are for a scale of 1, and this was {scale:g}.")
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
