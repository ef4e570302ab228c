"""What a process that serves NFs does around them, under `serve` and under the launcher alike."""

import os
import resource
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import uvloop


def allow_many_sockets() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 20), hard))


def run_and_exit(main: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
    """Exit with what `main` returns, without waiting for a training job in its thread."""

    async def run() -> None:
        status = await main()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    allow_many_sockets()
    uvloop.new_event_loop().run_until_complete(run())
    raise AssertionError("unreachable")


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"
