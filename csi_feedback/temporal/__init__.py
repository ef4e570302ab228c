"""CSI over time: compression with a state that spans slots, and prediction."""
