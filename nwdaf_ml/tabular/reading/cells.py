"""Parses names, labels and numbers in the forms that people and spreadsheets write."""

import math
import re
import unicodedata
from collections.abc import Iterable

_MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
_BRACKETED_OR_TRAILING_MINUS = re.compile(r"\((.+)\)|(.+)-")
_HEXADECIMAL = re.compile(r"(0x)?[0-9a-f]+")
_UNIT = r"[%$€£¥]|[mμn]?[sw]|min|h|k?m|kg|°?c|db[mi]?|[kmg]?(?:hz|bps|bit/s|b|wh)|count|units?"
_QUANTITY = re.compile(rf"[$€£¥] ?-?[\d.,]+|-?\d[\d.,]*(?:(?![a-z]$)(?:{_UNIT})| \S{{1,6}})")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)"
        rf"(\d*|[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, thousands in (".,", ",.")
}


def canonical(text: str) -> str:
    """Spellings that differ only in case, spacing or Unicode form are the same name."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").casefold().split())


def label_of(text: str) -> str:
    """A class or category. `High`, `high.` and `HIGH` are one, as are `1` and `1.0`."""
    label = canonical(text).removesuffix(".")
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|^(-?\d+)\.0+$", r"\1\2", label)


def is_missing(text: str) -> bool:
    return canonical(text) in _MISSING


def is_unit(text: str) -> bool:
    return re.fullmatch(rf"{_UNIT}|-|\[.+\]|\(.+\)", canonical(text)) is not None


def number_of(text: str, decimal: str) -> float | None:
    """The finite number in a cell, given the decimal mark. `12 %` is 12."""
    text = canonical(text).replace("\u2212", "-").removesuffix("%").rstrip()
    if negative := _BRACKETED_OR_TRAILING_MINUS.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if not _NUMBER[decimal].fullmatch(text):
        return None
    number = float(re.sub(rf"[^\de+\-{decimal}]", "", text).replace(",", "."))
    return number if math.isfinite(number) else None


def looks_numeric(text: str) -> bool:
    """Whether a cell is a number, or a number with a unit, which is later refused."""
    readable = any(number_of(text, decimal) is not None for decimal in ".,")
    return readable or _QUANTITY.fullmatch(canonical(text)) is not None


def hexadecimal_count(cells: Iterable[str]) -> int:
    """How many cells are hexadecimal but not decimal. 0 if any cell is not hexadecimal."""
    filled = [canonical(cell) for cell in cells if not is_missing(cell)]
    if not all(map(_HEXADECIMAL.fullmatch, filled)):
        return 0
    return sum(number_of(cell, ".") is None for cell in filled)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first unambiguous cell. `1,234` is ambiguous, and `1,23` is not."""
    for cell in cells:
        fitting = [decimal for decimal in ".," if number_of(cell, decimal) is not None]
        if len(fitting) == 1:
            return fitting[0]
    return None
