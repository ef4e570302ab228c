"""An NWDAF with an AnLF that consumes federated models. `connect` is its Python API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fl_consumer.app import connect

__all__ = ["connect"]


def __getattr__(name: str) -> Any:
    # On first use, so that reading the consumer's settings does not load the web stack.
    if name not in __all__:
        raise AttributeError(name)
    from fl_consumer import app

    return getattr(app, name)
