"""`nwdaf-fl conform`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from nwdaf_testbed.conformance.config import Role


@click.command()
@click.argument("role", type=click.Choice(["nrf", "server", "client"]))
@click.argument("url")
@click.option(
    "--config",
    "config_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file with the Analytics ID, model, NRF, callback address and certificates.",
)
@click.option("--nrf", metavar="URL", help="The NRF of the server or client under test.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML here."
)
@click.option("--only", metavar="TEXT", default="", help="Run the checks whose name has this text.")
def conform(
    role: "Role", url: str, config_file: Path | None, nrf: str | None, junit: Path | None, only: str
) -> None:
    """Test anyone's NRF, FL server or FL client for conformance.

    URL is the NF's API root. The exit code is 1 if a check fails.
    """
    import asyncio

    from rich.console import Console

    from nwdaf_testbed.conformance.check import Outcome
    from nwdaf_testbed.conformance.checks import checks_for
    from nwdaf_testbed.conformance.config import read_config
    from nwdaf_testbed.conformance.report import TerminalReport, write_junit
    from nwdaf_testbed.conformance.runner import run_checks

    checks = [check for check in checks_for(role) if only in check.id]
    if not checks:
        raise click.BadParameter(f"no check has {only!r} in its name", param_hint="--only")
    config = read_config(config_file, nrf)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    screen = TerminalReport(Console(highlight=False))
    run, results = asyncio.run(run_checks(role, url, config, checks, screen.show))
    screen.show_summary(results, run.left_behind)
    if junit:
        write_junit(junit, role, results)
    if any(result.outcome == Outcome.FAILED for result in results):
        raise SystemExit(1)
