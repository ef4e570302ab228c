"""`nwdaf-fl report`."""

from pathlib import Path

import click

pcap_option = click.option(
    "--pcap", is_flag=True, help="Rebuild the messages between NFs as trace.pcapng, for Wireshark."
)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the files go [the run folder].",
)
@click.option(
    "--export",
    "formats",
    multiple=True,
    type=click.Choice(["svg", "pdf", "png", "csv"], case_sensitive=False),
    help="Also write each figure, or with csv each table, into export/. May be repeated.",
)
@pcap_option
def report(folder: Path, out: Path | None, formats: tuple[str, ...], pcap: bool) -> None:
    """Write a run folder's report.html again, and export its figures and tables."""
    for path in _report_one(folder, out or folder, formats, pcap):
        click.echo(path)


def _report_one(folder: Path, out: Path, formats: tuple[str, ...], pcap: bool) -> list[Path]:
    from nwdaf_testbed.report.record import RunRecord
    from nwdaf_testbed.report.run_report import run_view, write_report
    from nwdaf_testbed.report.run_tables import exchanges

    record = RunRecord.of(folder)
    out.mkdir(parents=True, exist_ok=True)
    written = [write_report(folder, out / "report.html", record)]
    if formats:
        from nwdaf_testbed.report.export import export

        view = run_view(folder, record)
        tables = [*view.tables, exchanges(record)] if "csv" in formats else []
        drawn = [each for each in dict.fromkeys(formats) if each != "csv"]
        written += export(view.figures if drawn else [], tables, out / "export", drawn)
    if pcap:
        from nwdaf_testbed.capture import write_capture

        written.append(write_capture(folder, out / "trace.pcapng"))
    return written
