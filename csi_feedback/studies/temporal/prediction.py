"""Predict the next eigenvectors from the last few, against holding and two linear predictors.

All three predictors are trained on the same windows, for the same steps and the same loss. Your
--model is scored beside them, and sets the windows.
"""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from csi_feedback.kpis import Scores
from csi_feedback.studies.common import template
from csi_feedback.studies.common.base import Findings, Row
from csi_feedback.studies.common.plots import dot_plot
from csi_feedback.studies.common.sequence_options import SequenceOptions, slot_count
from csi_feedback.studies.common.trials import checked_finite
from csi_feedback.studies.common.workers import Workers
from csi_feedback.studies.training import changed, train
from csi_feedback.task import matched_to_model
from csi_feedback.temporal.cost import predictor_flops
from csi_feedback.temporal.settings import PredictionSettings
from csi_feedback.temporal.tasks import PredictionTask
from nwdaf_ml.data import Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.figures import Figure, Series
from nwdaf_ml.model import Model

_HOLD = "hold"
_BACKBONES = {
    "network": "an MLP that corrects the adaptive taps",
    "adaptive": "linear, taps from each window's autocorrelation",
    "linear": "linear, fixed taps over slots and subbands",
}


class Options(SequenceOptions):
    # 500 epochs of 400,000 samples, in batches of 200.
    full_size: ClassVar = {"users": 1000, "slots": 400, "test_users": 1000, "steps": 1_000_000}

    observed: int = Field(4, ge=1, le=16, description="The slots of the observation window.")
    predicted: int = Field(1, ge=1, le=16, description="The slots of the prediction window.")
    model: Path | None = Field(None, description="Your csi-prediction model.")
    users: int = SequenceOptions.flag("users", 1024)
    test_users: int = SequenceOptions.flag("test_users", 256)
    slots: int = SequenceOptions.flag("slots", 12)
    test_slots: int = SequenceOptions.flag("test_slots", 12)
    steps: int = SequenceOptions.flag("steps", 1000)
    speed_kmh: float = SequenceOptions.flag("speed_kmh", 30.0)
    indoor: float = SequenceOptions.flag("indoor", 0.0)


def run(options: Options, workers: Workers) -> Findings:
    windows = {"observed": options.observed, "predicted": options.predicted}
    own = PredictionTask.open(options.model) if options.model else None
    if own:
        if options.model_fields_set & windows.keys():
            raise InputError("--model has its own windows: leave out --observed and --predicted")
        windows = own[0].settings.model_dump(include=set(windows))
    # Long windows lengthen the sequences, unless their length was chosen.
    length = sum(windows.values()) + 7
    longer = {key: length for key in ("slots", "test_slots") if key not in options.model_fields_set}
    options = options.model_copy(update=windows | longer)
    task = PredictionTask(options.settings(PredictionSettings, **windows, predictor="network"))
    training, test = options.sequences(task, workers)
    yours = {"your model": _scored(*own, test)} if own else {}
    jobs = {
        name: partial(_trial, changed(task, predictor=name), training, test, options)
        for name in _BACKBONES
    }
    trials = dict(reversed(workers.run("Training", jobs).items()))
    sizes = {name: (slot_count(training), options.steps) for name in trials}
    trials |= yours

    scores = {_HOLD: task.scores(None, test.arrays["sequences"])}
    scores |= {name: ahead for name, (_, ahead, _) in trials.items()}
    users = np.repeat(np.asarray(test.users), len(scores[_HOLD][0].sgcs) // len(test))
    rows, conclusions = [], []
    for ahead in range(options.predicted):
        now = {name: each[ahead] for name, each in scores.items()}
        linear = max("linear", "adaptive", key=lambda name: now[name].sgcs.mean())
        for name, score in now.items():
            row = {"scheme": name, "slots_ahead": ahead + 1, "observed": options.observed}
            row |= {k: v for k, v in template.kpi_columns(score, users).items() if k != "bits"}
            if name != _HOLD:
                row |= template.gain_columns("over_hold", score, now[_HOLD], users)
            if name in ("network", *yours):
                row |= template.gain_columns("over_linear", score, now[linear], users)
            if name == "network":
                conclusions.append(_conclusion(row, linear))
            learned, steps = sizes.get(name, (None, None))
            row |= trials[name][2] if name in trials else {}
            rows.append(row | template.size_columns(learned, len(users), steps))
    return Findings(
        rows,
        [_means(rows), _distribution({name: each[0].sgcs for name, each in scores.items()})],
        ["scheme", "slots_ahead", "sgcs", "sgcs_ci95", "over_hold", "over_linear"],
        conclusions,
        {name: trials[name][0] for name in _BACKBONES},
    )


def _trial(
    task: PredictionTask, training: Samples, test: Samples, options: Options
) -> tuple[Model, list[Scores], Row]:
    return _scored(task, checked_finite(train(task, training, options.steps, options.seed)), test)


def _scored(task: PredictionTask, model: Model, test: Samples) -> tuple[Model, list[Scores], Row]:
    test = matched_to_model(test, model)
    predictor = task.predictor(model)
    scores = task.scores(predictor, test.arrays["sequences"])
    part = template.Part(
        _BACKBONES[task.settings.predictor],
        "phase alignment, angle-delay transform",
        "inverse transform, unit norm",
        predictor_flops(predictor.cpu()),
        sum(weights.size for weights in model.weights.values()),
    )
    return model, scores, part.columns("predictor") | template.common_columns("none")


def _conclusion(row: Row, linear: str) -> str:
    def gain(name: str) -> str:
        margin = row[f"{name}_ci95"]
        return f"{row[name]:+.3f}" + (f" ±{margin:.3f}" if margin else "")

    return (
        f"{row['slots_ahead']} slot(s) ahead, the network reaches {row['sgcs']:.3f}: "
        f"{gain('over_hold')} on holding, {gain('over_linear')} on the better linear "
        f"predictor ({linear})."
    )


def _means(rows: list[Row]) -> Figure:
    title = f"Prediction from {rows[0]['observed']} slots"
    if rows[-1]["slots_ahead"] == 1:
        labels = [row["scheme"] for row in rows]
        return dot_plot(
            "prediction",
            title,
            rows,
            labels=labels,
            value="sgcs",
            x_label="SGCS",
            colour_by="scheme",
        )
    series = []
    for scheme in dict.fromkeys(row["scheme"] for row in rows):
        own = [row for row in rows if row["scheme"] == scheme]
        x, y = [row["slots_ahead"] for row in own], [row["sgcs"] for row in own]
        series.append(Series(label=scheme, x=x, y=y))
    return Figure(
        name="prediction",
        title=title,
        x_label="Slots ahead",
        y_label="SGCS",
        series=series,
        whole_x=True,
    )


def _distribution(scores: dict[str, NDArray[Any]]) -> Figure:
    shares = np.linspace(0, 1, 101).round(2)
    return Figure(
        name="prediction-distribution",
        title="Distribution of SGCS, one slot ahead",
        x_label="SGCS",
        y_label="Share of windows at or below",
        series=[
            Series(label=name, x=np.quantile(sgcs.mean(1), shares).tolist(), y=shares.tolist())
            for name, sgcs in scores.items()
        ],
    )
