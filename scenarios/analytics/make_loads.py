"""Writes the CSV files beside it. They are synthetic: no real network's load is in them."""

from pathlib import Path

import numpy as np

ROWS_A_DAY = 96
REMARK = "# Synthetic load in percent, one row every 15 minutes. Written by make_loads.py."


def day(random, evening):
    """A floor, a hump around noon, an evening peak of the given height, and noise."""
    hours = np.arange(ROWS_A_DAY) * 24 / ROWS_A_DAY

    def hump(centre, width):
        return np.exp(-((((hours - centre + 12) % 24 - 12) / width) ** 2) / 2)

    load = 18 + random.uniform(12, 22) * hump(12, 2.5) + evening * hump(random.normal(20, 0.3), 2.2)
    return np.clip(load + random.normal(0, 1.2, ROWS_A_DAY), 0, 100).round().astype(int)


def write(name, header, rows):
    lines = [REMARK, header, *map(str, rows)]
    Path(__file__).with_name(name).write_text("\n".join(lines) + "\n")


random = np.random.default_rng(1)
for site, days in {"north": 10, "south": 10, "east": 10, "held-out": 4}.items():
    loads = [day(random, random.uniform(25, 78)) for _ in range(days)]
    write(f"{site}.csv", "load", np.concatenate(loads))

# From 10:30 to 21:00 of one more day. One SMF has a busy evening, and the other an ordinary one.
evenings = {"smf-busy": 76, "smf-calm": 40}
rows = [f"{nf},{load}" for nf, peak in evenings.items() for load in day(random, peak)[42:85]]
write("replay.csv", "nf,load", rows)
