"""One subscribed event: when it is due, and what it then reports (TS 29.520 clause 4.2.2.2.2)."""

from bisect import bisect_right
from dataclasses import dataclass

from fl_consumer.analytics.nf_load import Answer
from fl_consumer.analytics.question import Places, Question
from nwdaf_sbi.http.problem import missing_attribute
from nwdaf_sbi.types.analytics import EventReporting, EventSubscription

Levels = dict[str, int]
"""For each NF that has reached a threshold, how many it has reached."""


@dataclass(frozen=True)
class Watch:
    """One event of a subscription, with its reporting method and thresholds."""

    event: EventSubscription
    question: Question
    method: str
    period_s: int | None
    thresholds: list[int]

    @classmethod
    def of(cls, event: EventSubscription, overall: EventReporting, asked_at: float) -> "Watch":
        """What `evtReq` says for all events supersedes an event's own method and period."""
        method = overall.notifMethod or event.notificationMethod or ""
        nfs = event.model_copy(update={"snssais": event.snssais or event.snssaia})
        levels = {each.nfLoadLevel for each in event.nfLoadLvlThds or ()}
        return cls(
            event,
            Question(nfs, event.extraReportReq, asked_at),
            method if method in ("PERIODIC", "ONE_TIME") else "THRESHOLD",
            overall.repPeriod or event.repetitionPeriod,
            sorted(level for level in levels if level is not None),
        )

    def check(self, pointer: str) -> None:
        places = Places(
            f"{pointer}/listOfAnaSubsets",
            f"{pointer}/extraReportReq",
            f"{pointer}/tgtUe",
            "OPTIONAL_IE_INCORRECT",
        )
        self.question.check(self.event.tgtUe, places)
        if self.method == "PERIODIC" and not self.period_s:
            raise missing_attribute(f"{pointer}/repetitionPeriod", "PERIODIC needs 1 s or more")
        if self.method == "THRESHOLD" and not self.thresholds:
            why = "reporting at a threshold needs an nfLoadLevel"
            raise missing_attribute(f"{pointer}/nfLoadLvlThds", why)

    def crossings(self, answer: Answer, before: Levels) -> tuple[list[int], Levels]:
        """The indexes of the NFs that crossed a threshold as wanted, and the new levels."""
        crossed, levels = [], {}
        for place, (nf_id, average) in enumerate(zip(answer.ids, answer.averages, strict=True)):
            old, new = before.get(nf_id, 0), bisect_right(self.thresholds, average)
            opposite_direction = "DESCENDING" if new > old else "ASCENDING"
            if new != old and self.event.matchingDir != opposite_direction:
                crossed.append(place)
            if new:
                levels[nf_id] = new
        return crossed, levels
