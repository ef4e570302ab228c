"""Compare quantizers: scalar or vector, fixed or learned, in training or after it.

Each is tried with several counts of latents, and the best on validation data stands for it.
"""

import math
from functools import partial
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from csi_feedback.settings import CsiSettings
from csi_feedback.studies.common.base import Findings, ModelOptions, Row
from csi_feedback.studies.common.plots import dot_plot
from csi_feedback.studies.common.sources import held_out, pregenerate
from csi_feedback.studies.common.trials import Trial, trained_on
from csi_feedback.studies.common.workers import Workers
from csi_feedback.studies.training import first_model
from csi_feedback.task import CsiFeedbackTask
from nwdaf_ml.figures import Figure
from nwdaf_ml.seeds import derive_seed

_VALIDATION_SHARE = 1 / 16
_QUANTIZERS = ("scalar, fixed", "scalar, learned", "vector, fixed", "vector, learned")
_IN, _AFTER = "in training", "after"


class Options(ModelOptions):
    samples: int = ModelOptions.flag("samples", 8192)
    steps: int = ModelOptions.flag("steps", 600)
    latent_bits: tuple[Annotated[int, Field(ge=1, le=8)], ...] = Field(
        (1, 2, 3), min_length=1, description="Bits per latent to try. Repeat the flag."
    )


class _Variant(NamedTuple):
    quantizer: str
    applied: str
    latent_bits: int


def run(options: Options, workers: Workers) -> Findings:
    settings = options.settings()
    training, test = options.source("train", settings), options.source("test", settings)
    pregenerate([training, test], workers)
    task = CsiFeedbackTask(settings)
    code_bits = sum(task.codec(first_model(task, training.load(), 0)).module.quantizer.widths)
    choices = product(_QUANTIZERS, (_IN, _AFTER), sorted(set(options.latent_bits)))
    jobs = {
        variant: partial(_trial, options, options.settings(**_keys(variant, code_bits)))
        for variant in map(_Variant._make, choices)
    }
    results = workers.run("Training", jobs)
    trials = {variant: trial for variant, (trial, _) in results.items()}
    best = {
        kind: max((v for v in results if v[:2] == kind), key=lambda v: results[v][1])
        for kind in product(_QUANTIZERS, (_IN, _AFTER))
    }

    rows: list[Row] = []
    for variant, (trial, validation) in results.items():
        chosen = variant in best.values()
        row = variant._asdict() | {"validation_sgcs": round(validation, 4), "chosen": chosen}
        if variant.applied == _IN:
            same = trials[variant._replace(applied=_AFTER)]
            row |= trial.gain("gain_at_same_latents", same.scores)
            if chosen:
                row |= trial.gain("gain", trials[best[variant.quantizer, _AFTER]].scores)
        rows.append(row | trial.columns | {"quantization": _label(variant[:2])})
    chosen_rows = [row for row in rows if row["chosen"]]
    return Findings(
        rows,
        [_figure(chosen_rows)],
        ["quantizer", "applied", "latent_bits", "chosen", "sgcs", "sgcs_ci95", "gain_percent"],
        [
            f"{row['quantizer'].capitalize()}: in training gains {row['gain_percent']:+.1f} % on "
            f"the best after it, and {row['gain_at_same_latents_percent']:+.1f} % at equal latents."
            for row in chosen_rows
            if row["applied"] == _IN
        ],
        {_label(kind): trials[variant].model for kind, variant in best.items()},
    )


def _keys(variant: _Variant, code_bits: int) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "quantization": "in-training" if variant.applied == _IN else "after-training",
        "latents": math.ceil(code_bits / variant.latent_bits),
    }
    match variant.quantizer:
        case "scalar, fixed":
            return keys | {"quantizer": "scalar"}
        case "scalar, learned":  # A dictionary for each single latent.
            return keys | {"quantizer": "vector", "segment_bits": variant.latent_bits}
        case "vector, fixed":
            return keys | {"quantizer": "trellis"}
    return keys | {"quantizer": "vector"}


def _trial(options: Options, settings: CsiSettings) -> tuple[Trial, float]:
    """The test, and the SGCS on validation data."""
    training, test = (options.source(split, settings) for split in ("train", "test"))
    rest, validation = held_out(
        training.load(), _VALIDATION_SHARE, derive_seed(options.seed, "validation")
    )
    trained = trained_on(settings, rest, options.steps, options.seed)
    return trained.tested(test.load()), trained.tested(validation).sgcs


def _label(kind: tuple[str, ...]) -> str:
    return ", ".join(kind)


def _figure(rows: list[Row]) -> Figure:
    return dot_plot(
        "quantization",
        "Each quantizer at its best count of latents",
        rows,
        labels=[row["quantization"] for row in rows],
        value="sgcs",
        x_label="SGCS",
        colour_by="applied",
    )
