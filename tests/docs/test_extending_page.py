"""The scenarios of docs/extending.md, as they stand."""

import re

import numpy as np
import pytest
import yaml

from benchmarks.harness.federation import write_csv
from benchmarks.harness.runs import ROOT, SCENARIOS
from nwdaf_testbed.hosting.faults import Faults
from nwdaf_testbed.launcher.plan import role_settings
from nwdaf_testbed.scenario.loading import load_scenario, scenario_from

BLOCKS = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


async def result_of(core, scenario, faults=None):
    """The scenario's own NFs and settings, in the test's process."""
    for nf in role_settings(scenario):
        settings = {key: value for key, value in nf.settings.items() if key != "name"}
        if nf.role == "consumer":
            return await core.result(**settings)
        if nf.role != "nrf":
            hooks = [faults[nf.name].wrap] if nf.name in (faults or {}) else []
            await core.start(nf.role, nf.name, *hooks, **settings)
    raise AssertionError("the scenario has no consumer")


@pytest.mark.parametrize("block", BLOCKS, ids=["task", "strategy", "selection", "partition"])
async def test_a_scenario_of_the_page_learns(fl_core, tmp_path, block):
    points = np.random.default_rng(0).normal(size=(2, 1500))
    columns = {"a": points[0], "b": points[1], "label": np.digitize(points[0], [-0.7, 0, 0.7])}
    table = write_csv(tmp_path / "table.csv", columns)["file"]
    content = yaml.safe_load(block.replace("digits.csv", str(table)))
    content["consumer"] = content.get("consumer", {}) | {"max_rounds": 3}
    scenario = scenario_from(content, ROOT / "examples")
    result = await result_of(fl_core, scenario)
    assert result.outcome == "max_rounds"
    assert scenario.task.build().metric.reaches(result.test, result.baseline or 0.6)


@pytest.mark.parametrize(("strategy", "holds"), [("FedMedian", True), ("FedAvg", False)])
async def test_only_the_robust_strategy_holds_against_poison(fl_core, strategy, holds):
    scenario = load_scenario(SCENARIOS / "poisoning.yaml", [f"server.strategy.name={strategy}"])
    (event,), faults = scenario.events, Faults()
    faults.corrupt(event.how, event.rounds)
    result = await result_of(fl_core, scenario, {event.nf: faults})
    assert result.test > 0.9 if holds else result.test < result.baseline
