"""When to read the GCS tables. Old tables may call a cluster busy, but only fresh ones call it quiet."""

from collections.abc import Callable
from dataclasses import dataclass

from scalegate.autoscaler.idle.predicate import evident_work, has_work, shows_its_end
from scalegate.autoscaler.idle.records import Load, Tables

# A busy cluster's load has to rest on new values for this long before its work is named anew.
SETTLED_AFTER = 60.0
# A helper can join a user's actor without a trace in the load, and then hides that actor's end.
RECHECK_AFTER = 600.0


@dataclass(frozen=True, slots=True)
class _Look:
    at: float
    load: Load
    tables: Tables | None  # None if the read failed


class Looks:
    def __init__(self, read: Callable[[], Tables]) -> None:
        self._read = read
        self._look: _Look | None = None
        self._load: Load | None = None
        self._load_since = 0.0

    def tables(self, load: Load, now: float, pace: float) -> Tables | None:
        """Raises what the read raises, unless the tables would only have named work that is evident."""
        if load != self._load:
            self._load, self._load_since = load, now
        if self._look and self._will_do(self._look, load, now, pace):
            return self._look.tables
        self._look = _Look(now, load, None)
        try:
            self._look = _Look(now, load, self._read())
        except Exception:
            if not evident_work(load):
                raise
        return self._look.tables

    def _will_do(self, look: _Look, load: Load, now: float, pace: float) -> bool:
        if evident_work(load) and evident_work(look.load):
            return load == look.load or now - self._load_since < SETTLED_AFTER
        if look.tables is None or not has_work(look.tables):
            return False
        steady = load == look.load and shows_its_end(load, look.tables)
        return now - look.at < (RECHECK_AFTER if steady else pace)
