"""No NF scores on samples that were trained on."""

import shutil

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks.harness.federation import write_csv
from benchmarks.harness.runs import LINE_TASK
from csi_feedback.data.data_file import write_data_file
from nwdaf_ml.data import DataRequest, Samples
from nwdaf_ml.data.overlap import is_extract, share_more_than_by_chance
from nwdaf_ml.errors import InputError
from nwdaf_testbed.scenario.loading import scenario_from

TABULAR = {"name": "tabular", "kind": "regression", "target": "y"}
FROM_ARCHIVE = f"""
from pathlib import Path
import numpy as np
from nwdaf_ml.data import Samples
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task import DataSettings

class ArchiveData(DataSettings):
    file: Path
    key: str = "north"

class FromArchive(TaskSpec(**{LINE_TASK}).task_type()):
    data_type = ArchiveData

    def load(self, data, request):
        return request.take(Samples(dict(x=np.load(data.file)[data.key])))
"""


@pytest.fixture
def check(tmp_path):
    for seed, name in enumerate(("all", "other")):
        x, y = np.random.default_rng(seed).normal(size=(2, 100))
        write_csv(tmp_path / f"{name}.csv", {"x": x, "y": y})
    header, *rows = (tmp_path / "all.csv").read_text().splitlines()
    shutil.copy(tmp_path / "all.csv", tmp_path / "copy.csv")
    (tmp_path / "saved-again.csv").write_text("\n".join(["\ufeff" + header, *sorted(rows)]))
    (tmp_path / "extract.csv").write_text("\n".join([header, *rows[10:30]]))

    def check(trained, tested, task=TABULAR, **more):
        client = {"name": "a", "data": trained or {}}
        keys = {"task": task, "clients": [client], "consumer": {"data": tested}}
        return scenario_from(keys | more, tmp_path)

    return check


def file(name, **keys):
    return {"file": name} | keys


@pytest.mark.parametrize("name", ["all.csv", "copy.csv", "saved-again.csv", "extract.csv"])
def test_a_consumer_may_not_test_on_a_clients_rows(check, name):
    message = r"consumer\.data would test on samples that clients\.0\.data trains on"
    for trained, tested in (("all.csv", name), (name, "all.csv")):
        with pytest.raises(InputError, match=message):
            check(file(trained), file(tested, missing="drop"))
    check(file("other.csv"), file(name))


@pytest.mark.parametrize("form", ["{y},{x}", "{x};{y}", "{x},{y},{site}", "{x},{y},{load}"])
def test_the_same_rows_in_another_form_are_found(check, tmp_path, form):
    rows = [line.split(",") for line in (tmp_path / "all.csv").read_text().splitlines()[1:]]
    lines = [form.format(x=x, y=y, site="north", load=at) for at, (x, y) in enumerate(rows)]
    header = form.replace("{", "").replace("}", "")
    (tmp_path / "test.csv").write_text("\n".join([header, *lines]))
    with pytest.raises(InputError, match="would test on samples"):
        check(file("all.csv"), file("test.csv"))


def test_a_few_rows_of_each_client_are_found_among_new_ones(check, tmp_path):
    """Each file numbers its classes in its own way."""
    x = np.random.default_rng(5).normal(size=(9, 40))
    clients = []
    for at, own in enumerate(x[1:]):
        write_csv(tmp_path / f"{at}.csv", {"x": own, "y": ["high", "low"] * 20})
        clients.append({"name": f"c{at}", "data": file(f"{at}.csv")})
    mixed = {"x": [*x[0], *x[1:, :6].ravel()], "y": ["broken"] * 40 + ["high", "low"] * 24}
    write_csv(tmp_path / "test.csv", mixed)
    with pytest.raises(InputError, match="would test on samples"):
        check(None, file("test.csv"), TABULAR | {"kind": "classification"}, clients=clients)


def test_the_same_csi_in_another_file_format_is_found(check, tmp_path):
    parts = np.random.default_rng(0).normal(size=(2, 2, 60, 13, 32))
    vectors = parts[0] + 1j * parts[1]
    first, second = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    np.save(tmp_path / "a.npy", first)
    savemat(tmp_path / "a.mat", {"v": first})
    savemat(tmp_path / "b.mat", {"v": second})
    task = {"name": "csi-feedback", "array": [8, 2]}
    check(file("a.npy"), file("b.mat"), task)
    with pytest.raises(InputError, match="would test on samples"):
        check(file("a.npy"), file("a.mat"), task)


def test_a_copy_is_found_even_if_every_row_is_common(check, tmp_path):
    for seed in (0, 1):
        x, y = np.random.default_rng(seed).integers(3, size=(2, 200))
        write_csv(tmp_path / f"{seed}.csv", {"x": x, "y": y})
    shutil.copy(tmp_path / "0.csv", tmp_path / "copy.csv")
    check(file("0.csv"), file("1.csv"))
    with pytest.raises(InputError, match="would test on samples"):
        check(file("0.csv"), file("copy.csv"))


def test_independent_samples_never_count_as_shared():
    random = np.random.default_rng(0)
    for sizes in (10 ** random.uniform(0, 3.7, size=(2000, 3))).astype(int):
        training, test = (random.integers(sizes[0], size=n, dtype=np.uint64) for n in sizes[1:])
        assert not share_more_than_by_chance(training, test), sizes
        assert not is_extract(training, test), sizes


