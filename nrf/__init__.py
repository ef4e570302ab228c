"""The Network Repository Function (TS 29.510)."""
