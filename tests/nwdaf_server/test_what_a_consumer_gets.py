"""A consumer learns nothing of a server's own data, and builds no model above its limit."""

from benchmarks.harness.federation import write_csv
from benchmarks.harness.runs import LINE_TASK

QUOTING_TASK = f"""
from nwdaf_ml.registry import TaskSpec

class Quoting(TaskSpec(**{LINE_TASK}).task_type()):
    def train(self, model, samples, job):
        raise ValueError("cannot use imsi-001010000000001")
"""


async def test_a_failure_on_the_servers_own_data_is_told_by_its_type_alone(fl_core, tmp_path):
    (tmp_path / "task.py").write_text(QUOTING_TASK)
    await fl_core.start("server", task={"file": tmp_path / "task.py"}, data={})
    result = await fl_core.result(max_rounds=1)
    assert result.outcome == "failed"
    assert "ValueError" in result.reason
    assert "imsi" not in result.reason


async def test_a_consumer_builds_no_model_above_its_max_weights(fl_core, tmp_path):
    task = {"name": "tabular", "kind": "regression", "target": "y"}
    data = write_csv(tmp_path / "data.csv", {"x": range(50), "y": range(50)})
    await fl_core.start("server", task=task | {"hidden": [500]}, data=data)
    result = await fl_core.result(task=task, data=data, max_rounds=1, max_weights=100)
    assert result.outcome == "failed"
    assert "above the `max_weights` of 100" in result.reason
