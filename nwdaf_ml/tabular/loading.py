"""One split of an NF's CSV file as samples.

`inputs` has a column for each of `info["columns"]`; in a time series, for each step of the
window. A text column holds places in `info["categories"]`, a class its place in `info["classes"]`.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nwdaf_ml.data import DataRequest, Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays
from nwdaf_ml.partition import Rows, groups_of
from nwdaf_ml.tabular.cells import canonical
from nwdaf_ml.tabular.csv_rows import CsvRows
from nwdaf_ml.tabular.settings import TabularData, TabularSettings
from nwdaf_ml.tabular.table import Table, TableReader, bad_value
from nwdaf_ml.tabular.times import read_times

MAX_LABELS = 1000

_TIME_NAMES = ("timestamp", "datetime", "time", "date")
_NOT_FEATURES = ("id", "index", "unnamed: 0", *_TIME_NAMES)
_ROW, _SERIES = "#row", "#series"

logger = logging.getLogger(__name__)


def load_samples(settings: TabularSettings, data: TabularData, request: DataRequest) -> Samples:
    with _opened(data, settings.target) as reader:
        load = _windows if settings.kind == "forecasting" else _rows
        return load(reader, settings, data, request)


def read_series(target: str, data: TabularData) -> dict[str, NDArray[np.float64]]:
    """All values of one column in time order, by the label of their `series`, or else by ""."""
    column, series = canonical(target), [canonical(data.series)] if data.series else []
    with _opened(data, target) as reader:
        clock = _time_columns(reader.names, data, [column])
        table = reader.read([column], series, clock)
        codes = table.labels[series[0]].codes if series else np.zeros(len(table.lines), np.intp)
        order = _time_order(table, clock, codes, data.time_format)
    names = table.labels[series[0]].values if series else [""]
    runs = (order[run] for run in groups_of(codes[order]))
    return {names[codes[rows[0]]]: table.numbers[column][rows] for rows in runs}


@contextmanager
def _opened(data: TabularData, target: str) -> Iterator[TableReader]:
    """Whatever goes wrong while it is read names the file."""
    try:
        if data.file.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip"):
            raise InputError("this is not a CSV file: save or unpack it as one")
        with data.file.open(encoding=data.encoding, newline="") as file:
            rows = CsvRows(file, target)
            yield TableReader(rows, data.decimal, drop_missing=data.missing == "drop")
    except InputError as error:
        raise InputError(f"{data.file}: {error}") from error
    except OSError as error:
        raise InputError(f"{data.file}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(
            f"{data.file}: this is not {data.encoding.removesuffix('-sig')} text: save it as "
            "CSV UTF-8, or set `encoding` in `data`, such as cp1252 or utf-16"
        ) from error
    except LookupError as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise InputError(f"{data.file}: {error}") from error


def _rows(
    reader: TableReader, settings: TabularSettings, data: TabularData, request: DataRequest
) -> Samples:
    target, key = canonical(settings.target), _partition_column(request)
    if settings.features is not None:
        features = sorted(set(map(canonical, settings.features)))
    else:
        others = set(reader.names) - {"", target, _partition_column(request, "column")}
        features = sorted(filter(reader.is_numeric, others.difference(_NOT_FEATURES)))
        if not features:
            raise InputError("no numeric column is left to predict from; name some in `features`")
        if (unused := sorted(others - set(features))) and request.split in ("train", "test"):
            logger.warning("%s: not using %s; see `features`", data.file, ", ".join(unused))
    columns = {target, *features, *filter(None, [key])}
    labels = {name for name in columns - {target} if not reader.is_numeric(name)}
    if settings.kind == "classification":
        labels.add(target)
    table = reader.read(sorted(columns - labels), sorted(labels), [])
    for name in sorted(labels & {target, *features}):
        if (count := len(table.labels[name].values)) > MAX_LABELS:
            raise InputError(f"column {name!r} has {count} different labels; {MAX_LABELS} at most")
    keys = {"target": _column(table, target)} | _partition_keys(table, request)
    rows = request.take(Samples(keys | {_ROW: np.arange(len(table.lines))})).arrays[_ROW]
    inputs = np.empty((len(rows), len(features)))
    for at, name in enumerate(features):
        inputs[:, at] = _column(table, name)[rows]
    info = {
        "columns": features,
        "categories": {name: table.labels[name].values for name in features if name in labels},
        "classes": table.labels[target].values if target in labels else [],
    }
    return Samples({"inputs": inputs, "target": _column(table, target)[rows]}, info=info)


def _windows(
    reader: TableReader, settings: TabularSettings, data: TabularData, request: DataRequest
) -> Samples:
    target, window, horizon = canonical(settings.target), settings.window, settings.horizon
    columns = [target, *sorted(set(map(canonical, settings.features or ())) - {target})]
    key = _partition_column(request, "column")
    series = canonical(data.series) if data.series else key
    clock = _time_columns(reader.names, data, columns)
    table = reader.read(columns, sorted(set(filter(None, [series, key]))), clock)
    series_of = table.labels[series].codes if series else np.zeros(len(table.lines), np.intp)
    order = _time_order(table, clock, series_of, data.time_format)
    keys = {_SERIES: series_of} | (_partition_keys(table, request) if key else {})
    ordered = Samples({name: values[order] for name, values in keys.items()} | {_ROW: order})
    # A window may look back into this NF's earlier split, but never at another NF's rows.
    owned = request.owned(ordered, in_time_order=True, series=_SERIES)
    places = Samples(owned.arrays | {"#place": np.arange(len(owned))})
    split = replace(request, share=None).take(places, in_time_order=True, series=_SERIES)
    in_split = np.zeros(len(owned), bool)
    in_split[split.arrays["#place"]] = True
    runs = []
    for run in groups_of(owned.arrays[_SERIES]):
        scored = run[in_split[run]]
        if len(scored) and (first := max(run[0], scored[0] - window)) <= (
            last := scored[-1] + 1 - window - horizon
        ):
            runs.append(np.arange(first, last + 1))
    if not runs:
        raise InputError(
            f"{len(owned)} rows leave no {request.split} window of {window} past and {horizon} "
            "future values: supply more rows, or lower `window` and `horizon`"
        )
    values = np.stack([table.numbers[name][owned.arrays[_ROW]] for name in columns], axis=1)
    spans = sliding_window_view(values, window + horizon, axis=0).transpose(0, 2, 1)
    # One series stays a view, so a long one takes no more memory than its rows.
    spans = spans[runs[0][0] : runs[0][-1] + 1] if len(runs) == 1 else spans[np.concatenate(runs)]
    arrays = {"inputs": spans[:, :window], "target": spans[:, window:, 0]}
    return Samples(arrays, info={"columns": columns, "categories": {}, "classes": []})


def _time_columns(names: list[str], data: TabularData, used: list[str]) -> list[str]:
    if data.time is not None:
        return [canonical(data.time)] if data.time else []
    found = [name for name in _TIME_NAMES if name in names and name not in used]
    return ["date", "time"] if found == ["time", "date"] else found[:1]


def _time_order(table: Table, clock: list[str], series: Rows, time_format: str | None) -> Rows:
    """The rows by series, and within each by time."""
    if not clock:
        return np.argsort(series, kind="stable")
    parts = zip(*(table.texts[name] for name in clock), strict=True)
    cells = [" ".join(map(str.strip, each)) for each in parts]
    times = read_times(clock[0], cells, table.lines, time_format)
    order = np.lexsort((times, series))
    repeats = (np.diff(times[order]) == 0) & (np.diff(series[order]) == 0)
    if repeats.any():
        earlier, row = order[repeats.argmax() :][:2]
        raise bad_value(
            table.lines[row],
            clock[0],
            cells[row],
            f"repeats row {table.lines[earlier]}; in `data`, name the column that tells the "
            "series apart as `series`, or keep the file's order with `time: false`",
        )
    return order


def _column(table: Table, name: str) -> NDArray[np.float64] | Rows:
    return table.numbers[name] if name in table.numbers else table.labels[name].codes


def _partition_column(request: DataRequest, method: str | None = None) -> str | None:
    partition = request.share and request.share.partition
    if not partition or partition.column is None or method not in (None, partition.method):
        return None
    return canonical(partition.column)


def _partition_keys(table: Table, request: DataRequest) -> Arrays:
    name = request.share and request.share.partition.column
    return {name: _column(table, canonical(name))} if name else {}
