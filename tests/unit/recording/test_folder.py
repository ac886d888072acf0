"""A recording's files stay whole, wherever the recorder is stopped."""

import contextlib
from unittest import mock

import pytest

from scalegate.errors import UserError
from scalegate.recording.folder import Folder
from scalegate.recording.output import Output
from scalegate.traces.reading import read_trace
from scalegate.traces.rows import Row

OPEN = [Row(submitted=0, duration=9, cluster=f"open-{number}", note="open") for number in range(3)]


def row(number, **resources):
    return Row(submitted=number, duration=1, cluster="ray", resources=resources, note='é, "quoted"')


@contextlib.contextmanager
def recording(path):
    with Folder(path) as folder:
        folder.begin("cluster", "team", 0)
        yield folder


def save(folder, rows, open_rows=(), manifests=None):
    output = Output(folder.manifests)
    output.rows, output.manifests = list(rows), manifests or {}
    folder.save(output, open_rows)


def rows_in(folder):
    return list(read_trace(folder.trace).rows)


def test_finished_rows_stay_and_open_ones_are_replaced(tmp_path):
    with recording(tmp_path) as folder:
        save(folder, [row(1, CPU=1)], OPEN)
        assert rows_in(folder) == [row(1, CPU=1), *OPEN]
    with recording(tmp_path) as folder:
        save(folder, [row(2, TPU=4)], OPEN[:1])
        save(folder, [])
    assert rows_in(folder) == [row(1, CPU=1), row(2, TPU=4)]


@pytest.mark.parametrize("written", [0, 1, 20, 45, 10_000])
@pytest.mark.parametrize("resource", ["CPU", "TPU"])
def test_a_save_that_is_cut_short_is_completed_by_the_next_start(tmp_path, written, resource):
    second = row(2, **{resource: 1})
    with recording(tmp_path) as folder:
        save(folder, [row(1)], OPEN)
        before = folder.trace.read_bytes()
        save(folder, [second], OPEN[:1], {"ray.yaml": "kind: RayCluster\n"})
    after = folder.trace.read_bytes()
    (header, old), (new_header, new) = before.split(b"\n", 1), after.split(b"\n", 1)
    cut = folder.last.offset + written
    folder.trace.write_bytes((new_header if written else header) + b"\n" + new[:cut] + old[cut:])
    (folder.manifests / "ray.yaml").unlink()

    with recording(tmp_path) as folder:
        assert folder.trace.read_bytes() == after
        assert (folder.manifests / "ray.yaml").exists()
        save(folder, [row(3)])
    assert rows_in(folder) == [row(1), second, row(3)]


def test_a_full_disk_is_named_and_loses_no_row_that_was_saved(tmp_path):
    with recording(tmp_path) as folder:
        save(folder, [row(1)], OPEN)
        full = mock.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
        with full, pytest.raises(UserError, match=r"cannot write to .*: No space left"):
            save(folder, [row(2)])
    with recording(tmp_path) as folder:
        assert rows_in(folder) == [row(1), *OPEN]


def test_a_second_recorder_is_refused(tmp_path):
    with recording(tmp_path), pytest.raises(UserError, match="another recorder is writing"), Folder(tmp_path):
        pass


EDITS = {
    "a row more": lambda text: text + text.splitlines(keepends=True)[1],
    "a row less": lambda text: text.replace(text.splitlines(keepends=True)[1], b""),
    "other line ends": lambda text: text.replace(b"\n", b"\r\n"),
    "a byte order mark": lambda text: b"\xef\xbb\xbf" + text,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_trace_that_somebody_has_edited_is_left_alone(tmp_path, edit):
    with recording(tmp_path) as folder:
        save(folder, [row(1), row(2)], OPEN)
        save(folder, [], OPEN)
        folder.trace.write_bytes(edited := edit(folder.trace.read_bytes()))
        with pytest.raises(UserError, match="changed by another program"):
            save(folder, [row(3)])
    with pytest.raises(UserError, match="changed by another program"), Folder(tmp_path):
        pass
    assert folder.trace.read_bytes() == edited


@pytest.mark.parametrize(
    ("file", "message"), [("trace.csv", "but no state.json"), ("state.json", "state.json is damaged")]
)
def test_a_folder_with_other_files_is_refused(tmp_path, file, message):
    (tmp_path / file).write_text("mine")
    with pytest.raises(UserError, match=message), Folder(tmp_path):
        pass
    assert (tmp_path / file).read_text() == "mine"


@pytest.mark.parametrize(
    ("cluster", "namespace", "message"),
    [("other", "team", "of another cluster"), ("cluster", None, "recorded with -n team")],
)
def test_a_recording_goes_on_only_with_the_same_cluster_and_namespace(tmp_path, cluster, namespace, message):
    with recording(tmp_path) as folder:
        save(folder, [])
    with Folder(tmp_path) as folder, pytest.raises(UserError, match=message):
        folder.begin(cluster, namespace, 0)
