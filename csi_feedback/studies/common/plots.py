"""The figure that suits a list of named cases."""

from collections.abc import Sequence

from csi_feedback.studies.common.base import Row
from nwdaf_ml.figures import Figure, Series


def dot_plot(
    name: str,
    title: str,
    rows: Sequence[Row],
    *,
    labels: Sequence[str],
    value: str,
    x_label: str,
    colour_by: str,
) -> Figure:
    """Each row's `value`, with its 95 % interval where the row has one."""
    series = []
    for group in dict.fromkeys(row[colour_by] for row in rows):
        members = {place: row for place, row in enumerate(rows) if row[colour_by] == group}
        x = [row.get(value) or 0 for row in members.values()]
        reach = [row.get(f"{value}_ci95") or 0 for row in members.values()]
        high = [middle + margin for middle, margin in zip(x, reach, strict=True)]
        series.append(
            Series(kind="points", label=str(group), x=x, y=list(members), high=high * any(reach))
        )
    return Figure(name=name, title=title, x_label=x_label, series=series, rows=list(labels))
