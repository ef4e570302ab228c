"""What benchmarks and tests both need: runs, servers, a browser and a local federation."""
