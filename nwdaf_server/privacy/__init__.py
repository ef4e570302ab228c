"""Differential privacy and secure aggregation. Only `settings` and `budget` load no Flower."""
