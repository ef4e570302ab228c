"""`nwdaf-fl csi`."""

import click


@click.group()
def csi() -> None:
    """Generate channels, and evaluate or export CSI feedback models."""
