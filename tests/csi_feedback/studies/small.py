"""Studies at a size that takes a moment: 16 ports, 4 subbands and a narrow model."""

import csv

from click.testing import CliRunner

from csi_feedback.data.generation import Deployment, generate_cached
from csi_feedback.geometry import Geometry
from csi_feedback.settings import CsiSettings
from nwdaf_testbed.cli import nwdaf_fl

SETTINGS = CsiSettings(width=24, batch_size=32)
FLAGS = ["--set", "width=24", "--set", "batch_size=32", "--jobs", "1"]


def channels(count=512, seed=1, channel="UMa"):
    return generate_cached(Deployment(channel, Geometry(4, 2), subbands=4, rank=2), count, seed)


def study(name, out, *flags):
    """Run the command, and return its table and what it printed."""
    arguments = ["csi", "study", name, "--out", out, *FLAGS, *flags]
    result = CliRunner().invoke(nwdaf_fl, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    with (out / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [{k: _number(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
    return rows, result.stdout


def _number(text):
    try:
        return float(text)
    except ValueError:
        return text
