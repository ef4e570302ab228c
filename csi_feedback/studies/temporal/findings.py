"""The table, figures and conclusions of the study of temporal compression."""

from dataclasses import dataclass

import numpy as np

from csi_feedback.kpis import Scores
from csi_feedback.studies.common import template
from csi_feedback.studies.common.base import Findings, Row
from csi_feedback.studies.common.plots import dot_plot
from nwdaf_ml.data import Samples
from nwdaf_ml.figures import Figure, Series
from nwdaf_ml.model import Model

TEMPORAL, UNTRAINED, UNTOLD = "temporal", "temporal, untrained", "temporal, UE not told"
PER_SLOT, HELD, CODEBOOK = "per slot", ", held", "eType II"


@dataclass(frozen=True)
class Outcome:
    """The scores of one scheme, at one reporting period and one share of lost reports."""

    scheme: str
    scores: Scores
    """Its bits are the mean per slot."""
    columns: Row
    period: int = 1
    lost: float = 0
    model: Model | None = None

    @property
    def sgcs(self) -> float:
        return float(self.scores.sgcs.mean())

    @property
    def label(self) -> str:
        held = f" for {self.period} slots" if self.period > 1 else ""
        return f"{self.scheme}{held}"


def findings(outcomes: list[Outcome], test: Samples) -> Findings:
    outcomes = sorted(outcomes, key=lambda each: (each.lost, each.scores.bits, each.period))
    users = np.repeat(np.asarray(test.users), test.arrays["sequences"].shape[1])
    rows, conclusions = [], []
    for outcome in outcomes:
        row = {"scheme": outcome.scheme, "report_every": outcome.period, "lost": outcome.lost}
        row |= template.kpi_columns(outcome.scores, users)
        baselines = _baselines(outcome, outcomes)
        for name, baseline in baselines.items():
            row |= template.gain_columns(name, outcome.scores, baseline.scores, users)
        rows.append(row | outcome.columns)
        if baselines and outcome.scheme != UNTRAINED:
            conclusions.append(_conclusion(outcome, baselines))
    lossless = [each for each in outcomes if not each.lost]
    figures = [_payloads(lossless), _sgcs_by_slot(lossless, len(test))]
    for share in sorted({each.lost for each in outcomes} - {0}):
        figures.append(_with_losses([row for row in rows if row["lost"] == share]))
    shown = ["lost", "bits", "scheme", "report_every", "sgcs", "sgcs_ci95"]
    models = {
        f"temporal-{e.model.settings['payload_bits']}-bits": e.model for e in outcomes if e.model
    }
    return Findings(
        rows, figures, [*shown, "over_same_bits", "over_twice_bits"], conclusions, models
    )


def _baselines(outcome: Outcome, outcomes: list[Outcome]) -> dict[str, Outcome]:
    """The best stateless scheme at the same bits, and the best that reports twice the bits."""
    if not outcome.scheme.startswith(TEMPORAL):
        return {}
    others = [e for e in outcomes if e.lost == outcome.lost and not e.scheme.startswith(TEMPORAL)]
    bits = outcome.scores.bits
    choices = {
        "over_same_bits": [each for each in others if each.scores.bits == bits],
        "over_twice_bits": [e for e in others if e.scores.bits == 2 * bits and e.period == 1],
    }
    return {name: max(some, key=lambda each: each.sgcs) for name, some in choices.items() if some}


def _conclusion(outcome: Outcome, baselines: dict[str, Outcome]) -> str:
    lost = f" and {100 * outcome.lost:g} % lost" if outcome.lost else ""
    others = " and ".join(
        f"{each.sgcs:.3f} ({each.label}, {each.scores.bits * each.period} bits)"
        for each in baselines.values()
    )
    return (
        f"{outcome.scores.bits} bits{lost}, {outcome.scheme}: {outcome.sgcs:.3f} against {others}."
    )


def _payloads(outcomes: list[Outcome]) -> Figure:
    curves: dict[str, dict[int, float]] = {}
    for each in outcomes:
        curve = curves.setdefault(each.scheme, {})
        curve[each.scores.bits] = max(each.sgcs, curve.get(each.scores.bits, 0))
    return Figure(
        name="temporal",
        title="SGCS against mean payload",
        x_label="Bits per slot",
        y_label="SGCS",
        series=[Series(label=name, x=list(c), y=list(c.values())) for name, c in curves.items()],
    )


def _sgcs_by_slot(outcomes: list[Outcome], sequences: int) -> Figure:
    """SGCS by slot, for the largest temporal payload and its baselines."""
    temporal = [each for each in outcomes if each.scheme == TEMPORAL][-1]
    series = []
    for each in (temporal, *_baselines(temporal, outcomes).values()):
        by_slot = each.scores.sgcs.reshape(sequences, -1, each.scores.sgcs.shape[1]).mean((0, 2))
        label = f"{each.label}, {each.scores.bits * each.period} bits"
        series.append(Series(label=label, x=list(range(1, len(by_slot) + 1)), y=by_slot.tolist()))
    return Figure(
        name="temporal-slots",
        title="SGCS from a cold start",
        x_label="Slot",
        y_label="SGCS",
        series=series,
        whole_x=True,
    )


def _with_losses(rows: list[Row]) -> Figure:
    def label(row: Row) -> str:
        name = row["scheme"].removeprefix(f"{TEMPORAL}, ").removesuffix(HELD)
        every = f", 1 in {row['report_every']}" if row["report_every"] > 1 else ""
        return f"{row['bits']} bits: {name}{every}"

    percent = f"{100 * rows[0]['lost']:g}"
    return dot_plot(
        f"temporal-lost-{percent.replace('.', '-')}",
        f"With {percent} % of the reports lost",
        rows,
        labels=list(map(label, rows)),
        value="sgcs",
        x_label=f"SGCS with {percent} % of the reports lost",
        colour_by="scheme",
    )
