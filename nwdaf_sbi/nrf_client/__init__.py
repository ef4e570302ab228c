"""An NF's side of the NRF: registration, discovery and status subscriptions (TS 29.510)."""
