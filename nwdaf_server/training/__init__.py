"""Runs and stores FL processes, round by round (TS 23.288 clause 6.2C.2.2)."""
