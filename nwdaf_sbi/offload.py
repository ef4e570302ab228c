"""Work on a file's bytes, which must not hold up heartbeats."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

# Up to this size the work takes milliseconds, and a thread costs more than it frees.
INLINE_BYTES = 8 << 20

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


async def offload_if_large(
    size: int, work: Callable[[*_Arguments], _Result], *args: *_Arguments
) -> _Result:
    """Do work that is linear in `size` bytes, in a thread if they are many."""
    return work(*args) if size < INLINE_BYTES else await asyncio.to_thread(work, *args)
