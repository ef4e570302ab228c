"""The live page: a run as it happens, and buttons that inject events."""
