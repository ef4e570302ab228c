"""`nwdaf-fl openapi`."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="openapi",
    metavar="DIR",
    help="The folder to write to [openapi].",
)
def openapi(out: Path) -> None:
    """Write the OpenAPI document of each NF, and of the callbacks."""
    from nwdaf_testbed.api_documents import api_documents

    out.mkdir(parents=True, exist_ok=True)
    for name, text in api_documents().items():
        (out / name).write_text(text, encoding="utf-8", newline="\n")
        click.echo(f"Wrote {out / name}")
