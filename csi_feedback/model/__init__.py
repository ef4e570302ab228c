"""The autoencoder: a fixed front end, two networks and a quantizer."""
