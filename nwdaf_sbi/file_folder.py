"""Where the bytes of model files lie. A name is `<folder>/<secret>`."""

from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO, Protocol


class Files(Protocol):
    def write(self, name: str, content: bytes) -> None: ...

    def size(self, name: str) -> int: ...

    def open(self, name: str) -> BinaryIO: ...

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def retain(self, folder: str, names: Collection[str]) -> None:
        """Delete every file of the folder but these."""


class FileFolder(Files):
    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, content: bytes) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def size(self, name: str) -> int:
        return (self._root / name).stat().st_size

    def open(self, name: str) -> BinaryIO:
        return (self._root / name).open("rb")

    def retain(self, folder: str, names: Collection[str]) -> None:
        inside = self._root / folder
        for path in set(inside.glob("*")) - {self._root / name for name in names}:
            path.unlink(missing_ok=True)
        if not names and inside.exists():
            inside.rmdir()
