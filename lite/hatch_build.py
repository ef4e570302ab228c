"""Takes the lite wheel's metadata and files from the project one folder up."""

import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


class LiteMetadata(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for key in ("description", "entry-points", "license", "requires-python", "scripts"):
            metadata[key] = project[key]
        left_out = {Requirement(line).name: line for line in project["dependencies"]}
        metadata["dependencies"] = [left_out.pop(name) for name in self.config["keep"]]
        metadata["optional-dependencies"] = {"full": list(left_out.values())}
        metadata["version"] = f"{project['version']}+lite"


class SameFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        for file in WheelBuilder(str(ROOT)).recurse_included_files():
            build_data["force_include"][file.path] = file.distribution_path
        build_data["extra_metadata"][str(ROOT / "LICENSE")] = "LICENSE"
