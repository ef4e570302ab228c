"""Messages among replicas, through one Redis channel. Redis stores nothing."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
import redis
import redis.asyncio

from nwdaf_sbi.errors import SetupError, Unavailable

_RECONNECT_S = 0.25


class Bus:
    """Publishes this replica's messages, and receives those of the others."""

    def __init__(self, url: str, channel: str, timeout_s: float) -> None:
        """The connection counts as broken when no message arrives for `timeout_s`."""
        self._channel = channel
        self._timeout_s = timeout_s
        self._sender = secrets.token_hex(8)
        timeouts: dict[str, Any] = dict.fromkeys(
            ("socket_timeout", "socket_connect_timeout"), timeout_s / 2
        )
        try:
            self._publisher = redis.Redis.from_url(url, **timeouts)
            self._subscriber = redis.asyncio.Redis.from_url(url, **timeouts)
        except ValueError as error:
            raise SetupError(f"redis_url: {error}") from error
        self.subscribed = False

    def publish(self, *message: Any) -> None:
        try:
            self._publisher.publish(self._channel, orjson.dumps([self._sender, *message]))
        except redis.RedisError as error:
            raise Unavailable("Redis is unavailable", str(error)) from error

    async def listen(self, on_message: Callable[..., None], on_change: Callable[[], None]) -> None:
        """Pass on the others' messages. None is lost for as long as `subscribed` stays true."""
        task = asyncio.current_task()
        assert task
        try:
            # An error in closing a broken connection can take the place of a cancellation.
            while not task.cancelling():
                with suppress(redis.RedisError, OSError):
                    await self._receive(on_message, on_change)
                self.subscribed = False
                on_change()
                await asyncio.sleep(_RECONNECT_S)
        finally:
            await self._subscriber.aclose()
            self._publisher.close()

    async def _receive(
        self, on_message: Callable[..., None], on_change: Callable[[], None]
    ) -> None:
        async with self._subscriber.pubsub() as subscription:
            await subscription.subscribe(self._channel)
            while received := await subscription.get_message(timeout=self._timeout_s):
                if received["type"] == "message":
                    sender, *message = orjson.loads(received["data"])
                    if sender != self._sender:
                        on_message(*message)
                elif self.subscribed:
                    return  # redis-py has reconnected by itself, so messages may have been lost.
                else:
                    self.subscribed = True
                    on_change()
