"""What the studies share: options, data, workers, tables and plots."""
