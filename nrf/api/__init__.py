"""The NRF's routes, one file for each resource of TS 29.510."""
