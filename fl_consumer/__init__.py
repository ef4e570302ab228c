"""An NWDAF with an AnLF that consumes federated models."""
