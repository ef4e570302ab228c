"""Nnrf_NFManagement: NF profiles and status subscriptions (TS 29.510 clause 5.2)."""
