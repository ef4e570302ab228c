"""`nwdaf-fl csi study`. A study's flags are made from its `Options` once it is named."""

import importlib
import os
import re
import time
from functools import partial
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import click

from csi_feedback.studies import STUDIES, module_of
from nwdaf_ml.errors import InputError

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from csi_feedback.studies.common.base import Findings, StudyOptions

# Each worker holds torch and a copy of the data.
_DEFAULT_JOBS = min(os.cpu_count() or 1, 4)


class _Studies(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(STUDIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Studies"):
            formatter.write_dl(list(STUDIES.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in STUDIES:
            raise click.UsageError(f"No such study {cmd_name!r}: choose {', '.join(STUDIES)}.", ctx)
        return _command(cmd_name)


@click.group(cls=_Studies, subcommand_metavar="NAME [ARGS]...")
def study() -> None:
    """Run a 3GPP evaluation study, and write its table and plots."""


def _command(name: str) -> click.Command:
    module = importlib.import_module(module_of(name))
    full_size = " ".join(f"{_flag(key)} {value}" for key, value in module.Options.full_size.items())
    params: list[click.Parameter] = [
        click.Option(
            ["--out"],
            type=click.Path(file_okay=False, path_type=Path),
            default=f"runs/study-{name}",
            help="The folder for the table, plots and models.",
        ),
        click.Option(["--full"], is_flag=True, help=f"The 3GPP study's size: {full_size}."),
        *(_option(key, f) for key, f in module.Options.model_fields.items() if not f.exclude),
        click.Option(
            ["--jobs"], type=click.IntRange(1, 256), default=_DEFAULT_JOBS, help="Processes."
        ),
    ]
    return click.Command(
        name,
        {"show_default": True},
        partial(_run, name, module),
        params,
        help=module.__doc__,
    )


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _option(key: str, field: "FieldInfo") -> click.Option:
    kind: Any = field.annotation
    if get_origin(kind) in (Union, UnionType):
        kind = next(choice for choice in get_args(kind) if choice is not NoneType)
    option = partial(click.Option, [_flag(key)], help=field.description)
    if get_origin(kind) is dict:
        return option(multiple=True, metavar="KEY=VALUE", callback=_assignments)
    if kind is bool:
        names = f"{_flag(key)}/{_flag('no_' + key)}"
        return click.Option([names], default=field.default, help=field.description)
    if repeats := get_origin(kind) is tuple:
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        kind = click.Choice(get_args(kind), case_sensitive=False)
    elif kind is Path:
        kind = click.Path(exists=True, dir_okay=False, path_type=Path)
    return option(type=kind, default=field.default, multiple=repeats)


def _assignments(ctx: click.Context, param: click.Parameter, texts: list[str]) -> dict[str, Any]:
    from nwdaf_testbed.config_file import apply_override

    values: dict[str, Any] = {}
    for text in texts:
        apply_override(values, text)
    return values


def _run(name: str, module: ModuleType, out: Path, full: bool, jobs: int, **flags: Any) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    from csi_feedback.studies.common.workers import Workers

    started = time.monotonic()
    options = _options(module.Options, flags, full)
    # Fail now rather than after the training.
    out.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:

        def show(stage: str, done: int, total: int) -> None:
            if done == 0:
                progress.add_task(stage, total=total)
                if progress.disable:
                    click.echo(f"{stage} ({total})", err=True)
            progress.update(progress.task_ids[-1], completed=done)

        with Workers(jobs, show) as workers:
            findings = module.run(options, workers)
    written = _write(name, options, findings, out)
    click.echo("\n".join([*_table(findings), "", *findings.conclusions]))
    names = ", ".join(path.name for path in written)
    click.echo(f"Wrote {names} to {out} in {time.monotonic() - started:.0f} s.")


def _options(kind: type["StudyOptions"], flags: dict[str, Any], full: bool) -> "StudyOptions":
    from pydantic import ValidationError

    source = click.get_current_context().get_parameter_source
    given = {k: v for k, v in flags.items() if source(k) != click.core.ParameterSource.DEFAULT}
    try:
        return kind.model_validate((kind.full_size if full else {}) | given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = f"{_flag(str(problem['loc'][0]))}: " if problem["loc"] else ""
        raise InputError(flag + problem["msg"].removeprefix("Value error, ")) from error


def _write(name: str, options: "StudyOptions", findings: "Findings", out: Path) -> list[Path]:
    from nwdaf_ml.model import encode_model
    from nwdaf_testbed.report.export import export
    from nwdaf_testbed.report.table import Table

    table = Table(name, STUDIES[name], findings.rows)
    written = export(findings.figures, [table], out, ("png", "pdf"))
    written.append(out / "options.json")
    written[-1].write_text(options.model_dump_json(indent=2) + "\n", encoding="utf-8")
    if findings.models:
        written.append(out / "models")
        written[-1].mkdir(exist_ok=True)
    for label, model in findings.models.items():
        stem = re.sub(r"\W+", "-", label)
        (out / "models" / f"{stem}.safetensors").write_bytes(encode_model(model))
    return written


def _table(findings: "Findings") -> list[str]:
    columns = [[name, *_cells([row.get(name) for row in findings.rows])] for name in findings.shown]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _cells(values: list[Any]) -> list[str]:
    """Numbers get the same decimals, and line up on the right."""
    values = ["yes" * value if isinstance(value, bool) else value for value in values]
    floats = [f"{value:.4f}" for value in values if isinstance(value, float)]
    decimals = max((len(text.rstrip("0").partition(".")[2]) for text in floats), default=0)
    numbers = {v: f"{v:,.{decimals}f}" for v in values if isinstance(v, int | float)}
    width = max(map(len, numbers.values()), default=0)
    return [numbers[v].rjust(width) if v in numbers else str(v or "") for v in values]
