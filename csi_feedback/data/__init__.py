"""Where eigenvectors come from: generated TR 38.901 channels, and files."""
