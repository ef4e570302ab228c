"""A scenario over a grid of settings and seeds. From Python: `sweep` and `compare`."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from nwdaf_testbed.report.comparison.tables import Comparison, compare
from nwdaf_testbed.sweep.definition import load_sweep
from nwdaf_testbed.sweep.execution import Execution

__all__ = ["Comparison", "compare", "sweep"]


def sweep(
    source: str | PathLike[str] | Mapping[str, Any],
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: int | str | Iterable[int] | None = None,
    changes: Mapping[str, Any] | None = None,
    references: bool | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    progress: Callable[[str], object] = print,
) -> Comparison:
    """Do what `nwdaf-fl sweep` does, and return the tables.

    `source` is a sweep or a scenario: its file, its keys, or "demo". `grid`, `seeds`, `changes`
    and `references` go on top of it. A run that fails raises nothing: see `runs.failure`.
    """
    given = _plain(source) if isinstance(source, Mapping) else Path(source)
    additions = _plain(changes or {}), _plain(grid or {}), _plain(seeds)
    definition, base = load_sweep(given, *additions, references)
    folder = Path(out) if out else default_folder(given)
    return Execution(definition, base, folder, progress).execute(jobs)


def default_folder(source: object) -> Path:
    """The folder depends only on the source, so repeating a command resumes its sweep."""
    return Path("runs", f"sweep-{source.stem}" if isinstance(source, Path) else "sweep")


def _plain(value: Any) -> Any:
    """Convert ranges, paths and NumPy arrays to plain JSON values."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return to_jsonable_python(
        value, fallback=lambda other: other.tolist() if hasattr(other, "tolist") else list(other)
    )
