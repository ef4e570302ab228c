"""The job of `benchmarks.simulators`, once for each system that it runs on."""
