"""`nwdaf-fl serve`."""

from pathlib import Path
from typing import Any

import click

from nwdaf_testbed.roles import ROLES, Role


@click.command()
@click.argument("role", type=click.Choice(list(ROLES)))
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="Settings in YAML.")
@click.option("--port", type=int, metavar="N", help="The port to listen on.")
@click.option("--nrf", metavar="URL", help="The NRF's API root.")
@click.option("--name", help="The NF's name.")
@click.option("--host", metavar="ADDRESS", help="The address to listen on [127.0.0.1].")
@click.option("--insecure", is_flag=True, default=None, help="Allow --host without security.")
@click.option("--strict", is_flag=True, default=None, help="Refuse every schema violation.")
@click.option("--spec-dir", metavar="DIR", help="With --strict: 3GPP's OpenAPI files.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Any other setting.")
def serve(role: Role, config: Path | None, overrides: tuple[str, ...], **options: Any) -> None:
    """Run one NF.

    Options win over NWDAF_FL_* variables, and those over the file.
    """
    from nwdaf_testbed.standalone import load_settings, serve_until_stopped

    given = {name: value for name, value in options.items() if value is not None}
    if "spec_dir" in given:
        given["spec_dir"] = Path(given["spec_dir"]).resolve()
    serve_until_stopped(role, load_settings(role, config, given, overrides))
