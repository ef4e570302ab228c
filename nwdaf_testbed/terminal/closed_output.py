"""Lets a long command go on when its output cannot be written, as after `| head`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO


class _Output:
    """A stream that discards its output after the first error in writing."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except OSError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def survive_closed_output() -> None:
    if sys.stdout:
        sys.stdout = _Output(sys.stdout)
