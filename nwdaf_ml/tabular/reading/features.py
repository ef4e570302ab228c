"""Chooses the columns to predict from, where the task names no `features`."""

import re

import numpy as np

from nwdaf_ml.tabular.reading.cells import is_missing
from nwdaf_ml.tabular.reading.table import NOT_NUMERIC, Table, TableReader

TIME_NAMES = ("timestamp", "datetime", "time", "date")

# The identities of TS 23.003 and TS 38.331, and the names that exports give to keys.
_IDENTITIES = (
    "supi|suci|imsi|imei|imeisv|pei|gpsi|msisdn|guti|tmsi|c?rnti|iccid|teid|uuid|guid|"
    "pci|eci|nci|e?cgi|ncgi|tac|tai|lac|plmn|mcc|mnc|id|identifier|identity"
)
_OWNERS = "user|ue|subscriber|customer|device|session|flow|cell|node|[eg]nb|[eg]nodeb|site|nf|row"
_IDENTIFIER = re.compile(
    rf"(.* )?({_IDENTITIES}|({_OWNERS})id)( (hash|hex|no|nr|number|\d+))?"
    r"|id .*|index|unnamed \d+|user|subscriber|customer|phone( number)?"
)
_SHORTEST_NUMERIC_KEY = 10
_DIALLED_NUMBER = re.compile(r"[+0]\d{7,}")
_MOST_LOST_SHARE = 0.1
_MOST_LOST_ROWS_ANYWAY = 2


def candidate_features(reader: TableReader, names: list[str]) -> tuple[list[str], dict[str, str]]:
    """The columns whose name and first rows suit a feature, and why each other one does not."""
    reasons = {name: _unsuitable(reader, name) for name in names}
    unused = {name: reason for name, reason in reasons.items() if reason}
    return [name for name in names if name not in unused], unused


def sparse_features(table: Table, features: list[str]) -> dict[str, str]:
    """The features to leave out, so that missing values cost few of the rows."""
    gaps = table.gaps()
    usable = ~np.any([gap for name, gap in gaps.items() if name not in features], axis=0)
    allowed = max(_MOST_LOST_SHARE * usable.sum(), _MOST_LOST_ROWS_ANYWAY)
    lost, sparse = np.zeros(len(usable), bool), {}
    for name in sorted(features, key=lambda name: (gaps[name] & usable).sum()):
        if ((lost | gaps[name]) & usable).sum() <= allowed:
            lost |= gaps[name]
        else:
            sparse[name] = f"missing in {gaps[name].sum():,} of {len(usable):,} rows"
    return sparse


def _unsuitable(reader: TableReader, name: str) -> str | None:
    if name in TIME_NAMES:
        return "a time"
    if _IDENTIFIER.fullmatch(" ".join(re.findall(r"[^\W_]+", name))):
        return "an identifier"
    cells = [cell.strip() for cell in reader.first_cells(name) if not is_missing(cell)]
    if not cells:
        return "no values in the first rows"
    if not reader.is_numeric(name):
        return NOT_NUMERIC
    if _are_numeric_keys(cells):
        return "long numbers of one length, like an identifier or a time"
    if _are_dialled_numbers(cells):
        return "long numbers with a leading + or 0, like an identifier"
    return None


def _are_numeric_keys(cells: list[str]) -> bool:
    """IMSIs, IMEIs, telephone numbers and Unix times are long, and all of one length."""
    digits = [cell.removeprefix("+").removesuffix(".0") for cell in cells]
    lengths = set(map(len, digits))
    is_long = len(lengths) == 1 and min(lengths) >= _SHORTEST_NUMERIC_KEY
    return is_long and all(map(str.isdecimal, digits))


def _are_dialled_numbers(cells: list[str]) -> bool:
    """Telephone numbers differ in length, but a quantity is not written with their prefixes."""
    are_whole = all(cell.removeprefix("+").isdecimal() for cell in cells)
    return are_whole and any(map(_DIALLED_NUMBER.fullmatch, cells))
