"""Builds the Dockerfile for `make test-image`, and leaves its files and configuration in the cache."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox.cache import Build, cache_folder, cached
from scalegate.sandbox.kind import docker_answers

ROOT = Path(__file__).parents[1]
NAME = "scalegate:test-image"
# Its Python is 3.11, like that of the Dockerfile's base image.
DEBIAN = "bookworm"
# So that pip in the build reaches the same package index as pip here.
HOST_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pip.conf")


def run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True)


def read(*argv: str | Path) -> str:
    return subprocess.check_output(argv, text=True).strip()


def with_docker(files: Path) -> object:
    run("docker", "build", f"--tag={NAME}", ROOT)
    run("docker", "build", f"--output=type=local,dest={files}", ROOT)
    return json.loads(read("docker", "image", "inspect", NAME))[0]["Config"]


def with_buildah(files: Path) -> object:
    """It needs no daemon and no registry: a Debian root stands in for the base image."""
    if os.geteuid() or not all(map(shutil.which, ("buildah", "debootstrap"))):
        raise UserError(
            "`docker info` fails, so the image needs root and the packages buildah and debootstrap; "
            "start Docker, or run `apt-get install buildah debootstrap` and then this, both as root"
        )
    debian = cached(f"debian-{DEBIAN}", "a Debian root", bootstrap, " (about three minutes)") / "root"
    with tempfile.TemporaryDirectory(dir=files.parent) as storage:
        buildah = "buildah", f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs"
        base = read(*buildah, "from", "scratch")
        run(*buildah, "add", "--quiet", base, debian, "/")
        run(*buildah, "config", f"--env=PATH={os.defpath}", "--env=LANG=C.UTF-8", base)
        (base_name,) = set(re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
        run(*buildah, "commit", "--quiet", "--rm", base, base_name)
        volumes = [f"--volume={file}:{file}:ro" for file in HOST_FILES if Path(file).exists()]
        flags = "--isolation=chroot", "--pull-never", f"--tag={NAME}", f"--output=type=local,dest={files}"
        run(*buildah, "build", *flags, *volumes, ROOT)
        return json.loads(read(*buildah, "inspect", "--type=image", NAME))["OCIv1"]["config"]


def bootstrap(build: Build) -> None:
    packages = "python3-pip,python3-venv,python-is-python3,ca-certificates"
    build.run(["debootstrap", "--variant=minbase", f"--include={packages}", DEBIAN, "root"])
    for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
        shutil.rmtree(build.folder / "root" / unused)  # every step of the build copies the root


def main() -> None:
    folder = cache_folder("image")
    shutil.rmtree(folder)
    folder.mkdir()
    config = (with_docker if docker_answers() else with_buildah)(folder / "files")
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    try:
        main()
    except (UserError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
