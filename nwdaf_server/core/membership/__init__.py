"""Joining, leaving, misses and rests of an FL process's clients (TS 23.288 clause 6.2C.2.3)."""
