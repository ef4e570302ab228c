"""Certificates, access tokens and the secret parts of URLs."""
