"""What a task chose while it read a file, for the terminal, the log and the run's record."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataNotes:
    """They cover the whole file, whatever the split, and never leave the NF."""

    rows: int
    """The rows in the file, with those that were dropped."""
    target: str = ""
    features: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    """Why each other column was left out."""
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of rows that were left out, by reason."""
    remarks: list[str] = field(default_factory=list)

    def column_lines(self) -> list[str]:
        lines = [f"predicts {self.target} from {', '.join(self.features)}"] if self.features else []
        for reason in dict.fromkeys(self.unused.values()):
            names = [name for name, why in self.unused.items() if why == reason]
            lines.append(f"does not use {', '.join(names)}: {reason}")
        return lines

    def row_lines(self) -> list[str]:
        drops = self.dropped.items()
        lines = [f"drops {count:,} of {self.rows:,} rows: {reason}" for reason, count in drops]
        return lines + self.remarks
