from tests.nrf.core import core, nrf

__all__ = ["core", "nrf"]
