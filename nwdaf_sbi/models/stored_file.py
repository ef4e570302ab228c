"""How an NF's state refers to a file. It has no I/O, so that pure code can import it."""

from blake3 import blake3
from pydantic import BaseModel


def model_id_of(digest: str) -> int:
    """A `modelUniqueId` that is unique across the core, and exact in any JSON reader."""
    return int(digest[:13], 16)


class StoredFile(BaseModel, frozen=True):
    name: str
    """`<folder>/<secret>`."""
    size: int
    blake3: str

    @property
    def model_id(self) -> int:
        return model_id_of(self.blake3)

    def has_content(self, content: bytes) -> bool:
        return blake3(content).hexdigest() == self.blake3
