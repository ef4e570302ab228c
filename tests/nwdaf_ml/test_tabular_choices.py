"""The columns and rows that the tabular task chooses by itself, and what it says about them."""

import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from benchmarks.harness.federation import Federation, write_csv
from benchmarks.harness.runs import run_scenario
from nwdaf_ml.data import DataRequest, Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.tabular.reading.csv_rows import BLOCK_ROWS

ROWS = 200
FORECAST = {"kind": "forecasting", "window": 3, "horizon": 2}
# Windows on both sides of a gap must be copied.
TWO_RUNS = b"time,y\n" + b"".join(b"%d,1\n" % at for at in range(52_000) if at != 20_000)


def tabular(**settings):
    return TaskSpec(name="tabular", **{"kind": "regression", "target": "y"} | settings).build()


def table(rows=ROWS, seed=0):
    rsrp = np.random.default_rng(seed).normal(-90, 10, rows).round(2)
    return {"rsrp": rsrp, "y": (2 * rsrp).round(1)}


def every(step, rows=ROWS, start=0):
    """A column with a value in every `step`-th row only."""
    return [at % 7 if at % step == start else "-" for at in range(rows)]


def lacking(step, start):
    return ["" if at % step == start else at % 7 for at in range(ROWS)]


@pytest.fixture
def load(tmp_path):
    def load(columns, task=None, **data):
        task = tabular(**task or {})
        data = task.data_type(**write_csv(tmp_path / "data.csv", columns), **data)
        return [task.load(data, DataRequest(1, "nf", split)) for split in ("train", "validation")]

    return load


@pytest.mark.parametrize(
    "name",
    ["supi", "IMSI", "ue_imei", "CellID", "Cell ID", "user-id", "MSISDN", "subscriber", "PCI"],
)
def test_an_identifier_is_no_feature_unless_it_is_named(load, name):
    columns = table() | {name: np.arange(ROWS) % 36}
    train, _ = load(columns)
    assert train.info["columns"] == ["rsrp"]
    assert train.notes.unused == {name.lower(): "an identifier"}
    assert load(columns, {"features": [name]})[0].info["columns"] == [name.lower()]


@pytest.mark.parametrize("name", ["users", "subscriber_count", "imsi_attach_rate", "grid", "valid"])
def test_a_measurement_with_a_similar_name_is_a_feature(load, name):
    assert name in load(table() | {name: np.arange(ROWS) % 36})[0].info["columns"]


def test_imsis_under_any_name_are_no_feature(load):
    imsis = [f"00101{at % 36:010}" for at in range(ROWS)]
    assert load(table() | {"who": imsis})[0].info["columns"] == ["rsrp"]


@pytest.mark.parametrize("prefix", ["+49", "0171"])
def test_telephone_numbers_of_mixed_length_are_no_feature(load, prefix):
    numbers = [f"{prefix}{7 ** (7 + at % 4) + at}" for at in range(ROWS)]
    octets = [7 ** (at % 14) for at in range(ROWS)]
    offsets = [f"{at % 9 - 4:+03}" for at in range(ROWS)]
    train, _ = load(table() | {"a_number": numbers, "octets": octets, "offset": offsets})
    assert train.info["columns"] == ["octets", "offset", "rsrp"]


def test_the_user_column_is_no_feature(load):
    assert load(table() | {"who": np.arange(ROWS) % 36}, user="Who")[0].info["columns"] == ["rsrp"]


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_a_sparse_column_is_left_out_and_costs_no_row(load, missing):
    train, validation = load(table() | {"ping": every(10)}, missing=missing)
    assert (train.info["columns"], len(train) + len(validation)) == (["rsrp"], ROWS)
    assert train.notes.unused == {"ping": "missing in 180 of 200 rows"}


def test_many_columns_with_a_few_gaps_each_cost_a_tenth_of_the_rows_at_most(load):
    gappy = {f"kpi{at}": lacking(20, at) for at in range(9)}
    train, validation = load(table() | gappy, missing="drop")
    assert len(train) + len(validation) == 180
    assert train.notes.dropped == {"no value of kpi0": 10, "no value of kpi1": 10}


def test_rows_that_a_named_feature_costs_are_counted(load):
    columns, task = table() | {"ping": every(10)}, {"features": ["rsrp", "ping"]}
    with pytest.raises(InputError, match="to lose 180 of 200 rows"):
        load(columns, task)
    notes = load(columns, task, missing="drop")[0].notes
    assert notes.row_lines() == ["drops 180 of 200 rows: no value of ping"]


@pytest.mark.parametrize("rows", [ROWS, 3 * BLOCK_ROWS])
def test_a_hexadecimal_column_of_mostly_digits_is_text(load, rows):
    cells = [str(at % 9) for at in range(rows - 3)] + ["1E2", "D", "0x1f"]
    train, _ = load(table(rows) | {"sector": cells})
    assert (train.info["columns"], train.notes.unused) == (["rsrp"], {"sector": "not numeric"})
    with pytest.raises(InputError, match="'7b' is not a number"):
        load(table(rows) | {"sector": [*cells[:-3], "1", "2", "7b"]})


def test_a_named_hexadecimal_column_is_a_category(load):
    train, _ = load(table() | {"sector": ["1", "2", "3", "D"] * 50}, {"features": ["sector"]})
    assert train.info["categories"] == {"sector": ["1", "2", "3", "d"]}


def dated(minutes, form="%Y-%m-%d %H:%M"):
    start = datetime(2024, 2, 1, tzinfo=UTC)
    times = [(start + timedelta(minutes=int(each))).strftime(form) for each in minutes]
    return {"time": times, "y": minutes}


