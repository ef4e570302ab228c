"""Checks that a run's processes may open as many sockets as its NFs need."""

import resource
from collections import Counter
from collections.abc import Collection

from nwdaf_sbi.errors import SetupError
from nwdaf_testbed.hosting.nf_process import allow_many_sockets
from nwdaf_testbed.launcher.plan import PlannedNf

# Measured peaks, rounded up. With TLS the NFs of a process share no connection.
_PER_PROCESS = 100
_PER_HOSTED_NF = {False: 8, True: 12}
# For each NF of the run, the launcher holds its port and lock, and a server two connections.
_PER_PEER = 2


def ensure_open_files(nfs: Collection[PlannedNf], *, secured: bool) -> None:
    """Raise the limit on open files as far as is allowed, and refuse a run that needs more."""
    allow_many_sockets()
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    hosted = max(Counter(nf.process for nf in nfs).values(), default=0)
    needed = _PER_PROCESS + max(_PER_HOSTED_NF[secured] * hosted, _PER_PEER * len(nfs))
    if needed > limit:
        can_spread = limit >= _PER_PROCESS + _PER_PEER * len(nfs)
        raise SetupError(
            f"this run needs {needed} open files in one process, and the limit is {limit}: "
            f"raise it with `ulimit -n`{', or set more `processes`' if can_spread else ''}"
        )
