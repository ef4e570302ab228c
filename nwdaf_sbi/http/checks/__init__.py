"""The checks that a request must pass before a route acts on it."""
