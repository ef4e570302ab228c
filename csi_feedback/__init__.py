"""The CSI feedback task: channels, the Rel-16 codebook and the autoencoder."""
