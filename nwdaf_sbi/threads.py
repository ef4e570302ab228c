"""Checks that threads can be started, because some libraries crash or hang when they cannot."""

import threading

from nwdaf_sbi.errors import SetupError

NO_THREAD = (
    "cannot start a thread: raise the limit on processes (`ulimit -u`, or a container's pids) "
    "or on memory"
)


def check_room_for_threads(count: int) -> None:
    done, threads = threading.Event(), []
    try:
        for _ in range(count):
            thread = threading.Thread(target=done.wait)
            thread.start()
            threads.append(thread)
    except RuntimeError as error:
        raise SetupError(NO_THREAD) from error
    finally:
        done.set()
        for thread in threads:
            thread.join()
