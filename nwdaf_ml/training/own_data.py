"""The data that one NF holds for one task."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from nwdaf_ml.data import DataRequest, Samples, Split
from nwdaf_ml.data.files import content_digest, files_of
from nwdaf_ml.data.partition import TARGET_NAMES, Share
from nwdaf_ml.errors import InputError
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.task import AnyTask

_KEPT_VARIANTS = 4

_Result = TypeVar("_Result")


class Compute(Protocol):
    """Runs a job off the event loop, one at a time per process."""

    def __call__(self, job: Callable[[], _Result], /) -> Awaitable[_Result]: ...


class OwnData:
    """Loads on first use, and again for task settings under which the data may read differently.

    All that it holds comes from the same content of its files.
    """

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
        check_file: Callable[[Path, Split, Samples], None] | None = None,
    ) -> None:
        """`check_file` may refuse a split that was read from a file."""
        self._check_file = check_file
        self._data = data
        self._splits = splits
        self._request = partial(DataRequest, seed, owner, share=share)
        self._compute = compute
        self._emit = emit
        self._loaded: dict[str, dict[Split, Samples]] = {}
        self.file_digests: dict[Path, str | None] = {}
        """The content that was loaded."""

    async def samples(self, task: AnyTask, split: Split) -> Samples:
        key = task.settings.model_dump_json()
        loaded = self._loaded.get(key) or await self._compute(lambda: self._load(task, key))
        return loaded[split]

    async def replace(self, task: AnyTask, data: dict[str, Any]) -> None:
        """Switch to other data, as when users move."""
        await self._compute(lambda: self._staged(task, data)())

    async def reload(self, task: AnyTask, before_use: Callable[[], Awaitable[None]]) -> None:
        """Read the same files again. `before_use` runs only if that succeeds."""
        switch = await self._compute(lambda: self._staged(task, self._data))
        await before_use()
        await self._compute(switch)

    def changed_file(self) -> Path | None:
        """A file whose content is no longer what was loaded."""
        loaded = self.file_digests.items()
        return next((file for file, digest in loaded if _digest(file) != digest), None)

    def _load(self, task: AnyTask, key: str) -> dict[Split, Samples]:
        if not self._loaded:
            self._staged(task, self._data)()
        elif key not in self._loaded:
            loaded = self._read(task, self._data)
            if file := self.changed_file():
                raise InputError(f"{file} has changed since it was loaded: restart this NF")
            self._loaded = dict([*self._loaded.items(), (key, loaded)][-_KEPT_VARIANTS:])
        return self._loaded[key]

    def _staged(self, task: AnyTask, data: dict[str, Any]) -> Callable[[], None]:
        """Read the data, and return a function that puts it in place of what was loaded."""
        digests = {file: _digest(file) for file in files_of(task.data_type.model_validate(data))}
        loaded = {task.settings.model_dump_json(): self._read(task, data)}

        def switch() -> None:
            self._loaded, self._data, self.file_digests = loaded, data, digests

        return switch

    def _read(self, task: AnyTask, source: dict[str, Any]) -> dict[Split, Samples]:
        data = task.data_type.model_validate(source)
        loaded = {
            split: task.load(data, self._request(split, partial(self._report, split)))
            for split in self._splits
        }
        files = files_of(data)
        if files and self._check_file:
            for split, samples in loaded.items():
                self._check_file(files[0], split, samples)
        self._emit("data_ready", analytics_id=task.analytics_id, **_description(loaded, files))
        return loaded

    def _report(self, split: Split, done: int, total: int) -> None:
        self._emit("data_progress", split=split, done=done, total=total)


def _digest(file: Path) -> str | None:
    try:
        return content_digest(file)
    except OSError:
        return None  # The task reports a file that it cannot read.


def _description(loaded: dict[Split, Samples], files: list[Path]) -> dict[str, Any]:
    fields: dict[str, Any] = {"samples": {split: len(each) for split, each in loaded.items()}}
    if notes := next(iter(loaded.values())).notes:
        fields["notes"] = asdict(notes)
    if "test" in loaded:
        # A comparison tells by them whether two runs had the same test data.
        fields["file_sha256"] = [content_digest(file) for file in files if file.exists()]
        # The targets alone, so that runs with other features of the same rows stay comparable.
        arrays = loaded["test"].arrays
        targets = [arrays[name] for name in TARGET_NAMES if name in arrays]
        fields["test_fingerprint"] = fingerprint(targets or arrays)
    return fields
