"""Builds an NF of any role, and runs it in a process."""
