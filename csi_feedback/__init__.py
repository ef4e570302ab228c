"""CSI feedback: a UE compresses its channel's eigenvectors, and the base station restores them.

Start at `task`. `model` is the autoencoder, `codebook` the 3GPP baseline, and `kpis` the scores.
"""
