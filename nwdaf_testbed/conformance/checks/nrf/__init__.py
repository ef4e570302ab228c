"""The checks of an NRF (TS 29.510)."""
