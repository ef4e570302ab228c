"""Nnrf_NFDiscovery (TS 29.510 clause 5.3)."""
