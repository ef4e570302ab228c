"""Logs, the event record and the message trace."""
