"""Choosing and holding a port, before anything serves on it."""

import socket

from nwdaf_sbi.errors import SetupError


def reserve_port(host: str, port: int = 0) -> socket.socket:
    """Hold a free port, or the given one, until the socket closes. An NF can still serve on it."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if port:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        # granian sets SO_REUSEPORT, and would silently share the port with another granian.
        holder.bind((host, port))
    except OSError as error:
        holder.close()
        raise SetupError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder
