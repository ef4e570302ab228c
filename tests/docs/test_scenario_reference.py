"""The published schemas, and the reference that is generated from them."""

import json
import re

import jsonschema_rs
import pytest

from benchmarks.harness.runs import ROOT, SCENARIOS
from nwdaf_testbed.config_file import parse_yaml, read_mapping
from nwdaf_testbed.scenario.loading import scenario_from
from nwdaf_testbed.scenario.reference import COMMAND, generated_files
from nwdaf_testbed.sweep.definition import load_sweep
from nwdaf_testbed.sweep.grid import settings_of

DOCS = ROOT / "docs"


def faults(content, kind="scenario"):
    schema = json.loads((DOCS / f"{kind}.schema.json").read_text())
    validator = jsonschema_rs.Draft7Validator(
        schema, retriever=lambda uri: json.loads((DOCS / uri.rpartition("/")[2]).read_text())
    )
    return [error.message for error in validator.iter_errors(content)]


def examples(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return [parse_yaml(block, page) for block in blocks]


def test_the_generated_files_follow_the_code():
    stale = [path.name for path, text in generated_files(ROOT).items() if path.read_text() != text]
    assert not stale, f"run `{COMMAND}`"


def test_every_link_within_the_reference_has_its_heading():
    page = (DOCS / "scenario.md").read_text()
    headings = re.findall(r"^#+ (.*)", page, re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert len(set(anchors)) == len(anchors)
    assert {"server"} < set(re.findall(r"\]\(#(.*?)\)", page)) <= set(anchors)


def test_editors_accept_the_shipped_files_and_the_examples():
    for path in [*SCENARIOS.glob("*.yaml"), ROOT / "nwdaf_testbed" / "demo.yaml"]:
        assert not faults(read_mapping(path)), path
    for path in SCENARIOS.glob("sweeps/*.yaml"):
        assert not faults(read_mapping(path), "sweep"), path
    (scenario,), (sweep,) = examples("scenario.md"), examples("sweeps.md")
    assert not faults(scenario) + faults(sweep, "sweep")
    assert not faults(scenario_from(scenario, ROOT).model_dump(mode="json", by_alias=True))
    assert len(settings_of(*load_sweep(sweep, {}, {}, None, None))) == 4


@pytest.mark.parametrize(
    "keys",
    [
        {"server": {"max_round": 3}},
        {"server": {"compression": "zip"}},
        {"task": {"payload_bit": 60}},
        {"task": {"name": "tabular", "kind": "regression"}},
        {"events": [{"at_round": 1, "nf": "a", "action": "explode"}]},
    ],
)
def test_editors_mark_a_mistake(keys):
    assert faults({"clients": []} | keys)
    assert faults({"scenario": {"clients": []} | keys}, "sweep")
