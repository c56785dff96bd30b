"""Locks between our own processes. Each dies with its process."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Callable, ContextManager, Iterator

from gpuwizard.model.job import Job


@contextlib.contextmanager
def locked(path: Path, while_busy: Callable[[], None]) -> Iterator[None]:
    """Hold the lock. While another process has it, `while_busy` is called, and may raise."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(str(path))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            while_busy()
    try:
        yield
    finally:
        lock.release()


def in_turn(path: Path, job: Job, waiting: str) -> ContextManager[None]:
    """Hold the lock. While another process has it, `job` says so once, and can be cancelled."""
    told = False

    def wait() -> None:
        nonlocal told
        job.check()
        if not told:
            job.step(waiting)
        told = True

    return locked(path, wait)


def is_held(path: Path) -> bool:
    """Whether somebody has the lock. Unlike `locked`, this needs no right to write."""
    if not path.exists():
        return False
    try:
        with path.open("rb", buffering=0) as file:
            if sys.platform == "win32":
                file.read(1)  # Windows refuses to read a locked byte
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError) or sys.platform == "win32"
    return False
