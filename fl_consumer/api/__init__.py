"""Thin routes, one file per 3GPP service."""
