"""Serving and calling REST APIs over HTTP/2 (TS 29.500)."""
