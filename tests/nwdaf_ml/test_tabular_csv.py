import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nwdaf_ml.data import DataRequest
from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.tabular.reading.cells import number_of
from nwdaf_ml.tabular.reading.csv_rows import BLOCK_ROWS

CLEAN = "load,users,state\n12.5,1200,low\n-3,900,high\n1015.25,12000,low\n7,5,high\n"
ROWS = [(-3, 900, "high"), (7, 5, "high"), (12.5, 1200, "low"), (1015.25, 12000, "low")]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    file = tmp_path_factory.mktemp("csv") / "data.csv"

    def load(text, task=None, **data):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        task = TaskSpec(name="tabular", **task or {"kind": "classification", "target": "State"})
        task = task.build()
        requests = (DataRequest(1, "nf", split) for split in ("train", "validation"))
        return [task.load(task.data_type(file=file, **data), request) for request in requests]

    return load


def rows_of(splits):
    return sorted(
        (*inputs, samples.info["classes"][target])
        for samples in splits
        for inputs, target in zip(*samples.arrays.values(), strict=True)
    )


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "excel": "\ufeffsep=;\r\n" + GERMAN.replace("\n", ";\r\n") + ";;;\r\n",
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaced": CLEAN.replace(",", " , ").replace("\n", "\n  \n").upper(),
    "titled": "State\nExported,2024-01-01\n\n" + CLEAN + "Total,14105,\n",
    "fenced": f"```csv\n{CLEAN}```\n",
    "units": CLEAN.replace("state\n", "state\n%,,\n"),
    "concatenated": CLEAN.replace("\n7,", "\nload,users,state\n7,"),
    "indexed": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.split())),
    "noted": "".join(f'{line},"a,\nnote"\n' for line in CLEAN.split()),
    "thousands points": GERMAN.replace("1200;", "1.200;").replace("1015", "1.015"),
    "thousands commas": CLEAN.replace("1200,", '"1,200",').replace("1015", "1\u202f015"),
    "signs": CLEAN.replace("-3", "(3)").replace("12.5", "12.5 %").replace("7,", "\uff17,"),
    "labels": CLEAN.replace("1200,low", "1200, Low."),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, form):
    assert rows_of(load(FORMS[form])) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("900", "#DIV/0!"), "row 3, column 'users': '#DIV/0!' is not a number"),
        (CLEAN.replace("12.5", "many"), "row 2, column 'load': 'many' is not a number"),
        (CLEAN.replace("900", "9_00"), "row 3, column 'users'"),
        (CLEAN.replace("900", "inf"), "row 3, column 'users'"),
        (CLEAN.replace("900", "1e40"), "row 3, column 'users': '1e40' is beyond"),
        ("title\n\n" + CLEAN.replace("900", "NaN"), "row 5, column 'users': the value is missing"),
        (CLEAN.replace("5,high", "5"), "row 5, column 'state': the value is missing"),
        (CLEAN.replace("-3", "3,5"), "row 3 has 4 values for 3 columns"),
        (CLEAN.replace("900,high", '900,"high'), "row 3 has a stray or unclosed quote"),
        (GERMAN.replace("-3", "3.5"), "row 3, column 'load': '3.5' is not a number with the"),
        ("a;state\n1.200;x\n3;y\n", "row 2, column 'a': '1.200' can be read in two ways"),
        ("a,state\n12ms,x\n13ms,y\n", "row 2, column 'a': '12ms' is not a number"),
        (CLEAN + "1031.75,14105,low\n" + "2063.5,28210,low\n" + "4127,56420,\n", "row 8"),
        ("a,state\n1,x\n2,y\n3,x\n4,y\n10,x\n", "row 6 holds the totals"),
        (CLEAN.replace("state", "states"), "no column 'State'; did you mean 'states'"),
        (CLEAN.replace("users", "Load"), "columns 1 and 2 are both called 'load'"),
        ("1,2,3\n4,5,6\n", "needs a row of column names"),
        ("load,state\n", "no rows below"),
        ("", "the file is empty"),
        ("x" * 2_000_000, "a line has 1,000,000 characters"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*`encoding`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_the_place_and_cause(load, text, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        load(text)


def test_options_settle_what_the_file_leaves_open(load):
    assert rows_of(load(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS
    assert rows_of(load(CLEAN + "n/a,1,low\n2,3,\n", missing="drop")) == ROWS
    assert rows_of(load("a;state\n1.200;x\n3;y\n", decimal=",")) == [(3, "y"), (1200, "x")]
    with pytest.raises(InputError, match="unknown encoding"):
        load(CLEAN, encoding="klingon")


def test_late_rows_are_read_with_the_same_care(load):
    count = 3 * BLOCK_ROWS
    whole = "a;state\n" + "".join(f"{at % 9};x\n" for at in range(count))
    assert rows_of(load(whole + "9,5;y\n"))[-1] == (9.5, "y")
    with pytest.raises(InputError, match=f"row {count + 2}, column 'a'"):
        load(whole + "oops;y\n")


@given(st.floats(-1e15, 1e15, allow_subnormal=False), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_numbers_read_back_in_every_locale(number, marks):
    text = f"{number:,.2f}".translate(str.maketrans(".,", marks))
    assert number_of(text, marks[0]) == float(f"{number:.2f}")


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.text('1.,;"-e x\n', max_size=4), max_size=3), max_size=5), st.booleans()
)
def test_any_rows_give_finite_samples_or_an_input_error(load, rows, quoted):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    body = text.getvalue() if quoted else "\n".join(map(",".join, rows))
    try:
        splits = load("a,state\n1,x\n2,y\n" + body)
    except InputError:
        return
    assert all(np.isfinite(samples.arrays["inputs"]).all() for samples in splits)


def series(load, header, rows, **data):
    """The load values in the order that the forecaster sees them."""
    task = {"kind": "forecasting", "target": "load", "window": 1, "horizon": 1}
    splits = load("\n".join([header, *rows]), task, **data)
    targets = np.concatenate([samples.arrays["target"] for samples in splits])
    return [splits[0].arrays["inputs"][0].item(), *targets.ravel()]


@pytest.mark.parametrize(
    "times",
    [
        ("2024-02-01T00:00Z", "2024-01-31 23:30+00:00", "2024-02-01T00:00+01:00"),
        ("01.02.2024 00:00", "31.01.2024 23:30", "13.01.2024 10:00"),
        ("2/1/2024 1:00 PM", "2/1/2024 11:00 AM", "1/31/2024 9:00 PM"),
        ("1 Feb 2024", "31 Jan 2024", "5 Dec 2023"),
        ("45323.5", "45323.25", "9999"),
    ],
)
def test_a_series_is_put_in_time_order(load, times):
    rows = [f"{time},{3 - at}" for at, time in enumerate(times)]
    assert series(load, "Time,load", rows) == [1, 2, 3]
    assert series(load, "Time,load", rows, time=False) == [3, 2, 1]


def test_date_and_time_may_be_two_columns(load):
    rows = ["2024-01-02,00:10,3", "2024-01-01,23:50,1", "2024-01-02,00:00,2"]
    assert series(load, "date,time,load", rows) == [1, 2, 3]


def test_times_that_leave_the_order_open_are_refused(load):
    rows = ["01/02/2024,1", "02/01/2024,2", "03/03/2024,3"]
    with pytest.raises(InputError, match=r"row 3, column 'date'.*day first or month first"):
        series(load, "date,load", rows)
    assert series(load, "date,load", rows, time_format="%d/%m/%Y") == [2, 1, 3]
    with pytest.raises(InputError, match=r"row 3, column 'time': '5' repeats row 2.*`series`"):
        series(load, "time,load", ["5,1", "5,2", "6,3"])
    with pytest.raises(InputError, match="row 3, column 'time': 'soon'"):
        series(load, "time,load", ["2024-01-01,1", "soon,2", "2024-01-03,3"])
