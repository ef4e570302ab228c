"""Where eigenvectors come from: generated TR 38.901 channels, files, and their port order."""
