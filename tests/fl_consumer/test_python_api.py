"""What a newcomer to `fl_consumer` may try first."""

import asyncio

import pytest

import fl_consumer
from benchmarks.harness.runs import LINE_TASK
from nwdaf_sbi.nrf_client.registration import Registration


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


async def test_a_failed_background_task_is_logged_fails_the_probes_and_reaches_the_caller(
    fl_core, monkeypatch, caplog
):
    def broken_profile(_):
        raise RuntimeError("no profile")

    async def wait_for_ever():
        async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as anlf:
            monkeypatch.setattr(Registration, "profile", broken_profile)
            anlf.registration.set_load(1)
            await asyncio.Event().wait()

    with pytest.raises(fl_consumer.ProvisionError, match="no profile") as raised:
        await asyncio.wait_for(wait_for_ever(), 20)
    assert isinstance(raised.value.__cause__, RuntimeError)
    assert "no profile" in caplog.text

    # Before the registration too, where it must not pass for an NRF that does not answer.
    with pytest.raises(fl_consumer.ProvisionError, match="no profile"):
        await wait_for_ever()

    nf = (await fl_core.start("client", wait=False)).nf
    await nf.failure
    for probe in ("/healthz", "/readyz"):
        assert (await fl_core.api(nf.api_root).call("GET", probe)).status == 503
