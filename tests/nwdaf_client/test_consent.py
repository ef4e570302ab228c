"""Which of a file's rows go when a user does not consent."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness.federation import write_csv
from benchmarks.harness.runs import run_scenario
from nwdaf_ml.data import DataRequest, Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec

SUPIS = [f"imsi-00101000000000{number}" for number in (1, 2, 3)]
REGRESSION = {"name": "tabular", "kind": "regression", "target": "y"}
FORECAST = REGRESSION | {"kind": "forecasting", "window": 2, "horizon": 1}


def rows_of(users, column="SUPI"):
    """40 rows a user, whose target is that user's place."""
    places = np.repeat(np.arange(len(users)), 40)
    return {column: [users[at] for at in places], "x": np.arange(len(places)) % 7, "y": places}


@pytest.mark.parametrize(
    ("task", "column", "keys", "form"),
    [
        (REGRESSION, "SUPI", {}, str),
        (REGRESSION, "imsi", {}, lambda supi: int(supi[5:])),
        (REGRESSION, "who", {"user": "Who"}, str.upper),
        (FORECAST, "SUPI", {"series": "supi"}, str),
    ],
)
async def test_only_the_rows_of_consenting_users_are_used(
    fl_core, tmp_path, task, column, keys, form
):
    """The second user has withdrawn, and the fourth is not among the client's `supis`."""
    users = [form(supi) for supi in (*SUPIS, "imsi-001010000000009")]
    data = write_csv(tmp_path / "a.csv", rows_of(users, column)) | keys
    await fl_core.start("udm", consent={SUPIS[0]: True, SUPIS[1]: False, SUPIS[2]: True})
    client = await fl_core.start("client", task=task, data=data, supis=SUPIS[::-1])
    task = TaskSpec(**task).build()
    samples = task.load(task.data_type(**data), DataRequest(1, "client", "train"))
    targets = samples.arrays["target"].ravel()
    usable = (await client.consent.usable(samples)).arrays["target"].ravel()
    assert usable.tolist() == [target for target in targets if target in (0, 2)]
    assert fl_core.events("users_unlisted", split="train")[0]["dropped"] > 30


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (rows_of(SUPIS, "comment"), "the file names none"),
        (rows_of(["1.01E+12"]), "none of its users is among"),
    ],
)
def test_a_file_whose_users_are_unknown_ends_the_run(tmp_path, columns, message):
    data = {"file": str(write_csv(tmp_path / "a.csv", columns)["file"])}
    scenario = {
        "task": REGRESSION,
        "clients": [{"name": "a", "users": 3, "data": data}],
        "processes": 1,
    }
    scenario["consumer"] = {"max_rounds": 1}
    assert message in run_scenario(scenario, tmp_path, status=1).stderr


async def test_numbered_users_of_a_file_must_all_have_a_supi(fl_core):
    consent = (await fl_core.start("client", supis=SUPIS)).consent
    samples = Samples({"x": np.zeros(3)}, users=np.array([0, 1, 2]))
    consent.check_file(Path("a.npz"), "train", samples)
    with pytest.raises(InputError, match="there is no user 3"):
        consent.check_file(Path("a.npz"), "train", replace(samples, users=samples.users + 1))


def test_a_scenarios_listed_users_consent_until_they_withdraw(tmp_path):
    supis = [f"imsi-00101000000700{number}" for number in range(3)]
    data = {"file": str(write_csv(tmp_path / "a.csv", rows_of(supis))["file"])}
    scenario = {
        "task": REGRESSION,
        "clients": [{"name": "a", "supis": supis, "data": data}],
        "consumer": {"max_rounds": 2},
        "events": [{"at_round": 2, "nf": "a", "action": "withdraw_consent", "users": 1}],
        "processes": 1,
    }
    output = run_scenario(scenario, tmp_path).stdout
    assert "3 of 3 users consent" in output
    assert "2 of 3 users consent" in output
