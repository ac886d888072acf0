"""The rest of what release 0.1.0 promised. It is apart from test_released.py, which stays quick."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

from scalegate.manifests.bundle import build_zip

from tests.support import released, released_interfaces


def test_the_names_of_modules_that_need_ray():
    slow = {name: entries for name, entries in released.listed().items() if name.startswith(released.SLOW)}
    faults = [fault for name, entries in slow.items() for fault in released.broken(name, entries)]
    assert slow
    assert not faults, "\n".join(faults)


def test_flags_metrics_events_annotations_and_json_keys():
    promised = set(Path(__file__).with_name("released_interfaces.txt").read_text().splitlines())
    assert sorted(promised - released_interfaces.offered()) == []


def test_the_check_notices_each_kind_of_break():
    entries = ["dig(obj *path)", "gone", "shown(value more)", "shown(renamed)", "FieldError.gone"]
    faults = released.broken("scalegate.contract.fields", entries)
    assert [fault.split(":")[1] for fault in faults] == entries[1:]


def test_adapters_load_only_when_an_old_name_is_used():
    script = "import sys; from scalegate.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "scalegate._released" in loaded.split()
    assert [name for name in loaded.split() if name.startswith("scalegate.") and "adapters" in name] == []


def test_the_extensions_zip_goes_without_old_names():
    assert [name for name in zipfile.ZipFile(io.BytesIO(build_zip())).namelist() if "_released" in name] == []
