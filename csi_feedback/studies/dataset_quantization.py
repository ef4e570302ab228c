"""Train on compressed ground truth, and test on the true channel.

The training data is kept as float32, as a high-resolution eType II report, or as the standard's
report that restores it best.
"""

import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from csi_feedback.codebook import ETypeII, codebook_name
from csi_feedback.data.geometry_search import geometry_in
from csi_feedback.geometry import Geometry
from csi_feedback.kpis import best_codebooks
from csi_feedback.settings import CsiSettings
from csi_feedback.studies.common.base import Findings, ModelOptions, Row
from csi_feedback.studies.common.sources import Source, pregenerate
from csi_feedback.studies.common.trials import Trial, trained_on
from csi_feedback.studies.common.workers import Workers
from csi_feedback.studies.ground_truth import HighResolutionETypeII, compress, restore
from csi_feedback.studies.training import first_model
from csi_feedback.task import CsiFeedbackTask
from nwdaf_ml.data import Samples
from nwdaf_ml.figures import Figure, Series
from nwdaf_ml.model import Model

_EXACT, _HIGH = "float32", "high-resolution eType II"
_SAMPLES_TO_CHOOSE_ON = 2048


class Options(ModelOptions):
    steps: int = ModelOptions.flag("steps", 1000)
    bits: tuple[Annotated[int, Field(ge=40, le=320)], ...] = Field(
        (60, 120, 240), min_length=1, description="The model's payload. Repeat the flag."
    )
    beams: int = Field(10, ge=1, le=16, description="The ground truth's L.")
    delay_share: float = Field(0.9, gt=0, le=1, description="Its p.")
    coefficient_share: float = Field(0.31, gt=0, le=1, description="Its beta.")
    amplitude_bits: int = Field(4, ge=1, le=8, description="For each coefficient.")
    phase_bits: int = Field(6, ge=1, le=8, description="For each coefficient.")


@dataclass(frozen=True)
class _Reports:
    codebook: ETypeII
    content: NDArray[np.uint8]
    sgcs: float


def run(options: Options, workers: Workers) -> Findings:
    payloads = sorted(set(options.bits))
    settings = {bits: options.settings(payload_bits=bits) for bits in payloads}
    some = settings[payloads[0]]
    training = options.source("train", some)
    pregenerate([training, options.source("test", some)], workers)
    samples = training.load()
    count, vectors = len(samples), samples.arrays["eigenvectors"]
    codebooks = _codebooks(options, geometry_in(samples), samples)
    jobs = {name: partial(_reports, codebook, training) for name, codebook in codebooks.items()}
    reports = workers.run("Compressing the ground truth", jobs)
    sizes = {_EXACT: vectors[0].nbytes} | {n: r.content.shape[1] for n, r in reports.items()}

    # All start from the same weights, so that only the data differs.
    starts = {
        b: first_model(CsiFeedbackTask(s), samples, options.seed) for b, s in settings.items()
    }
    trainings = {
        (bits, name): partial(_trial, options, settings[bits], starts[bits], reports.get(name))
        for bits in reversed(payloads)
        for name in sizes
    }
    trials = workers.run("Training", trainings)
    rows: list[Row] = []
    for bits, (name, size) in product(payloads, sizes.items()):
        trial = trials[bits, name]
        row = {
            "ground_truth": name,
            "bytes_per_sample": size,
            "data_set_mb": round(count * size / 1e6, 2),
            "ground_truth_sgcs": round(reports[name].sgcs, 4) if name in reports else 1.0,
        }
        if name in reports:
            row |= trial.gain("change", trials[bits, _EXACT].scores)
        rows.append(row | trial.columns)
    by_truth = {name: [row for row in rows if row["ground_truth"] == name] for name in reports}
    return Findings(
        rows,
        [_figure(by_truth)],
        ["bits", "ground_truth", "bytes_per_sample", "ground_truth_sgcs", "sgcs", "change_percent"],
        [
            f"{name}: {sizes[name]} bytes a sample instead of {sizes[_EXACT]}, and at worst "
            f"{min(row['change_percent'] for row in own):+.2f} % in SGCS."
            for name, own in by_truth.items()
        ],
        {f"{bits} bits {name}": trial.model for (bits, name), trial in trials.items()},
    )


def _codebooks(options: Options, geometry: Geometry, training: Samples) -> dict[str, ETypeII]:
    _, rank, subbands, _ = training.arrays["eigenvectors"].shape
    high = HighResolutionETypeII(
        0,
        geometry,
        subbands,
        rank,
        amplitude_bits=options.amplitude_bits,
        phase_bits=options.phase_bits,
        beam_count=options.beams,
        delay_share=options.delay_share,
        coefficient_share=options.coefficient_share,
    )
    [best] = best_codebooks(sys.maxsize, geometry, training.select(slice(_SAMPLES_TO_CHOOSE_ON)))
    return {_HIGH: high, f"{codebook_name(geometry)} {best.combination}": best}


def _reports(codebook: ETypeII, training: Source) -> _Reports:
    vectors = training.load().arrays["eigenvectors"]
    content = compress(codebook, vectors)
    similarity = np.abs(np.vecdot(restore(codebook, content), vectors)) ** 2
    return _Reports(codebook, content, float(similarity.mean()))


def _trial(
    options: Options, settings: CsiSettings, start: Model, reports: _Reports | None
) -> Trial:
    samples = options.source("train", settings).load()
    if reports:
        restored = restore(reports.codebook, reports.content)
        samples = replace(samples, arrays={"eigenvectors": restored})
    trained = trained_on(settings, samples, options.steps, options.seed, start)
    return trained.tested(options.source("test", settings).load())


def _figure(by_truth: dict[str, list[Row]]) -> Figure:
    series = [
        Series(
            label=f"{name}, {rows[0]['bytes_per_sample']} bytes",
            x=[row["bits"] for row in rows],
            y=[row["change_percent"] for row in rows],
        )
        for name, rows in by_truth.items()
    ]
    return Figure(
        name="dataset-quantization",
        title="The cost of training on compressed ground truth",
        x_label="The model's payload in bits",
        y_label="Change in SGCS, %",
        series=[*series, Series(kind="level", label=_EXACT, y=[0])],
    )
