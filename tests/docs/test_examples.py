from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner

from benchmarks.harness.federation import Federation, write_csv
from nwdaf_ml.model import encode_model
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.tabular.schema import model_inputs
from nwdaf_testbed.cli import nwdaf_fl

EXAMPLES = Path(__file__).parents[2] / "examples"


def export(folder, model, *options):
    (folder / "model").write_bytes(encode_model(model))
    arguments = ["export", folder / "model", "--out", folder / "model.onnx", *options]
    return CliRunner().invoke(nwdaf_fl, list(map(str, arguments)))


def run_exported(folder, model, inputs, *options):
    result = export(folder, model, *options)
    assert result.exit_code == 0, result.exception
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    (name,) = (each.name for each in session.get_inputs())
    assert len(session.run(None, {name: inputs[:1]})[0]) == 1
    return session.run(None, {name: inputs})[0]


@pytest.fixture(scope="module")
def jamming():
    return Federation(TaskSpec(file=EXAMPLES / "my_task.py").build(), [{}] * 3)


@pytest.mark.parametrize("strategy", [{}, {"name": "FedAdam", "eta": 0.03}])
def test_a_task_with_batch_norm_learns(jamming, strategy):
    model = jamming.train(8, **strategy)
    assert jamming.score(model)["accuracy"] > 0.85
    np.testing.assert_array_equal(
        model.weights["0.num_batches_tracked"], np.array(160), strict=True
    )


def test_a_users_task_exports(jamming, tmp_path):
    model, inputs = jamming.train(2), jamming.validation[0].arrays["power_dbm"]
    assert "--task-file" in str(export(tmp_path, model).exception)
    found = run_exported(tmp_path, model, inputs, "--task-file", EXAMPLES / "my_task.py")
    expected = jamming.task.module_of(model).cpu()(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "features"), [("regression", "at"), ("forecasting", "a")])
def test_a_tabular_model_exports_with_its_scaling(kind, features, tmp_path):
    random = np.random.default_rng(0)
    a, text = 1e9 + random.normal(size=300), random.choice(["x", "z"], 300)
    data = write_csv(tmp_path / "data.csv", {"a": a, "t": text, "y": a + (text == "x")})
    task = TaskSpec(name="tabular", kind=kind, target="y", features=list(features)).build()
    federation = Federation(task, [data])
    model = federation.train(2)
    inputs = model_inputs(model.info, federation.validation[0]).copy()
    found = run_exported(tmp_path, model, inputs)
    np.testing.assert_allclose(found, task.predict(model, inputs), rtol=0, atol=1e-4)


def test_scaffold_reaches_the_pooled_optimum_where_fedavg_drifts(tmp_path):
    random, files = np.random.default_rng(0), []
    for index, (spread, slope) in enumerate([(3, 1), (1, -2), (0.5, 4)]):
        a = random.normal(0, spread, 60)
        files.append(write_csv(tmp_path / f"{index}.csv", {"a": a, "y": slope * a}))
    settings = {"kind": "regression", "target": "y", "hidden": [], "learning_rate": 0.05}
    task = TaskSpec(file=EXAMPLES / "scaffold_task.py", local_steps=10, **settings).build()
    federation = Federation(task, files)
    inputs = np.concatenate([samples.arrays["inputs"] for samples in federation.training])
    target = np.concatenate([samples.arrays["target"] for samples in federation.training])
    optimum = np.polyfit(inputs[:, 0], target, 1)[0]

    def slope_error(model):
        return abs(np.diff(task.predict(model, np.array([[0.0], [1.0]]))).item() - optimum)

    strategy = {"file": EXAMPLES / "scaffold_strategy.py", "clients": 3}
    assert slope_error(federation.train(20, **strategy)) < 1e-3
    assert slope_error(federation.train(40, fraction_train=0.7, **strategy)) < 1e-2

    class Uncorrected(type(task)):
        def loss(self, module, batch):
            module.control.zero_()
            return super().loss(module, batch)

    assert slope_error(Federation(Uncorrected(task.settings), files).train(20)) > 0.05
