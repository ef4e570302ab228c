"""JSON Lines files that several processes append to: the event record and the message trace."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from nwdaf_sbi.secrecy import redact


class RecordFile:
    def __init__(self, path: Path, hide_more: Callable[[str], str] = str) -> None:
        self._hide_more = hide_more
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def append(self, entry: dict[str, Any]) -> None:
        """Add a line, stamped with the time. One write keeps it whole, even under `kill -9`."""
        line = orjson.dumps({"time": round(time.time(), 6)} | entry).decode()
        os.write(self._descriptor, (self._hide_more(redact(line)) + "\n").encode())

    def close(self) -> None:
        os.close(self._descriptor)
