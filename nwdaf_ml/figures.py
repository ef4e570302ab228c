"""A figure as data. The pages and the SVG and PDF files are all drawn from it."""

from typing import Literal

from pydantic import BaseModel


class Series(BaseModel):
    kind: Literal["line", "level", "bars", "spans", "crosses", "points"] = "line"
    """`level` is a dashed line at `y[0]`. `spans` run from `low` to `high`, in the rows `y`."""
    label: str
    x: list[float] = []
    y: list[float | None] = []
    low: list[float] = []
    high: list[float] = []
    """A band around a line, or the intervals of `points` along x."""
    notes: list[str] = []
    """What a page shows when the pointer is on each item."""
    colour: int | None = None
    """A place in the palette. By default the series' own place."""


class Image(BaseModel):
    label: str
    values: list[list[float]]
    """Rows from the bottom up, from -1 to 1."""


class Figure(BaseModel):
    name: str
    """Its files are named after this."""
    title: str
    x_label: str
    y_label: str = ""
    caption: str = ""
    series: list[Series] = []
    rows: list[str] = []
    """Labels for y = 0, 1, ..., from the top down."""
    images: list[list[Image]] = []
    """A grid, instead of series."""
    stacked: bool = False
    """Whether bars, which then share their x, stand on each other instead of side by side."""
    whole_x: bool = False
    """Whether x counts something, so that ticks belong on whole numbers."""
    log_x: bool = False
    y_range: tuple[float, float] | None = None
    """By default all that is drawn is in view."""
