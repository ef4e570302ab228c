"""Moving work on large files off the event loop, so that heartbeats are not delayed."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

# Up to this size the work takes milliseconds, and a thread would cost more than it saves.
INLINE_BYTES = 8 << 20

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


async def offload_if_large(
    size: int, work: Callable[[*_Arguments], _Result], *args: *_Arguments
) -> _Result:
    """Run `work`, whose time grows with `size` in bytes. Use a thread if `size` is large."""
    return work(*args) if size < INLINE_BYTES else await asyncio.to_thread(work, *args)
