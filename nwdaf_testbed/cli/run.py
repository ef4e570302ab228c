"""`nwdaf-fl demo`, `run` and `up`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

_INTERRUPTED = 130

_scenario = click.argument("scenario", type=click.Path(path_type=Path))
_out = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The run folder [runs/<time>]."
)
_set = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key of the scenario, such as consumer.max_rounds=5.",
)


@click.command()
@_out
@_set
def demo(out: Path | None, overrides: Sequence[str]) -> None:
    """Federate a CSI autoencoder, and compare it with the Rel-16 codebook."""
    _launch(Path(__file__).parent.with_name("demo.yaml"), out, overrides, base=Path())


@click.command()
@_scenario
@_out
@_set
def run(scenario: Path, out: Path | None, overrides: Sequence[str]) -> None:
    """Start a scenario's NFs, train, write the run folder and stop."""
    _launch(scenario, out, overrides)


@click.command()
@_scenario
@_out
@_set
def up(scenario: Path, out: Path | None, overrides: Sequence[str]) -> None:
    """Start a scenario's NFs without its consumer, and stay up for your own."""
    _launch(scenario, out, overrides, with_consumers=False)


def _launch(
    path: Path,
    out: Path | None,
    overrides: Sequence[str],
    *,
    base: Path | None = None,
    with_consumers: bool = True,
) -> None:
    import asyncio
    import signal
    from typing import Any

    from nwdaf_ml.errors import InputError
    from nwdaf_testbed.launcher.run import Run, new_run_folder
    from nwdaf_testbed.scenario.loading import load_scenario
    from nwdaf_testbed.terminal import Terminal

    scenario = load_scenario(path, overrides, base)
    folder, terminal = new_run_folder(out), Terminal(list_urls=not with_consumers)
    launched = Run(scenario, folder, with_consumers=with_consumers)
    launched.feed.listeners.append(terminal.show)

    async def execute() -> dict[str, Any]:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, launched.interrupt)
        return await launched.execute()

    summary = asyncio.run(execute())
    results = [summary, *summary.get("other_consumers", {}).values()]
    failure = next((each["reason"] for each in results if each["outcome"] == "failed"), None)
    if summary["rounds"] or not failure:
        terminal.conclude(summary, folder)
    if failure:
        raise InputError(failure)
    if with_consumers and (launched.interrupted or not summary["model_sha256"]):
        sys.exit(_INTERRUPTED if launched.interrupted else 1)
