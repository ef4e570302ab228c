"""How large a table may be. Each limit is checked before the memory is taken."""

from pathlib import Path

from nwdaf_ml.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_LINES = 10_000_000
MAX_VALUES = 250_000_000


def checked_line_count(file: Path) -> int:
    size = file.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    if not file.is_file():
        raise InputError("this is not a regular file")
    line_feeds = returns = 0
    with file.open("rb") as content:
        while chunk := content.read(2**20):
            line_feeds += chunk.count(b"\n")
            returns += chunk.count(b"\r")
    lines = max(line_feeds, returns)
    if lines > MAX_LINES:
        raise InputError(f"the file has {lines:,} lines; the limit is {MAX_LINES:,}")
    return lines


def check_values(count: int, what: str, advice: str) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{what} hold {count:,} values; the limit is {MAX_VALUES:,}: {advice}")
