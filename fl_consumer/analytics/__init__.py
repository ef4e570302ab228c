"""NF_LOAD analytics (TS 23.288 clause 6.5), from the federated forecaster."""
