import numpy as np
import yaml

from benchmarks.harness.runs import SCENARIOS, run_scenario
from csi_feedback.studies.training import federate
from nwdaf_ml.model import decode_model
from nwdaf_testbed.scenario.loading import load_scenario


def test_the_temporal_scenario_delivers_a_model_that_beats_the_codebook(walking, tmp_path):
    """On files of sequences, which spares each process the import of Sionna."""
    load_scenario(SCENARIOS / "csi-temporal.yaml")
    scenario = yaml.safe_load((SCENARIOS / "csi-temporal.yaml").read_text())
    scenario["task"]["local_steps"], scenario["consumer"]["max_rounds"] = 1, 2
    parts = np.split(walking.arrays["sequences"][:30, :, 0], 3)
    for number, owner in enumerate([*scenario["clients"], scenario["consumer"]]):
        np.save(tmp_path / f"{number}.npy", parts[number])
        owner["data"] = {"file": f"{number}.npy"}
    run = run_scenario(scenario, tmp_path)
    assert [len(clients) for clients in run.clients_by_round] == [2, 2]
    assert run.summary["test"] > run.summary["baseline"]
    assert decode_model((run.folder / "model.safetensors").read_bytes()).task == "csi-temporal"


def test_the_prediction_scenarios_task_beats_holding_when_federated(driving):
    task = load_scenario(SCENARIOS / "csi-prediction.yaml").task.build()
    *clients, test = (driving.select(slice(at, None, 3)) for at in range(3))
    model = federate(task, clients, steps=80, seed=1)
    assert (
        task.metrics(task.evaluate(model, test))["sgcs"] > task.baseline(model, test).value + 0.02
    )
