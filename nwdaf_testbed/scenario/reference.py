"""Generates the scenario reference and the JSON Schemas. Run it in the repository's root."""

import json
from pathlib import Path

from nwdaf_testbed.deployment.values_schema import values_schema
from nwdaf_testbed.scenario.reference_schema import scenario_schema, sweep_schema
from nwdaf_testbed.scenario.reference_tables import ReferenceTables

COMMAND = "python -m nwdaf_testbed.scenario.reference"

_MARK = f"<!-- The rest is written by `{COMMAND}`. -->\n\n"


def generated_files(root: Path) -> dict[Path, str]:
    page, schema = root / "docs" / "scenario.md", scenario_schema()
    introduction = page.read_text(encoding="utf-8").partition(_MARK)[0]
    return {
        page: introduction + _MARK + ReferenceTables(schema).markdown(),
        root / "docs" / "scenario.schema.json": json.dumps(schema, indent=1) + "\n",
        root / "docs" / "sweep.schema.json": json.dumps(sweep_schema(), indent=1) + "\n",
        root / "deploy" / "chart" / "values.schema.json": values_schema(),
    }


if __name__ == "__main__":
    for path, content in generated_files(Path()).items():
        path.write_text(content, encoding="utf-8")
        print(path)
