"""Answers to questions about NF_LOAD: statistics of the past, and predictions."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from fl_consumer.analytics.history import LoadHistory, Loads
from fl_consumer.analytics.question import AVERAGE, PEAK, Period, Question
from nwdaf_sbi.problem import Problem
from nwdaf_sbi.types.analytics import NfLoadLevelInformation, NfLoadReport

if TYPE_CHECKING:
    from fl_consumer.analytics.forecaster import Forecast

# Times are seconds since 1970, of which a float keeps about a microsecond.
_ROUNDING = 1e-4


class NfLoad:
    """A sample stands for the period after it. So does a forecast's step for the one before."""

    def __init__(self, period_s: float, history: LoadHistory) -> None:
        self._period_s = period_s
        self.history = history
        self.forecast: Forecast | None = None
        """From the last sample on, with the history's rows."""

    def report(self, question: Question, now: float) -> NfLoadReport | None:
        """The NFs come in order of falling load, each with all of its values."""
        period = question.period(now)
        found = self._predicted(period, now) if period.predicts else self._measured(period)
        if found is None:
            return None
        loads, confidence, start, end = found
        known = np.flatnonzero(~np.isnan(loads).all(axis=1))
        nfs = list(self.history.nfs.items())
        rows = [row for row in known if question.concerns(*nfs[row])]
        if not rows:
            return None
        averages, peaks = np.nanmean(loads[rows], axis=1), np.nanmax(loads[rows], axis=1)
        infos = []
        for at in np.argsort(-averages, kind="stable"):
            nf_id, nf = nfs[rows[at]]
            trust = None if confidence is None else round(100 * confidence[rows[at]].mean())
            infos.append(
                NfLoadLevelInformation(
                    nfType=nf.nf_type,
                    nfInstanceId=nf_id,
                    nfSetId=question.set_of(nf),
                    snssai=question.slice_of(nf),
                    nfLoadLevelAverage=round(averages[at]),
                    nfLoadLevelpeak=round(peaks[at]),
                    confidence=trust,
                )
            )
        return NfLoadReport(
            start=_time(start), expiry=_time(end), timeStampGen=_time(now), nfLoadLevelInfos=infos
        )

    def require_statistics(self, question: Question, now: float) -> None:
        """Refuse a question about a past of which nothing is known (clause 5.1.7.3)."""
        if not question.period(now).predicts and self.report(question, now) is None:
            raise Problem(500, "UNAVAILABLE_DATA", "no such NF reported its load in that period")

    def _measured(self, period: Period) -> tuple[Loads, None, float, float] | None:
        times = self.history.times
        first, stop = np.searchsorted(times, (period.start, period.end), side="right")
        # The sample before the period still holds at its start, unless sampling had stopped.
        if first and period.start - times[first - 1] < 2 * self._period_s:
            first -= 1
        if first == stop:
            return None
        return self.history.loads[:, first:stop], None, max(period.start, times[first]), period.end

    def _predicted(self, period: Period, now: float) -> tuple[Loads, Loads, float, float] | None:
        if self.forecast is None:
            return None
        origin, horizon = self.history.times[-1], self.forecast.loads.shape[1]
        start, end = max(period.start, now), min(period.end, origin + horizon * self._period_s)
        if end < start:
            return None
        stop = min(max(math.ceil((end - origin) / self._period_s - _ROUNDING), 1), horizon)
        first = min(max(math.floor((start - origin) / self._period_s + _ROUNDING), 0), stop - 1)
        steps = slice(first, stop)
        return self.forecast.loads[:, steps], self.forecast.confidence[:, steps], start, end


def as_asked(report: NfLoadReport, question: Question) -> NfLoadReport:
    """Cut a report down to `maxObjectNbr` and `listOfAnaSubsets`."""
    names = {AVERAGE: "nfLoadLevelAverage", PEAK: "nfLoadLevelpeak"}
    unwanted = {name: None for subset, name in names.items() if subset not in question.subsets}
    infos = (report.nfLoadLevelInfos or [])[: question.most]
    kept = [info.model_copy(update=unwanted) for info in infos] if unwanted else infos
    return report.model_copy(update={"nfLoadLevelInfos": kept})


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
