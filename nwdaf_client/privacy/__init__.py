"""A client's side of differential privacy and secure aggregation."""
