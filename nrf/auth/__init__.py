"""Who calls the NRF, what they may do and see, and their access tokens."""
