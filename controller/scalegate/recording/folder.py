"""The folder of a recording. However the recorder is stopped, the next one finds it whole.

The trace is a header, the finished rows, and then the rows of open work, which each save writes anew.
A save first puts all that it is about to write into the state file, in one step. The next start writes that
again, to the same place, so a save that was cut short leaves neither half a row nor a row twice.
"""

import contextlib
import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, Literal, Self

from pydantic import TypeAdapter, ValidationError

from scalegate.errors import UserError
from scalegate.recording.output import Output
from scalegate.recording.state import State
from scalegate.traces.rows import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, Row
from scalegate.traces.writing import cells_of, format_lines

_HEADER = (*REQUIRED_COLUMNS, "CPU", "GPU", "memory", *OPTIONAL_COLUMNS)
_CHECKED_BYTES = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Save:
    format: Literal[1] = 1
    cluster: str  # the UID of its namespace kube-system
    namespace: str | None
    state: State
    header: tuple[str, ...] = _HEADER
    rows: int = 0  # the finished ones, with those in `finished`
    # Places count from the end of the header, which can grow.
    offset: int = 0  # where `finished` goes
    checksum: int = 0  # of the bytes just before that
    most_bytes: int = 0  # a longer trace has rows that are not ours
    finished: str = ""
    open: str = ""
    manifests: dict[str, str] = field(default_factory=dict)


_SAVE = TypeAdapter(Save)


class Folder:
    """A context manager, which holds the folder's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trace = path / "trace.csv"
        self.manifests = path / "manifests"
        self._state_file = path / "state.json"
        self.last: Save | None = None
        self.written = 0  # bytes, by the last save

    def __enter__(self) -> Self:
        with self._explained(), contextlib.ExitStack() as stack:
            self.manifests.mkdir(parents=True, exist_ok=True)
            try:
                fcntl.flock(
                    stack.enter_context((self.path / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
            except BlockingIOError:
                raise UserError(
                    f"another recorder is writing to {self.path}; stop it, or name another folder"
                ) from None
            self.last = self._load()
            if self.last:
                self._check(self.last)
                self._write(self.last)
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def begin(self, cluster: str, namespace: str | None, now: float) -> State:
        """The state to go on from, which is new unless the folder has a recording."""
        last = self.last or Save(cluster=cluster, namespace=namespace, state=State(started=now, until=now))
        if last.cluster != cluster:
            raise UserError(
                f"{self.path} is a recording of another cluster; check --context, or name another folder"
            )
        if last.namespace != namespace:
            flag = f"-n {last.namespace}" if last.namespace else "-A"
            raise UserError(f"{self.path} was recorded with {flag}; pass that again, or name another folder")
        self.last = last
        return last.state

    def save(self, output: Output, open_rows: Sequence[Row]) -> None:
        """Saves the state that `begin` gave out, and empties `output`."""
        assert self.last is not None
        last, cells = self.last, [[cells_of(row) for row in rows] for rows in (output.rows, open_rows)]
        header = tuple(
            dict.fromkeys([*last.header, *(name for part in cells for row in part for name in row)])
        )
        finished, unfinished = (format_lines(header, part, with_header=False) for part in cells)
        offset = last.offset + len(last.finished.encode())
        with self._explained():
            self._check(last)
            save = replace(
                last,
                header=header,
                rows=last.rows + len(output.rows),
                offset=offset,
                checksum=self._look(offset)[1],
                most_bytes=offset + max(len(last.open.encode()), len((finished + unfinished).encode())),
                finished=finished,
                open=unfinished,
                manifests=output.manifests,
            )
            with _replacing(self._state_file) as stream:
                self.written = stream.write(_SAVE.dump_json(save))
            self._write(save)
        self.last, output.rows, output.manifests = save, [], {}

    def _load(self) -> Save | None:
        if not self._state_file.exists():
            if self.trace.exists() or any(self.manifests.iterdir()):
                raise UserError(
                    f"{self.path} has a trace or manifests, but no state.json; name an empty folder"
                )
            return None
        try:
            return _SAVE.validate_json(self._state_file.read_bytes())
        except ValidationError:
            problem = "is damaged, or from a later release"
            raise UserError(
                f"{self._state_file} {problem}; keep the trace, and record into a new folder"
            ) from None

    def _look(self, offset: int) -> tuple[bytes, int, int]:
        """The trace's header, the checksum before `offset`, and the length after the header."""
        if not self.trace.exists():
            return b"", 0, 0
        with self.trace.open("rb") as stream:
            header = stream.readline()
            stream.seek(len(header) + max(0, offset - _CHECKED_BYTES))
            checksum = zlib.crc32(stream.read(min(offset, _CHECKED_BYTES)))
            return header, checksum, stream.seek(0, os.SEEK_END) - len(header)

    def _check(self, save: Save) -> None:
        header, checksum, length = self._look(save.offset)
        is_ours = _header_line(save).startswith(header.removesuffix(b"\n"))
        if not is_ours or checksum != save.checksum or length > save.most_bytes:
            mend = "put it back as it was and edit a copy, or record into a new folder"
            raise UserError(f"{self.trace} has been changed by another program; {mend}")

    def _write(self, save: Save) -> None:
        for name, text in save.manifests.items():
            with _replacing(self.manifests / name) as stream:
                stream.write(text.encode())
        header = _header_line(save)
        present, _, length = self._look(0)
        if present != header:
            self._replace_header(header)
        data = (save.finished + save.open).encode()
        with self.trace.open("r+b") as stream:
            stream.seek(len(header) + save.offset)
            # Empty lines cover the rest of the old rows, so that the file can be read at any moment.
            stream.write(data.ljust(length - save.offset, b"\n"))
            stream.truncate(len(header) + save.offset + len(data))
            os.fsync(stream.fileno())

    def _replace_header(self, header: bytes) -> None:
        """New columns go at the end, so the old rows stay as they are."""
        with _replacing(self.trace) as new:
            new.write(header)
            if self.trace.exists():
                with self.trace.open("rb") as old:
                    old.readline()
                    shutil.copyfileobj(old, new)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            place = error.filename or self.path
            raise UserError(
                f"cannot write to {place}: {error.strerror}; mend that, and start again"
            ) from None


def _header_line(save: Save) -> bytes:
    return format_lines(save.header, [], with_header=True).encode()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The file is on the disk, under its name, before anything that is written afterwards."""
    draft = path.with_name(".draft")
    with draft.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
