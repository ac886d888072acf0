"""`package_chart.py TAG IMAGE FOLDER` packages the chart for a release, with IMAGE as its default image."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from scalegate import __version__
from scalegate.sandbox.programs import tool

CHART = Path(__file__).parents[1] / "config" / "chart"


def main(tag: str, image: str, folder: str) -> None:
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    if {tag} != {f"v{each}" for each in (__version__, chart["version"], chart["appVersion"])}:
        sys.exit(f"error: the tag is {tag}, but this is scalegate {__version__}; tag it v{__version__}")
    if not re.fullmatch(r"[a-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)+", image):
        sys.exit(f"error: {image!r} is no image name; write it like registry.example.com/team/scalegate")
    with tempfile.TemporaryDirectory() as scratch:
        values = shutil.copytree(CHART, Path(scratch, "chart")) / "values.yaml"
        # As text, since `helm show values` prints the comments.
        default = r"(?:^  #.*\n)*^  repository: scalegate$"
        values.write_text(re.sub(default, f"  repository: {image}", values.read_text(), flags=re.MULTILINE))
        subprocess.run([tool("helm"), "package", values.parent, f"--destination={folder}"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
