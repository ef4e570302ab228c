"""A model that is too large is refused before it is built, and before its request is stored."""

from dataclasses import replace
from pathlib import Path

import pytest

from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task_catalog import TaskCatalog, TaskRules
from nwdaf_testbed.scenario.loading import scenario_from
from tests.support.offers import LOAD, offer

OWN_TASK = """
from torch import nn
from nwdaf_ml.task import Metric
from nwdaf_ml.torch_task import TorchSettings, TorchTask

class Settings(TorchSettings):
    negotiable = {"width": None}
    width: int = 4

class Wide(TorchTask):
    name, settings_type, metric = "wide", Settings, Metric("accuracy")
    load = loss = score = None

    def build_module(self, fixed, info):
        return nn.Linear(self.settings.width, self.settings.width)
"""
LARGE_CSI = {"backbone": "transformer", "width": 2048, "depth": 24}


@pytest.fixture(params=["tabular", "synthetic", "csi-feedback", "own"])
def task_and_size(request, tmp_path):
    (tmp_path / "wide.py").write_text(OWN_TASK)
    return {
        "tabular": (LOAD, {"hidden": [4096] * 12}),
        "synthetic": ({"name": "synthetic"}, {"parameters": 10**12}),
        "csi-feedback": ({"name": "csi-feedback"}, LARGE_CSI),
        "own": ({"file": str(tmp_path / "wide.py")}, {"width": 10**6}),
    }[request.param]


async def test_a_server_refuses_the_request_and_stores_nothing(fl_core, task_and_size):
    task, size = task_and_size
    server = await fl_core.start("server", task=task, max_weights=10**6, wait_for_clients_s=0)
    result = await fl_core.result(task=task | size)
    assert "`max_weights` of 1,000,000" in result.reason
    assert not len(server.processes.store.specs)


def test_a_scenario_is_refused_when_it_loads(task_and_size):
    task, size = task_and_size
    with pytest.raises(InputError, match="`max_weights` of 100,000,000"):
        scenario_from({"task": task | size, "clients": [{"name": "site"}]}, Path())


async def test_a_client_declines_and_does_not_start_with_such_a_task_of_its_own(fl_core):
    task, size = {"name": "synthetic"}, {"parameters": 10**12}
    client = await fl_core.start("client", task=task)
    reply = await offer(fl_core, client, "SYNTHETIC", taskSettings=size)
    assert reply.status_code == 403
    assert "`max_weights`" in reply.json()["detail"]
    for role in ("client", "server"):
        app = await fl_core.start(role, f"large-{role}", task=task | size, wait=False)
        assert "`max_weights`" in str(await app.nf.failure)


def test_the_header_of_a_model_file_cannot_enlarge_the_module():
    catalog = TaskCatalog([TaskSpec(**LOAD)], TaskRules(max_weights=10_000))
    schema = {"columns": ["users"], "categories": {"users": ["a"]}, "classes": []}
    fixed = {"mean": [], "scale": []}
    model = catalog.main.new_model(catalog.main.initial_weights(fixed, schema, 1), fixed, schema)
    catalog.main.module_of(model)
    inflated = schema | {"categories": {"users": list(map(str, range(1000)))}}
    with pytest.raises(InputError, match="`max_weights`"):
        catalog.main.module_of(replace(model, info=inflated))
