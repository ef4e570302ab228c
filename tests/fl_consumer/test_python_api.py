"""What a newcomer to `fl_consumer` may try first."""

import pytest

import fl_consumer
from benchmarks.harness.runs import LINE_TASK


async def test_the_model_is_waited_for_and_is_the_last(fl_core):
    await fl_core.start("server", min_clients=1)
    await fl_core.start("client", data={})
    async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as anlf:
        subscription = await anlf.subscribe(max_rounds=2)
        first = await subscription.model()
        await subscription.change(max_rounds=4)
        second = await subscription.model()
        assert (first.progress.round, second.progress.round) == (2, 4)
        assert (await anlf.evaluate(second))["r2"] > (await anlf.evaluate(first))["r2"]
        assert (await anlf.evaluate(second, slope=-1))["r2"] < 0
        with pytest.raises(fl_consumer.ProvisionError, match="needs the metric 'r2'"):
            await anlf.report_accuracy(second, {"accuracy": 0.9}, inferences=1)
        await subscription.change(max_rounds=3)
        assert (await subscription.model()).content == second.content
        subscription.close()
        with pytest.raises(fl_consumer.ProvisionError, match="closed"):
            await subscription.change(max_rounds=5)


async def test_an_nrf_that_is_not_there_is_named(fl_core):
    nobody = f"http://127.0.0.1:{fl_core.free_port()}"
    with pytest.raises(fl_consumer.ProvisionError, match=nobody):
        async with fl_consumer.connect(nobody, task=LINE_TASK, timeout_s=0.05):
            pass


def test_every_public_name_is_there():
    assert [
        getattr(fl_consumer, name).__name__ for name in fl_consumer.__all__
    ] == fl_consumer.__all__
