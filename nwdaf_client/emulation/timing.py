"""Slows an exchange down to the time that a client's `link` and `compute` settings imply."""

import asyncio
import time
from math import inf
from random import Random

from pydantic import Field

from nwdaf_client.emulation.link import Link
from nwdaf_ml.training.trainer import LocalResult
from nwdaf_sbi.settings import Settings
from nwdaf_sbi.types.vendor import ImpliedSeconds

# A fixed size for JSON messages, whose real length varies with port numbers and timings.
_MESSAGE_BYTES = 1000


class Compute(Settings):
    seconds: float = Field(0, ge=0, description="A round of training takes at least this long.")
    samples_per_s: float | None = Field(
        None, gt=0, description="It takes its sample count divided by this, in addition."
    )
    slowdown: float = Field(1, ge=1, le=1e6, description="It takes this many times as long.")


class TooSlow(Exception):
    """The settings imply more time than the server allows."""


class EmulatedTiming:
    """One exchange. Each stage lasts as long as the settings imply, or as the real work does."""

    def __init__(self, link: Link, compute: Compute, seed: int, deadline_s: float | None) -> None:
        self._link = link
        self._compute = compute
        self._random = Random(seed)
        self._deadline_s = deadline_s or inf
        self._began = self._stage_began = time.monotonic()
        self.implied = ImpliedSeconds()
        self.downloaded_bytes = 0

    async def download(self, size: int) -> float:
        """The request, and the model if any bytes were fetched. Returns the time it took."""
        self.downloaded_bytes = size
        seconds = self._link.seconds("down", _MESSAGE_BYTES, self._random)
        if size:
            seconds += self._link.seconds("up", _MESSAGE_BYTES, self._random)
            seconds += self._link.seconds("down", size, self._random)
        self.implied.download = seconds
        return await self._stage(seconds)

    async def work(self, result: LocalResult, *, training: bool) -> float:
        compute = self._compute if training else Compute()
        seconds = result.implied_s + compute.seconds
        seconds += result.samples / (compute.samples_per_s or inf)
        self.implied.compute = compute.slowdown * seconds
        return await self._stage(max(self.implied.compute, compute.slowdown * result.busy_s))

    async def notify(self, size: int) -> float:
        """The notification. Returns how long the server's fetch of `size` bytes must take."""
        notice_s, upload_s = self._link.seconds("up", _MESSAGE_BYTES, self._random), 0.0
        if size:
            upload_s = self._link.seconds("down", _MESSAGE_BYTES, self._random)
            upload_s += self._link.seconds("up", size, self._random)
        self.implied.upload = notice_s + upload_s
        await self._stage(notice_s)
        return upload_s

    async def _stage(self, seconds: float) -> float:
        if self.implied.total > self._deadline_s:
            await _sleep_until(self._began + self._deadline_s)
            raise TooSlow
        began = self._stage_began
        await _sleep_until(began + seconds)
        self._stage_began = time.monotonic()
        return round(self._stage_began - began, 4)


async def _sleep_until(moment: float) -> None:
    if (left_s := moment - time.monotonic()) > 0:
        await asyncio.sleep(left_s)