def test_a_partition_a_server_and_a_drift_are_checked_too(check):
    shared, other = file("all.csv"), file("other.csv")
    check(None, None, partition={"data": shared})
    drift = {"after_model": 1, "nf": "a", "action": "drift", "data": shared}
    for trained, tested, more, trainer in (
        (None, shared, {"partition": {"data": shared}}, "partition"),
        (shared, None, {"partition": {"data": shared}}, "clients.0"),
        (other, shared, {"server": {"data": shared}}, "server"),
        (other, shared, {"events": [drift]}, "events.0"),
    ):
        with pytest.raises(InputError, match=f"that {trainer}.data trains on"):
            check(trained, tested, **more)


def test_any_task_may_test_on_another_part_of_the_file_only(check, tmp_path):
    north, south = np.random.default_rng(0).normal(size=(2, 50, 8))
    np.savez(tmp_path / "sites.npz", north=north, south=south)
    shutil.copy(tmp_path / "sites.npz", tmp_path / "copy.npz")
    (tmp_path / "task.py").write_text(FROM_ARCHIVE)
    check(file("sites.npz"), file("copy.npz", key="south"), file("task.py"))
    with pytest.raises(InputError, match="would test on samples"):
        check(file("sites.npz"), file("copy.npz"), file("task.py"))


def test_independent_files_with_few_possible_rows_are_accepted(check, tmp_path):
    for seed, rows in enumerate((3000, 200)):
        x, y = np.random.default_rng(seed).integers(30, size=(2, rows))
        write_csv(tmp_path / f"{seed}.csv", {"x": x, "y": y})
    assert check(file("0.csv"), file("1.csv")).consumer.data["file"].endswith("1.csv")


def test_clients_with_one_file_do_not_validate_on_each_others_training_rows():
    samples = Samples({"row": np.arange(100)})
    trained = DataRequest(1, "a", "train").take(samples).arrays["row"]
    validated = DataRequest(1, "b", "validation").take(samples).arrays["row"]
    assert sorted([*trained, *validated]) == list(range(100))


def test_identical_entries_are_refused_where_the_files_are_elsewhere(tmp_path):
    def check(tested):
        keys = {"task": TABULAR, "clients": [{"name": "a", "data": file("/data/a.csv")}]}
        scenario_from(keys | {"consumer": {"data": tested}}, tmp_path, data_is_here=False)

    check(file("/data/test.csv"))
    with pytest.raises(InputError, match=r"that clients\.0\.data trains on"):
        check(file("/data/a.csv"))


@pytest.mark.parametrize("count", [10, 14, 16, 20])
def test_a_few_rows_of_a_clients_file_are_refused(check, tmp_path, count):
    x, y = np.random.default_rng(7).normal(size=(2, 520))
    for name, rows in (("a", slice(500)), ("first", slice(count)), ("new", slice(-count, None))):
        write_csv(tmp_path / f"{name}.csv", {"x": x[rows], "y": y[rows]})
    check(file("a.csv"), file("new.csv"))
    with pytest.raises(InputError, match="would test on samples"):
        check(file("a.csv"), file("first.csv"))


def test_a_sparse_test_column_is_refused_if_the_model_needs_it(check, tmp_path):
    x, y, z = np.random.default_rng(7).normal(size=(3, 200))
    write_csv(tmp_path / "a.csv", {"x": x[:100], "y": y[:100], "z": z[:100]})
    write_csv(tmp_path / "test.csv", {"x": x[100:], "y": y[100:], "z": [*z[100:110], *[""] * 90]})
    with pytest.raises(InputError, match=r"consumer\.data: .* 'z', which the model needs"):
        check(file("a.csv"), file("test.csv"))
    check(file("a.csv"), file("test.csv", missing="drop"))
    # A column that not every client has stays out of the model.
    clients = [{"name": name, "data": file(f"{name}.csv")} for name in ("a", "other")]
    check(None, file("test.csv"), clients=clients)


def test_a_test_file_needs_no_column_that_only_divides_the_clients_file(check, tmp_path):
    x, y = np.random.default_rng(7).normal(size=(2, 100))
    write_csv(tmp_path / "sites.csv", {"x": x, "y": y, "site": [1, 2] * 50})
    partition = {"data": file("sites.csv"), "method": "column", "column": "site", "test_share": 0}
    check(None, file("other.csv"), partition=partition)


def test_a_test_file_of_another_panel_is_refused(check, tmp_path):
    panels = {"a": (8, 2), "same": (8, 2), "square": (4, 4)}
    for seed, (name, array) in enumerate(panels.items()):
        parts = np.random.default_rng(seed).normal(size=(2, 40, 1, 13, 32))
        vectors = parts[0] + 1j * parts[1]
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
        samples = Samples({"eigenvectors": vectors}, info={"array": array})
        write_data_file(tmp_path / f"{name}.npz", samples)
    check(file("a.npz"), file("same.npz"), {"name": "csi-feedback"})
    with pytest.raises(InputError, match=r"consumer\.data: .*4 x 4"):
        check(file("a.npz"), file("square.npz"), {"name": "csi-feedback"})
