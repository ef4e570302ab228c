"""Flower's blocking SecAgg+ workflow, driven from the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any, cast

# isort: split
from nwdaf_ml.flower import ready_flower

# isort: split
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common import FitIns, FitRes, Parameters, parameters_to_ndarrays
from flwr.server import LegacyContext
from flwr.server.strategy import Strategy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid

from nwdaf_ml.flower.masks import use_whole_seeds
from nwdaf_ml.training.update_vector import Vector

Ask = Callable[[list[Message]], Awaitable[list[Message]]]
"""Delivers one stage's messages. Returning no replies halts the workflow."""


async def secure_mean(clients: int, shares: int, threshold: int, ask: Ask) -> Vector | None:
    """The mean of the vectors of nodes 1 to `clients` that stayed, or None if too few did."""
    ready_flower()
    use_whole_seeds(SecAggPlusWorkflow)
    workflow = SecAggPlusWorkflow(
        shares if shares < clients else 1.0,
        threshold / shares,
        max_weight=1.0,
        clipping_range=1.0,
        # As fine as it can be, if the sum is to stay below the modulus of 2**32.
        quantization_range=1 << (32 - clients.bit_length()),
    )
    loop, host = asyncio.get_running_loop(), _Host(clients)
    state = RecordDict(
        {
            MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}),
            MAIN_PARAMS_RECORD: ArrayRecord(),
        }
    )
    context = LegacyContext(Context(1, 0, {}, state, {}), strategy=cast(Strategy, host))
    # Its own thread: it waits for exchanges, which need the shared ones.
    thread = ThreadPoolExecutor(1, "secagg")
    running = loop.run_in_executor(thread, workflow, cast(Grid, host), context)
    running.add_done_callback(lambda _: host.requests.put_nowait([]))
    try:
        while messages := await host.requests.get():
            host.replies.put(await ask(messages))
        await running
    finally:
        running.cancel()
        host.replies.put([])
        thread.shutdown(wait=False)
    return host.mean


class _Host:
    """All that the workflow needs of a Grid and of a strategy."""

    def __init__(self, clients: int) -> None:
        self._clients = clients
        self._loop = asyncio.get_running_loop()
        self.requests: asyncio.Queue[list[Message]] = asyncio.Queue()
        self.replies: SimpleQueue[list[Message]] = SimpleQueue()
        self.mean: Vector | None = None

    def send_and_receive(self, messages: Iterable[Message], **_: Any) -> list[Message]:
        self._loop.call_soon_threadsafe(self.requests.put_nowait, list(messages))
        return self.replies.get()

    def configure_fit(self, *_: Any) -> list[tuple[SimpleNamespace, FitIns]]:
        nothing = FitIns(Parameters([], ""), {})
        return [(SimpleNamespace(node_id=node + 1), nothing) for node in range(self._clients)]

    def aggregate_fit(
        self, _round: int, results: list[tuple[Any, FitRes]], _failures: Any
    ) -> tuple[None, dict[str, Any]]:
        (self.mean,) = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}
