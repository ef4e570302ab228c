"""What a sweep decides before its first run."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.harness.runs import SCENARIOS
from nwdaf_ml.errors import InputError
from nwdaf_testbed.cli.sweep import sweep as command
from nwdaf_testbed.report.comparison.runs import ENDED_FILE
from nwdaf_testbed.sweep import sweep
from nwdaf_testbed.sweep.definition import load_sweep
from nwdaf_testbed.sweep.folder import SweepFolder
from nwdaf_testbed.sweep.grid import Fingerprints, settings_of

SCENARIO = "task: {file: task.py}\nclients: [{name: cell, count: 2}]\n"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SCENARIOS / "line_task.py", tmp_path / "task.py")
    (tmp_path / "line.yaml").write_text(SCENARIO)


@pytest.fixture
def plan(tmp_path):
    """The titles of the jobs that `--dry-run` lists."""

    def plan(keys, *options):
        (tmp_path / "sweep.yaml").write_text(f"scenario: line.yaml\n{keys}")
        arguments = ["sweep.yaml", "--dry-run", *options]
        done = CliRunner().invoke(command, arguments, catch_exceptions=False)
        return [line.strip() for line in done.output.splitlines()[1:]]

    return plan


def test_the_grid_is_every_combination_and_options_go_on_top(plan, tmp_path):
    keys = "grid: {task.features: [2, 4], size: {few: , many: {clients.cell.count: 3}}}\nseeds: 9"
    assert plan(keys, "--seeds", "7,9") == [
        f"features={features}, {size}, seed {seed}"
        for features in (2, 4)
        for size in ("few", "many")
        for seed in (7, 9)
    ]
    narrowed = ("--vary", "size=many", "--vary", "task.features=8", "--seeds", "1")
    assert plan(keys, *narrowed) == ["features=8, many, seed 1"]
    assert plan("", "--vary", "server.compression=none,{ratio: 13}") == [
        "none, seed 1",
        "{ratio: 13}, seed 1",
    ]
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [("3", [1, 2, 3]), ("4-6", [4, 5, 6]), ("[0, 5, 5]", [0, 5]), ("1, 8 - 9", [1, 8, 9])],
)
def test_seeds_are_a_count_a_range_or_a_list(plan, seeds, expected):
    titles = [f"Federated, seed {seed}" for seed in expected]
    assert plan(f"seeds: {seeds}") == plan("", "--seeds", seeds) == titles


def test_settings_with_the_same_data_share_their_references(plan):
    keys = "grid: {clients.cell.count: [2, 3], server.compression: [none, sparse]}\nseeds: 2"
    jobs = plan(keys, "--references")
    assert (len(jobs), sum(job.startswith("References") for job in jobs)) == (12, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("seed: 3", "unknown key seed; did you mean seeds?"),
        ("seeds: 0", "there must be 1 to 10000 seeds"),
        ("seeds: []", "there must be 1 to 10000 seeds"),
        ("seeds: 1-99999999999", "there must be 1 to 10000 seeds"),
        ("seeds: many", "write a count such as 5"),
        ("seeds: 6000\ngrid: {task.features: [1, 2]}", "12,000 runs, more than the limit"),
        ("grid: {seed: [1, 2]}", "give `seeds`"),
        ("grid: {task.features: 3}", "give a dotted key a list"),
        ("grid: {task: {features: [1, 2]}}", "give a dotted key a list"),
        ("grid: {task.features: [1, 1]}", "the same value twice"),
        ("grid: {task.features: [1]}\nset: {task.features: 2}", "both set and varied"),
        ("grid: {server.max_round: [1]}", "did you mean max_rounds?"),
        ("grid: {server.max_rounds: [1, 0]}", "with max_rounds=0: server.max_rounds: Input"),
        ("grid: {server.strategy.name: [FedAvg, FedAdm]}", "did you mean FedAdam?"),
        ("grid: {task: [{file: task.py}, {name: synthetic}]}", "measure different things"),
        ("set: {consumer.models: null}", "would never end"),
        ("clients: []", "the scenario's keys go under `scenario`"),
        ("references: true\nset: {task: {name: synthetic}}", "references need a score"),
        ("references: true\nset: {clients.cell.external: true}", "an external one keeps it"),
    ],
)
def test_a_fault_is_named_before_anything_runs(plan, keys, message):
    with pytest.raises(InputError) as raised:
        plan(keys)
    assert message in str(raised.value)


def test_python_takes_ranges_and_arrays():
    with pytest.raises(InputError, match=r"with features=1, max_rounds=0: server\.max_rounds"):
        grid = {"task.features": np.arange(1, 3), "server.max_rounds": range(2)}
        sweep("line.yaml", grid=grid, seeds=range(2))


def test_a_folder_with_other_things_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds something other than a sweep"):
        sweep("line.yaml", out=tmp_path)


def test_a_result_is_reused_until_something_that_went_into_it_changes(tmp_path):
    def open_jobs(project=tmp_path, **changes):
        (setting,) = settings_of(*load_sweep(project / "line.yaml", changes, {}, None, None))
        folder = SweepFolder(tmp_path / "out")
        folder.add(setting, [1], references=False)
        with folder.locked():
            return folder.open_jobs()

    def end(job, outcome):
        job.out.mkdir(parents=True, exist_ok=True)
        (job.out / "summary.json").write_text(json.dumps({"outcome": outcome}))
        (job.out / ENDED_FILE).touch()

    (job,) = open_jobs()
    end(job, "failed")
    assert open_jobs() == [job]
    end(job, "max_rounds")
    assert not open_jobs()
    assert not open_jobs(processes=3), "the packing changes no result"
    assert not open_jobs(shutil.copytree(tmp_path, tmp_path / "moved")), "nor does the place"
    assert open_jobs(**{"task.features": 3})
    with (tmp_path / "task.py").open("a") as task:
        task.write("# A new idea.\n")
    assert open_jobs()


@pytest.mark.parametrize("edited", ["shapes/__init__.py", "shapes/line.py", "slopes.txt", "set/a"])
def test_an_edit_to_a_file_that_the_code_uses_is_seen(tmp_path, edited):
    files = {
        "idea.py": "def build():\n    import shapes\n    return open('slopes.txt')\n",
        "shapes/__init__.py": "from .line import SLOPE\n",
        "shapes/line.py": "SLOPE = 1\n",
        "slopes.txt": "1\n",
        "set/a": "1\n",
        "unrelated.py": "",
    }

    def fingerprint(changes):
        for name, text in (files | changes).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        inputs = {"file": str(tmp_path / "idea.py"), "data": {"folder": str(tmp_path / "set")}}
        return Fingerprints()(inputs)

    before = fingerprint({})
    assert fingerprint({"unrelated.py": "# More.\n"}) == before
    assert fingerprint({edited: files[edited] + "# More.\n"}) != before


@pytest.mark.parametrize("name", ["churn", "compression", "strategies"])
def test_every_setting_of_a_shipped_sweep_is_a_scenario_of_its_own(name, tmp_path):
    definition, base = load_sweep(SCENARIOS / "sweeps" / f"{name}.yaml", {}, {}, None, None)
    settings, folder = settings_of(definition, base), SweepFolder(tmp_path / "out")
    for setting in settings:
        folder.add(setting, [1], definition.references)
    assert sum(job.kind == "run" for job in folder.jobs.values()) == len(settings) >= 4
