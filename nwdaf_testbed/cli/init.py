"""`nwdaf-fl init`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from nwdaf_sbi.errors import SetupError
from nwdaf_testbed.lite import is_lite

_FOLDERS = ("scenarios", "examples", "deploy", "openapi")
_FOR_THE_IMAGE = (".dockerignore", "constraints.txt")
_FOR_EDITORS = ("docs/scenario.schema.json", "docs/sweep.schema.json")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Copy the scenarios, examples, Helm chart and OpenAPI documents into DIR.

    The commands in the manual then work in DIR as they do in a clone. A file that is already
    there is never overwritten.
    """
    source, written = _source(), 0
    for name in _files(source):
        target, content = folder / name, (source / name).read_bytes()
        if not (target.exists() or target.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            written += 1
        elif not target.is_file() or target.read_bytes() != content:
            click.echo(f"Kept {target}, which differs from this release's file.")
    done = f"Wrote {written} files to {folder}" if written else f"{folder} has every file already"
    click.echo(f"{done}. Try:")
    click.echo(f"  cd {shlex.quote(str(folder))}")
    click.echo("  nwdaf-fl " + ("serve nrf" if is_lite() else "run scenarios/join-and-leave.yaml"))


def _source() -> Path:
    """A wheel has the files in `starter/`. An editable install uses those of the clone."""
    package = Path(__file__).parents[1]
    for source in (package / "starter", package.parent):
        if all((source / name).is_dir() for name in _FOLDERS):
            return source
    raise SetupError("this install was built without the scenarios and examples")


def _files(source: Path) -> Iterator[Path]:
    yield from map(Path, _FOR_THE_IMAGE + _FOR_EDITORS)
    for folder in _FOLDERS:
        for path in sorted((source / folder).rglob("*")):
            # pip compiles the examples when it installs them.
            if path.is_file() and path.parent.name != "__pycache__":
                yield path.relative_to(source)
