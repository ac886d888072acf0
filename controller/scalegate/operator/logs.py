"""Log lines as JSON or as text."""

import json
import logging
import time
from datetime import UTC, datetime

_FIELDS = ("cluster", "reason", "dryRun")
_REPEAT_AFTER = 10.0


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={getattr(record, name)}" for name in _FIELDS if hasattr(record, name))
        return f"{self.formatTime(record)} {record.levelname:<7} {record.getMessage()}{fields}"


class _Calm(logging.Filter):
    """While the API server is away, each of kopf's watches reports every retry."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("kopf") or "will retry" not in str(record.msg):
            return True
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + _REPEAT_AFTER
        return True


def set_up_logging(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    handler.addFilter(_Calm())
    # Libraries stay at warnings: kopf logs a line for every event.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("scalegate").setLevel(level.upper())
