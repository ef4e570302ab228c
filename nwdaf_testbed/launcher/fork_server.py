"""Imports once what every NF needs, and forks a process of the run for each request.

A request is one byte on its standard input, with two descriptors: the new process's log, and a
socket. The process reads its commands from that socket, and the launcher reads from it the
process ID and later the exit status, a line each.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from nwdaf_testbed.garbage import collect_garbage_less_often

# Nothing that starts a thread or seeds a generator: privacy noise must differ after a restart.
_SHARED = ("nwdaf_sbi.app", "nwdaf_sbi.registration", "nwdaf_testbed.launcher.nf_host")


def _fork_on_request(requests: socket.socket) -> None:
    """Returns in each new process, and exits at the end of the requests."""
    children: dict[int, int] = {}

    def report_exits(*_: object) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                channel = children.pop(ended[0])
                with suppress(OSError):
                    os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
                os.close(channel)

    signal.signal(signal.SIGCHLD, report_exits)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        log, channel = descriptors
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if pid := os.fork():
            children[pid] = channel
            os.close(log)
            with suppress(OSError):
                os.write(channel, b"%d\n" % pid)
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            for source, target in ((channel, 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            for descriptor in (log, channel, *children.values()):
                os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not pid:
            return
    os._exit(0)


def main() -> None:
    collect_garbage_less_often()
    for name in _SHARED:
        import_module(name)
    # A collection would copy the pages that the processes share.
    gc.freeze()
    _fork_on_request(socket.socket(fileno=0))
    import_module(_SHARED[-1]).main(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