def steps_within_windows(splits):
    spans = [np.hstack([s.arrays["inputs"][:, :, 0], s.arrays["target"]]) for s in splits]
    return set(np.diff(np.concatenate(spans)).ravel())


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"])
def test_no_window_spans_a_gap_in_time(load, form):
    splits = load(dated(np.delete(60 * np.arange(ROWS), range(50, 60)), form), FORECAST)
    assert steps_within_windows(splits) == {60}
    assert sum(map(len, splits)) == 190 - 4 - 4 - 1
    assert splits[0].notes.remarks == ["uses no window across its 1 gap(s) in time"]


def test_no_window_spans_a_dropped_row(load):
    values = ["n/a" if at == 50 else at // 2 for at in range(ROWS)]
    columns = {"nf": ["a", "b"] * 100, "y": values}
    assert steps_within_windows(load(columns, FORECAST, missing="drop", series="nf")) == {1}


def test_series_of_different_periods_are_not_mixed(tmp_path):
    def federation(*periods):
        files = [write_csv(tmp_path / f"{p}.csv", dated(p * np.arange(ROWS))) for p in periods]
        return Federation(tabular(**FORECAST), files)

    with pytest.raises(InputError, match="60 s apart, and those of others 900 s"):
        federation(1, 15).initial_model()
    model = federation(15, 15).initial_model()
    with pytest.raises(InputError, match="the data are 60 s apart, and those of the model 900 s"):
        federation(1).score(model)


def test_a_forecast_has_no_interval_that_assumes_independent_samples(tmp_path):
    federation = Federation(tabular(**FORECAST), [write_csv(tmp_path / "a.csv", table())])
    scores = federation.score(federation.initial_model())
    assert {"rmse", "interval_95"} <= scores.keys()
    assert not {"rmse_low", "rmse_high", "mae_low", "mae_high", "adjusted_r2"} & scores.keys()


@pytest.mark.parametrize(
    ("content", "size", "task", "message"),
    [
        (b"x,y\n1,2\n", 2**30 + 1, {}, "the limit is 1,073,741,824"),
        (b"x,y\n" + b"1,2\n" * 10_000_000, None, {}, "10,000,001 lines"),
        (TWO_RUNS, None, FORECAST | {"window": 10_000}, "lower `window`"),
    ],
    ids=["bytes", "lines", "windows"],
)
def test_an_oversized_file_is_refused_before_memory_is_taken(
    tmp_path, content, size, task, message
):
    with (tmp_path / "big.csv").open("wb") as file:
        file.write(content)
        file.truncate(size)
    task = tabular(**task)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            task.load(task.data_type(file=tmp_path / "big.csv"), DataRequest(1, "nf", "train"))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_run_tells_its_columns_and_dropped_rows(tmp_path):
    def data(seed):
        columns = table(seed=seed) | {"supi": range(ROWS), "cqi": lacking(50, 3), "ping": every(9)}
        return {
            "file": str(write_csv(tmp_path / f"{seed}.csv", columns)["file"]),
            "missing": "drop",
        }

    scenario = {
        "task": {"name": "tabular", "kind": "regression", "target": "y"},
        "clients": [{"name": "a", "data": data(1)}, {"name": "b", "data": data(2)}],
        "consumer": {"max_rounds": 1, "data": data(3)},
        "processes": 1,
    }
    run = run_scenario(scenario, tmp_path)
    for line in (
        "Each of a, b, consumer predicts y from cqi, rsrp",
        "Each of a, b, consumer does not use supi: an identifier",
        "Each of a, b does not use ping: missing in 177 of 200 rows",
        "Each of a, b drops 4 of 200 rows: no value of cqi",
        "consumer drops 4 of 200 rows if the model uses cqi: no value",
    ):
        assert f"{line}\n" in run.stdout
    assert "server builds a model that takes cqi, rsrp\n" in run.stdout
    (event,) = run.events("data_ready", nf="a")
    assert event["notes"]["dropped"] == {"no value of cqi": 4}
    assert "no value of cqi" in "".join(log.read_text() for log in run.folder.glob("logs/*"))


@pytest.mark.parametrize("split", ["test", "monitor"])
def test_test_data_loses_rows_by_the_models_columns_alone(load, tmp_path, split):
    task = tabular()
    train, _ = load(table() | {"sinr": lacking(40, 0), "cqi": every(5)}, missing="drop")
    model = task.initial_model(task.statistics(train), 0)
    assert model.info["columns"] == ["rsrp", "sinr"]

    columns = table() | {"sinr": lacking(8, 0), "cqi": lacking(20, 1)}
    data = task.data_type(**write_csv(tmp_path / "test.csv", columns), missing="drop")
    samples = task.load(data, DataRequest(1, "consumer", split))
    rows = DataRequest(1, "consumer", split).take(Samples({"row": np.arange(ROWS)})).arrays["row"]
    sums = task.evaluate(model, samples)
    assert sums["count"] == np.count_nonzero(rows % 8) < len(rows)
    assert np.isfinite(task.metrics(sums)["rmse"])
    errors = columns["y"][rows[rows % 8 > 0]] - model.fixed["target_mean"]
    assert task.baseline(model, samples).value == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "drops 25 of 200 rows if the model uses sinr: no value" in samples.notes.row_lines()


def test_long_windows_are_loaded_and_fingerprinted_without_a_copy(tmp_path):
    task = tabular(kind="forecasting", window=1440)
    data = task.data_type(**write_csv(tmp_path / "long.csv", {"y": np.arange(200_000) % 97}))
    samples = task.load(data, DataRequest(1, "nf", "train"))
    part = samples.select(slice(20_000))
    tracemalloc.start()
    digest = fingerprint(part)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < part.arrays["inputs"].nbytes / 10
    assert digest == fingerprint(part.select(np.arange(20_000)))
    assert digest != fingerprint(samples.select(np.r_[:19_999, 0]))
