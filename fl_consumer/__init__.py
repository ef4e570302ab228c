"""An NWDAF with an AnLF that consumes federated models. `connect` is its Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fl_consumer.anlf import Anlf
    from fl_consumer.app import connect
    from fl_consumer.progress import Progress
    from fl_consumer.subscription import ModelSubscription, ProvisionError, ReceivedModel

__all__ = ["Anlf", "ModelSubscription", "Progress", "ProvisionError", "ReceivedModel", "connect"]

_MODULE_OF = {"Anlf": "anlf", "Progress": "progress", "connect": "app"}


def __getattr__(name: str) -> Any:
    # On first use, so that reading the consumer's settings does not load the web stack.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF.get(name, 'subscription')}"), name)
