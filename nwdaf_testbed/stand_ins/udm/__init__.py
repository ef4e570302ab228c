"""A stand-in UDM that knows user consent and nothing else."""
