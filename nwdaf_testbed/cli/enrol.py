"""`nwdaf-fl enrol`."""

from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(hidden=True)
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@click.option("--authority", type=_FOLDER, required=True, help="The chart's authority Secret.")
@click.option("--out", type=_FOLDER, required=True, help="Another folder, for the NF to read.")
@click.option("--type", "nf_type", default="NWDAF", help="The NF type to certify.")
def enrol(hosts: tuple[str, ...], authority: Path, out: Path, nf_type: str) -> None:
    """Make one pod's certificate. Its NF instance ID follows from the first HOST."""
    from nwdaf_testbed.deployment import enrolment

    if (out / "ca.key").exists() and (out / "ca.key").samefile(authority / "ca.key"):
        raise click.BadParameter("it must not be the authority's folder", param_hint="--out")
    click.echo(f"{hosts[0]} is NF {enrolment.enrol(authority, out, nf_type, hosts)}")
