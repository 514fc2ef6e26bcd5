"""Locks that survive a fork."""

import os
from threading import Lock


class ProcessLock:
    """A child gets it unlocked: the thread that held it does not live on there."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        if self._lock.locked():
            self._lock.release()
