"""Runs a scenario: its processes, its events and its run folder."""
