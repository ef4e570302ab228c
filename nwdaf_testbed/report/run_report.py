"""`report.html` of one run."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.filesize import decimal

from nwdaf_testbed.launcher.summary import metric_label
from nwdaf_testbed.report.messages import packed_trace
from nwdaf_testbed.report.page import WEB, View, html_page
from nwdaf_testbed.report.record import RunRecord
from nwdaf_testbed.report.run_figures import run_figures
from nwdaf_testbed.report.run_tables import run_tables

REFERENCES_FILE = "references.json"
POOLED, ALONE = "Pooled data", "Each client alone"

_HEADLINES = {
    "target_reached": "The target was reached",
    "saturated": "The score stopped improving",
    "max_rounds": "Training ran to its round limit",
    "stopped": "The run was stopped",
    "failed": "The run failed",
}


def write_report(folder: Path, out: Path | None = None, record: RunRecord | None = None) -> Path:
    record = record or RunRecord.of(folder)
    index, blocks = packed_trace(folder, record)
    data = {"view": run_view(folder, record).as_json(), "messages": index, "blocks": blocks}
    out = out or folder / "report.html"
    out.write_bytes(html_page([WEB / "sequence.js", WEB / "report.js"], data))
    return out


def run_view(folder: Path, record: RunRecord) -> View:
    summary, references = record.summary(), reference_scores(folder)
    reason = summary["reason"] or ""
    facts = _scores(summary) + [(f"{value:.4f}", label) for label, value in references.items()]
    return View(
        name=folder.resolve().name,
        headline=_HEADLINES.get(summary["outcome"], "The run has ended"),
        remark=f"Reason: {reason.rstrip('.')}." if reason else "",
        failed=summary["outcome"] == "failed",
        facts=[
            *facts,
            (f"{len(summary['rounds']):,}", f"rounds in a run of {summary['seconds']:g} s"),
            traffic_fact(record),
        ],
        figures=run_figures(record, references),
        tables=run_tables(record),
    )


def traffic_fact(record: RunRecord) -> tuple[str, str]:
    total = sum(each.get("bytes_down", 0) + each.get("bytes_up", 0) for each in record.rounds)
    return decimal(total), "between server and clients"


def reference_scores(folder: Path) -> dict[str, float]:
    if not (folder / REFERENCES_FILE).is_file():
        return {}
    scores = json.loads((folder / REFERENCES_FILE).read_bytes())
    return {POOLED: scores["pooled"], ALONE: fmean(scores["alone"].values())}


def _scores(summary: dict[str, Any]) -> list[tuple[str, str]]:
    test, baseline, metric = summary["test"], summary["baseline"], metric_label(summary["metric"])
    if test is None:
        return []
    facts = [(f"{test:.4f}", f"{metric} on the consumer's test data")]
    if baseline is not None:
        share = f" ({(test - baseline) / baseline:+.1%})" if baseline > 0.01 else ""
        facts.append((f"{test - baseline:+.4f}", f"against the baseline{share}"))
        facts.append((f"{baseline:.4f}", f"Baseline: {summary['baseline_label']}"))
    return facts
