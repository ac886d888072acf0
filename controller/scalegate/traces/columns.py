"""Says what each column of a trace holds, whatever the case of its name."""

from collections.abc import Collection

from scalegate.contract.fallback import ACCELERATORS
from scalegate.contract.fields import shown
from scalegate.errors import UserError
from scalegate.model.field_errors import closest
from scalegate.traces.cells import unguarded
from scalegate.traces.rows import COLUMNS, REQUIRED_COLUMNS, cell_error
from scalegate.traces.table import Table

RAY_RESOURCES = (*ACCELERATORS, "CPU", "memory")
# A column that resembles one of these is more likely the user's own than a misspelling.
_RARE = ("job", "after", "set", "note")


def name_columns(table: Table, resources: Collection[str] | None) -> tuple[dict[str, int], list[str]]:
    """The index of each column by its proper name, and a note for each one that is left out."""
    known = {name.lower(): name for name in (*sorted(resources or ()), *RAY_RESOURCES, *COLUMNS)}
    columns: dict[str, int] = {}
    unknown: dict[int, str] = {}
    for index, written in enumerate(table.header):
        name = known.get(written.lower(), unguarded(written) if resources is None else "")
        if name in columns:
            raise _error(table, index, f"{name} is there twice; delete or rename one of them")
        if name:
            columns[name] = index
        else:
            unknown[index] = written
    _check_required(table, columns)
    absent, notes = [name for name in known.values() if name not in (*columns, *_RARE)], []
    for index, written in unknown.items():
        if not any(cells[index] for _, cells in table.rows):
            continue
        if meant := _meant(written, absent):
            raise _error(table, index, f"there is no such column; write {meant}, or delete the column")
        which = f"column {shown(written)}" if written else f"column {index + 1}, which has no name,"
        notes.append(f"{table.file}: {which} is left out, since no worker group or queue has such a resource")
    return columns, notes


def _check_required(table: Table, columns: Collection[str]) -> None:
    for name in REQUIRED_COLUMNS:
        if name in columns:
            continue
        for index, written in enumerate(table.header):
            if written.lower() not in COLUMNS and _meant(written, [name]):
                raise _error(table, index, f"there is no such column; write {name}")
        raise UserError(f"{table.file}: row {table.header_row}: the header has no column {name}; add it")


def _meant(written: str, names: Collection[str]) -> str | None:
    """The name that `GPUs`, `num_gpus`, `duration (s)` or `memroy` stands for."""
    words = "".join(each if each.isalnum() else " " for each in written.lower()).split()
    named = (name for name in names if name.lower() in words or f"{name.lower()}s" in words)
    # `job kind` and `queue time` are columns of the user's own, and leaving them out changes no work.
    needed = (name for name in named if name in REQUIRED_COLUMNS or name not in COLUMNS)
    return next(needed, None) or closest(written, names, 0.75)


def _error(table: Table, index: int, problem: str) -> UserError:
    return cell_error(table.file, table.header_row, shown(table.header[index]), problem)
