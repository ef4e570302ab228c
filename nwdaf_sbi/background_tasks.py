"""Keeping track of asyncio tasks that run in the background."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class BackgroundTasks:
    """Holds tasks until they end, because asyncio keeps only a weak reference to them.

    Unlike in a `TaskGroup`, an error in one task does not cancel the others. It goes to `on_error`.
    """

    def __init__(self, on_error: Callable[[BaseException], None] | None = None) -> None:
        self._on_error = on_error
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(work)
        self.add(task)
        return task

    def add(self, task: asyncio.Task[Any]) -> None:
        self._running.add(task)
        task.add_done_callback(self._on_done)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def cancel_and_wait(self) -> None:
        self.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def wait(self) -> None:
        """Wait for the tasks that are running now, and raise the first error among them."""
        await asyncio.gather(*self._running)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if self._on_error and not task.cancelled() and (error := task.exception()):
            self._on_error(error)
