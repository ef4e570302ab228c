"""Which values of a task's settings a peer may choose."""

import pytest
import yaml

from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task_catalog import TaskCatalog, TaskRules
from nwdaf_testbed.deployment.member import member_of

TASK = {"name": "tabular", "kind": "regression", "target": "y"}
BEYOND_THE_RANGES = {"local_steps": 2000, "batch_size": 4}


def agreed(task, wanted, *, shared=False, **rules):
    catalog = TaskCatalog([TaskSpec(**task)], TaskRules(**rules), main_is_shared=shared)
    return catalog.agreed(catalog.main.analytics_id, wanted).settings


def test_an_owner_who_lists_a_key_lifts_its_range():
    with pytest.raises(InputError, match="a peer may choose from"):
        agreed(TASK, BEYOND_THE_RANGES)
    settings = agreed(TASK, BEYOND_THE_RANGES, open_task_settings=list(BEYOND_THE_RANGES))
    assert (settings.local_steps, settings.batch_size) == (2000, 4)


@pytest.mark.parametrize("role", ["server", "client"])
def test_no_range_applies_to_a_deployed_scenarios_own_task(tmp_path, role):
    scenario = {"task": TASK | BEYOND_THE_RANGES, "clients": [{"name": "a", "data": {"file": "a"}}]}
    path = tmp_path / "scenario.yaml"
    path.write_text(yaml.safe_dump(scenario))
    own = member_of(path, role, None, None).settings
    wanted = TaskSpec(**member_of(path, "consumer", None, None).settings["task"]).settings
    assert agreed(own["task"], wanted, shared=own["task_is_shared"]).local_steps == 2000
