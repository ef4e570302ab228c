"""The table, figures and conclusions of the throughput study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.kpis import best_mix, mean_and_margin
from csi_feedback.studies.common.base import Findings, Row
from csi_feedback.studies.common.plots import dot_plot
from csi_feedback.studies.throughput.traffic import TrafficResult
from nwdaf_ml.errors import InputError
from nwdaf_ml.figures import Figure, Series
from nwdaf_ml.model import Model

IDEAL, CODEBOOK = "ideal", "eType II"

_FULL_BUFFER = "full buffer"
_MOST_CELLS = 57


@dataclass(frozen=True)
class DropResult:
    """One scheme in one drop."""

    bits: int | None
    sgcs: NDArray[Any]
    served: dict[float, TrafficResult]
    """By files per second and cell, with 0 for full buffer."""
    settings: dict[float, dict[str, float]]
    """The scheduler's, by the same loads."""


@dataclass(frozen=True)
class Result:
    """One scheme at one rank, over all drops."""

    scheme: str
    rank: int
    drops: list[DropResult]
    columns: Row

    @property
    def bits(self) -> int | None:
        return self.drops[0].bits

    @property
    def label(self) -> str:
        return f"{self.scheme}, {self.bits} bits" if self.bits else self.scheme

    def rates(self, load: float) -> NDArray[Any]:
        return np.concatenate([drop.served[load].rates for drop in self.drops]).astype(float)

    def cells(self, load: float) -> NDArray[Any]:
        """A number for each rate's cell and drop. Rates within one cell are not independent."""
        parts = [d.served[load].cells + _MOST_CELLS * n for n, d in enumerate(self.drops)]
        return np.concatenate(parts)


def findings(results: list[Result], models: dict[str, Model]) -> Findings:
    rows, figures = [], []
    for rank in dict.fromkeys(result.rank for result in results):
        same_rank = [result for result in results if result.rank == rank]
        codebooks = [result for result in same_rank if result.scheme == CODEBOOK]
        for load in results[0].drops[0].served:
            rows += [_row(result, load, codebooks) for result in same_rank]
        figures.append(_distribution(same_rank))
    compared = [row for row in rows if row["scheme"] not in (IDEAL, CODEBOOK)]
    schemes = dict.fromkeys(row["scheme"] for row in compared)
    gains = [_gains([row for row in compared if row["scheme"] == name]) for name in schemes]
    shown = ["rank", "traffic", "scheme", "bits", "sgcs", "busy_percent", "mean_mbps", "p5_mbps"]
    conclusions = [
        f"Rank {row['rank']}, {row['traffic']}, {row['scheme']} at {row['bits']} bits: mean "
        f"{row['mean_gain_percent']:+.1f} %, 5th percentile {_signed(row['p5_gain_percent'])} on "
        f"eType II at {row['etype2_bits']} bits."
        for row in compared
    ]
    return Findings(rows, [*gains, *figures], shown, conclusions, models)


def _row(result: Result, load: float, codebooks: list[Result]) -> Row:
    rates, cells = result.rates(load), result.cells(load)
    if len(rates) == 0:
        raise InputError(f"no file arrived at --load {load:g}: raise it, or --ftp-seconds")
    mean, margin = mean_and_margin(rates, cells)
    row = {
        "rank": result.rank,
        "traffic": f"FTP, {load:g} files/s" if load else _FULL_BUFFER,
        "scheme": result.scheme,
        "bits": result.bits,
        "sgcs": round(float(np.mean([drop.sgcs for drop in result.drops])), 4),
        "busy_percent": round(100 * np.mean([d.served[load].utilisation for d in result.drops])),
        "users_or_files": len(rates),
        "mean_mbps": round(mean, 2),
        "mean_mbps_ci95": margin and round(margin, 2),
        "p5_mbps": round(_fifth_percentile(rates), 2),
    }
    if result.bits and result.scheme != CODEBOOK:
        sizes = [codebook.bits or 0 for codebook in codebooks]
        means = [codebook.rates(load).mean() for codebook in codebooks]
        mix = best_mix(dict(enumerate(zip(sizes, means, strict=True))), result.bits)
        weights = np.array([mix.get(place, 0) for place in range(len(sizes))])
        reference = weights @ [codebook.rates(load) for codebook in codebooks]
        edge = weights @ [_fifth_percentile(codebook.rates(load)) for codebook in codebooks]
        gain = mean_and_margin(rates - reference, cells)
        row |= {
            "etype2_bits": round(float(weights @ sizes)),
            "mean_gain_percent": _percent(gain[0], reference.mean()),
            "mean_gain_percent_ci95": gain[1] and _percent(gain[1], reference.mean()),
            "p5_gain_percent": _percent(_fifth_percentile(rates) - edge, edge) if edge else None,
        }
    return row | result.drops[0].settings[load] | result.columns


def _fifth_percentile(rates: NDArray[Any]) -> float:
    return float(np.percentile(rates, 5))


def _percent(part: float, whole: float) -> float:
    return round(float(100 * part / whole), 1)


def _signed(percent: float | None) -> str:
    return "undefined" if percent is None else f"{percent:+.1f} %"


def _gains(rows: list[Row]) -> Figure:
    scheme = rows[0]["scheme"]
    return dot_plot(
        f"throughput-{scheme.replace(' ', '-')}",
        f"Gain in mean user rate: {scheme}",
        rows,
        labels=[f"rank {row['rank']}, {row['traffic']}" for row in rows],
        value="mean_gain_percent",
        x_label="Gain in mean user rate over eType II at the same bits (%)",
        colour_by="rank",
    )


def _distribution(results: list[Result]) -> Figure:
    shares = np.linspace(0, 1, 101).round(2)
    return Figure(
        name=f"throughput-rank-{results[0].rank}",
        title=f"User rates at full buffer, up to rank {results[0].rank}",
        x_label="Mbit/s",
        y_label="Share of users at or below",
        series=[
            Series(label=each.label, x=np.quantile(each.rates(0), shares).tolist(), y=list(shares))
            for each in results
        ],
    )
