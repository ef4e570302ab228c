"""Generates the reference pages and the JSON Schemas. Run it in the repository's root."""

import json
from pathlib import Path

from nwdaf_testbed.deployment.values_schema import values_schema
from nwdaf_testbed.scenario.reference_schema import scenario_schema, sweep_schema
from nwdaf_testbed.scenario.reference_tables import scenario_tables, settings_tables

COMMAND = "python -m nwdaf_testbed.scenario.reference"

_MARK = f"<!-- The rest is written by `{COMMAND}`. -->\n\n"


def generated_files(root: Path) -> dict[Path, str]:
    schema = scenario_schema()
    scenario_page, settings_page = root / "docs" / "scenario.md", root / "docs" / "settings.md"
    return {
        scenario_page: _introduction(scenario_page) + scenario_tables(schema),
        settings_page: _introduction(settings_page) + settings_tables(),
        root / "docs" / "scenario.schema.json": json.dumps(schema, indent=1) + "\n",
        root / "docs" / "sweep.schema.json": json.dumps(sweep_schema(), indent=1) + "\n",
        root / "deploy" / "chart" / "values.schema.json": values_schema(),
    }


def _introduction(page: Path) -> str:
    """The part of a page that is not generated, up to and including the mark."""
    return page.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK


if __name__ == "__main__":
    for path, content in generated_files(Path()).items():
        path.write_text(content, encoding="utf-8")
        print(path)
