"""The data that one NF holds for one task."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from nwdaf_ml.data import DataRequest, Samples, Split
from nwdaf_ml.partition import Share
from nwdaf_ml.task import AnyTask

_KEPT_VARIANTS = 4

_Result = TypeVar("_Result")


class Compute(Protocol):
    """Runs a job off the event loop, one at a time per process."""

    def __call__(self, job: Callable[[], _Result], /) -> Awaitable[_Result]: ...


class OwnData:
    """Loads on first use, and again for task settings under which the data may read differently."""

    def __init__(
        self,
        data: dict[str, Any],
        splits: Sequence[Split],
        *,
        seed: int,
        owner: str,
        share: Share | None,
        compute: Compute,
        emit: Callable[..., None],
    ) -> None:
        self._data = data
        self._splits = splits
        self._request = partial(DataRequest, seed, owner, share=share)
        self._compute = compute
        self._emit = emit
        self._loaded: dict[str, dict[Split, Samples]] = {}

    async def samples(self, task: AnyTask, split: Split) -> Samples:
        key = task.settings.model_dump_json()
        loaded = self._loaded.get(key) or await self._compute(lambda: self._load(task, key))
        return loaded[split]

    async def replace(self, task: AnyTask, data: dict[str, Any]) -> None:
        """Switch to other data, as when users move."""

        def switch() -> None:
            self._data, self._loaded = data, {}
            self._load(task, task.settings.model_dump_json())

        await self._compute(switch)

    def _load(self, task: AnyTask, key: str) -> dict[Split, Samples]:
        if key not in self._loaded:
            data = task.data_type.model_validate(self._data)
            loaded = {
                split: task.load(data, self._request(split, partial(self._report, split)))
                for split in self._splits
            }
            self._loaded = dict([*self._loaded.items(), (key, loaded)][-_KEPT_VARIANTS:])
            counts = {split: len(samples) for split, samples in loaded.items()}
            self._emit("data_ready", analytics_id=task.analytics_id, samples=counts)
        return self._loaded[key]

    def _report(self, split: Split, done: int, total: int) -> None:
        self._emit("data_progress", split=split, done=done, total=total)
