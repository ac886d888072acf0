"""The zip, and the script that starts it: run by real shells, with a `ray` that only prints its arguments."""

import ast
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import scalegate
from scalegate.contract import names
from scalegate.manifests.shipping import bundle
from scalegate.manifests.shipping.command import SCRIPT, START_VARIABLE, add_script

PACKAGE = Path(scalegate.__file__).parent
ARGUMENTS = "--cluster-name c --cluster-namespace n --added-later"
MAIN = "import sys\ndef main():\n    print('extension', *sys.argv[1:])\n"


def test_the_zip_holds_the_extension_alone():
    archive = zipfile.ZipFile(io.BytesIO(bundle.build_zip()))
    parts = {"/".join(name.split("/")[:2]) for name in archive.namelist()}
    assert parts == {"__main__.py", "scalegate/__init__.py", "scalegate/contract", "scalegate/autoscaler"}
    for name in archive.namelist():
        ast.parse(archive.read(name), name, feature_version=(3, 10))


def test_the_same_sources_give_the_same_bytes(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    file = copy / "contract/names.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    file.chmod(0o700)
    assert bundle.build_zip(copy) == bundle.build_zip()


def test_the_config_map_fits_in_the_annotation_of_client_side_apply():
    assert len(json.dumps(bundle.config_map("n" * 63))) < 256 * 1024 * 0.75


def test_nothing_rewrites_the_script_on_its_way():
    assert not [mark for mark in ("${", "$$", "{{") if mark in SCRIPT]


class Container:
    def __init__(self, root):
        self.root = root
        self.zip = root / names.EXTENSION_ZIP
        self.program("bin/ray", 'echo stock "$@"')
        self.program("bin/python3", f'exec {sys.executable} -S "$@"')
        self.program("first/python3", "exit 9")  # earlier on the PATH, and not Ray's
        self.write("site/ray.py", "")
        self.package("site/scalegate", MAIN.replace("extension", "installed"))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def program(self, name, line):
        self.write(name, f"#!/bin/sh\n{line}\n")
        (self.root / name).chmod(0o755)

    def package(self, folder, main):
        for name in ("__init__", "autoscaler/__init__", "autoscaler/late"):
            self.write(f"{folder}/{name}.py", "")
        if main is not None:
            self.write(f"{folder}/autoscaler/main.py", main)

    def mount(self, main=MAIN, damage=lambda data: data):
        self.package("source", main)
        self.zip.write_bytes(damage(bundle.build_zip(self.root / "source")))

    def run(self, script=SCRIPT, shell="bash", flags=()):
        env = {
            "PATH": f"{self.root}/first:{self.root}/bin:{os.defpath}",
            "PYTHONPATH": str(self.root / "site"),
            START_VARIABLE: f"ray kuberay-autoscaler {ARGUMENTS}",
        }
        command = [shell, *flags, "-c", "--", script.replace(names.EXTENSION_PATH, str(self.zip))]
        return subprocess.run(command, env=env, cwd=self.root / "site", capture_output=True, text=True)


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_the_extension_gets_every_argument(container, shell):
    container.mount()
    done = container.run(shell=shell)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"extension {ARGUMENTS}\n", "")


def test_a_script_of_the_user_still_runs_around_it(container):
    container.mount()
    options = {"args": [f"set -eu; echo before; ${{{START_VARIABLE}}} --mine; echo after"]}
    assert add_script(options)
    assert container.run(options["args"][0]).stdout == f"before\nextension {ARGUMENTS} --mine\nafter\n"


def test_a_strict_shell_starts_the_stock_autoscaler_once_the_zip_is_gone(container):
    flags = ["-euo", "pipefail"]
    options = {"command": ["bash", *flags, "-c"], "args": [f"exec ${START_VARIABLE}"]}
    assert add_script(options)
    assert container.run(options["args"][0], flags=flags).stdout == f"stock kuberay-autoscaler {ARGUMENTS}\n"
    container.mount()
    assert container.run(options["args"][0], flags=flags).stdout == f"extension {ARGUMENTS}\n"


BROKEN = {
    "missing": (lambda c: None, "No such file"),
    "empty": (lambda c: c.mount(damage=lambda data: b""), ""),
    "cut short": (lambda c: c.mount(damage=lambda data: data[:-200]), ""),
    "damaged": (lambda c: c.mount(damage=lambda data: data[:60] + bytes(20) + data[80:]), ""),
    "without its main module": (lambda c: c.mount(None), "no module scalegate.autoscaler.main"),
    "newer syntax": (lambda c: c.mount("def main(:"), "SyntaxError"),
    "failing import": (lambda c: c.mount("from ray import gone"), "cannot import name 'gone'"),
    "exit on import": (lambda c: c.mount("import os; os._exit(0)"), ""),
    "a Python without Ray": (lambda c: (c.mount(), (c.root / "site/ray.py").unlink()), "has no Ray"),
    "no working Python": (lambda c: (c.mount(), (c.root / "bin/python3").unlink()), ""),
}


@pytest.mark.parametrize(("spoil", "why"), BROKEN.values(), ids=list(BROKEN))
def test_a_zip_that_cannot_run_starts_the_stock_autoscaler(container, spoil, why):
    spoil(container)
    done = container.run()
    assert (done.returncode, done.stdout) == (0, f"stock kuberay-autoscaler {ARGUMENTS}\n")
    (warning,) = done.stderr.splitlines()
    assert "starting Ray's stock autoscaler" in warning
    assert why in warning


def test_a_running_extension_outlives_its_zip(container):
    container.mount(
        "import sys\n"
        "def main():\n"
        "    open(sys.argv[0], 'w').write('the next version')\n"
        "    from scalegate.autoscaler import late\n"
        "    print(late.__file__)\n"
    )
    assert container.run().stdout == f"{container.zip}/scalegate/autoscaler/late.py\n"
