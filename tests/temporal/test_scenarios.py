import numpy as np
import pytest
import yaml

from nwdaf_ml.model import decode_model
from nwdaf_testbed.scenario.loading import load_scenario
from tests.support.runs import SCENARIOS, run_scenario


@pytest.mark.parametrize(("name", "motion"), [("temporal", "walking"), ("prediction", "driving")])
def test_the_scenario_delivers_a_model_that_beats_its_baseline(name, motion, request, tmp_path):
    """On files of sequences, which spares each process the import of Sionna."""
    path = SCENARIOS / f"csi-{name}.yaml"
    load_scenario(path)
    scenario = yaml.safe_load(path.read_text())
    scenario["task"] |= {"local_steps": 1 if name == "temporal" else 10}
    scenario["consumer"]["max_rounds"] = 2
    sequences = request.getfixturevalue(motion).arrays["sequences"][:30, :, 0]
    owners = [*scenario["clients"], scenario["consumer"]]
    for number, (owner, part) in enumerate(zip(owners, np.split(sequences, 3), strict=True)):
        np.save(tmp_path / f"{number}.npy", part)
        owner["data"] = {"file": f"{number}.npy"}
    run = run_scenario(scenario, tmp_path)
    assert [len(clients) for clients in run.clients_by_round] == [2, 2]
    assert run.summary["test"] > run.summary["baseline"]
    assert decode_model((run.folder / "model.safetensors").read_bytes()).task == f"csi-{name}"
