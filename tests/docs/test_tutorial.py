"""Runs the tutorial's code blocks, as they stand, in an empty folder.

CI cannot afford the full demo, so that step runs shrunk: one client, a few channels, one round.
The other runs are cut to three rounds, and the sweep to one seed of the reader's own selection.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.harness.runs import COMMAND, ROOT

SHRUNK = """
nwdaf-fl() {
  case $1 in
    demo) set -- "$@" --set 'clients=[{name: cell, data: {samples: 32}}]' --set processes=1 \\
      --set consumer.data.samples=32 --set consumer.max_rounds=1 --set task.local_steps=1 ;;
    run) set -- "$@" --set consumer.max_rounds=3 --set processes=1 ;;
    sweep) set -- "$@" --set consumer.max_rounds=3 --seeds 1 --vary 'selection=in turn' ;;
  esac
  command nwdaf-fl "$@"
}
"""


def test_the_tutorial_works_as_written(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    script = "".join(
        {"sh": code, "python": f"python - <<'BLOCK'\n{code}BLOCK\n"}[language]
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    )
    (tmp_path / "scenarios").symlink_to(ROOT / "scenarios")
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", SHRUNK + script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    for named in re.findall(r"`(runs/[^`]*)`", page):
        assert (tmp_path / named).exists(), named
    for said in ("Live page: http://127.0.0.1", "eType II", "cell-8 joins", "Best client alone"):
        assert said in done.stdout
    sweep = tmp_path / "runs" / "sweep-turns"
    (run,) = sweep.glob("in-turn-*/seed-1")
    summary = json.loads((run / "summary.json").read_text())
    turns = [each["clients"] for each in summary["rounds"]]
    assert turns == [[f"cell-{n}", f"cell-{n + 1}"] for n in (1, 3, 5)]
    references = json.loads((run / "references.json").read_text())
    assert references["pooled"] > max(summary["test"], *references["alone"].values())
    assert b"Pooled data" in (run / "report.html").read_bytes()
    exported = {file.name for file in (sweep / "export").iterdir()}
    assert {f"accuracy-by-{x}.pdf" for x in ("rounds", "bytes", "time")} < exported
    assert {"final.pdf", "settings.csv", "rounds.csv"} < exported
    in_the_notebook = float(done.stdout.split()[-1])
    assert in_the_notebook == pytest.approx(summary["test"], abs=1e-5)
