"""The terminal's lines on which columns and rows the NFs use. NFs that agree share a line."""

from collections import defaultdict

from nwdaf_ml.data.notes import DataNotes
from nwdaf_testbed.launcher.event_feed import Event

_LISTED_NFS = 4


class DataLines:
    """Collects the NFs' notes on their data, so that each is printed once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._waiting: dict[tuple[bool, str], list[str]] = defaultdict(list)

    def add(self, data_ready: Event) -> None:
        if "notes" not in data_ready:
            return
        nf, notes = data_ready["nf"], DataNotes(**data_ready["notes"])
        for is_loss, lines in ((False, notes.column_lines()), (True, notes.row_lines())):
            for line in lines:
                if (nf, line) not in self._seen:
                    self._seen.add((nf, line))
                    self._waiting[is_loss, line].append(nf)

    def take(self) -> list[tuple[str, bool]]:
        """The lines not printed yet, each with whether it is about lost rows."""
        waiting = sorted(self._waiting.items(), key=lambda item: item[0][0])
        self._waiting.clear()
        return [(f"{_listed(nfs)} {line}", is_loss) for (is_loss, line), nfs in waiting]


def _listed(nfs: list[str]) -> str:
    names = ", ".join(sorted(nfs)[:_LISTED_NFS])
    if len(nfs) > _LISTED_NFS:
        names += f" and {len(nfs) - _LISTED_NFS} more"
    return f"Each of {names}" if len(nfs) > 1 else names
