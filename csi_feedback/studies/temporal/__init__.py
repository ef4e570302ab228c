"""The studies of CSI over time: temporal compression and prediction."""
