"""Choosing and holding a port, before anything serves on it."""

import errno
import socket

from nwdaf_sbi.errors import SetupError


def reserve_port(host: str, port: int = 0) -> socket.socket:
    """Hold a free port, or the given one, until the socket closes. An NF can still serve on it."""
    while True:
        # granian sets SO_REUSEPORT, and would silently share the port with another granian.
        holder = _bound(socket.SOCK_STREAM, host, port, reuse_address=bool(port))
        if port or _can_be_locked(host, holder.getsockname()[1]):
            break
        holder.close()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder


def lock_port(host: str, port: int) -> socket.socket:
    """Keep our other processes from serving on a TCP port, until the socket closes.

    A TCP port that granian can bind is open to every other granian until one listens. So the UDP
    port of the same number is the lock: the kernel gives it to one socket, and frees it at a kill.
    """
    return _bound(socket.SOCK_DGRAM, host, port)


def _can_be_locked(host: str, port: int) -> bool:
    try:
        lock_port(host, port).close()
    except SetupError as error:
        cause = error.__cause__
        if not (isinstance(cause, OSError) and cause.errno == errno.EADDRINUSE):
            raise
        return False
    return True


def _bound(kind: int, host: str, port: int, *, reuse_address: bool = False) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse_address)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise SetupError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    return bound
