"""Reading the files that users hand us, writing and locking ours, and where we keep them."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import re
import shutil
import sys
import time
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, Sequence

import platformdirs

from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PARTIAL = ".gpuwizard-partial"
PAUSES = (0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.5, 2.0)  # five seconds in all


def rename(source: Path, target: Path) -> None:
    """A scanner holds a fresh file for a moment, and Windows then refuses to rename it."""
    for pause in PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def rewrite(path: Path, data: bytes) -> None:
    """Change a small text file, whole or not at all. It keeps its mode, and a link stays one."""
    path = path.resolve()
    partial = path.with_name(PARTIAL)
    partial.unlink(missing_ok=True)  # left by a kill
    try:
        partial.touch(0o600 if path.exists() else 0o666)
        partial.write_bytes(data)
        if path.exists():
            shutil.copymode(path, partial)
        rename(partial, path)
    except OSError as error:
        if error.errno not in NO_SPACE or not path.exists():
            raise
        _overwrite(path, data)
    finally:
        partial.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    """Within the block that the file has already. Blank lines keep it valid between the steps."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\n" * (len(data) - size))
        file.seek(0)
        file.write(data.ljust(size, b"\n"))
        file.truncate(len(data))


LIMIT = 5_000_000
SAVE_AS_UTF8 = "Some of its letters are unclear. Save the file as UTF-8."
# In the order of preference. Any bytes are Latin-1, so the ASCII in a file is never lost to a
# comment in GBK or Shift-JIS. With those in the list, short Western names would be misread.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "latin_1"]
_ABOVE_ASCII = bytes(range(0x80, 0x100)).decode("cp1252", "ignore")


def read_text(path: str | Path, limit: int = LIMIT) -> str:
    """A user's file, or standard input for "-", in whatever encoding it was saved."""
    try:
        with sys.stdin.buffer if path == "-" else user_path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    return decoded(data, path, limit)


def decoded(data: bytes, path: str | Path, limit: int = LIMIT) -> str:
    """Return the text in a file's bytes. `path` names the file in errors."""
    import charset_normalizer

    if len(data) > limit:
        summary = f"{path} is larger than {limit // 1_000_000} MB."
        raise BadInput(summary, "Check that it is the right file.")
    readings = charset_normalizer.from_bytes(data, threshold=float("inf"), cp_isolation=_ENCODINGS)
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=""))
    if "\0" in text[:80] or (len(data) > 4 and not text):
        raise BadInput(f"{path} is not plain text.", "Save it as text, in UTF-8.")
    text = text if "\n" in text else text.replace("\r", "\n")
    return re.sub(r"[\x80-\x9f]", "\ufffd", text)  # these are no letters, and one ends a line


@lru_cache(maxsize=None)
def read_data(path: Path) -> dict[str, Any]:
    """Return one of our own TOML files. The result is shared, so do not change it."""
    return tomllib.loads(path.read_text("utf-8"))


def is_garbled(text: str) -> bool:
    """It was saved in an encoding that `read_text` does not know, such as GBK."""
    return bool(re.search(f"[\ufffd\u0192\u201a]|[{_ABOVE_ASCII}]{{4}}", text))


def user_path(path: str | Path) -> Path:
    """A path as a user wrote it, with `~` filled in."""
    try:
        if b"\0" not in os.fsencode(path):
            return Path(path).expanduser()
        why = "it holds a zero byte"
    except UnicodeError:
        why = "it holds a character that no file's name can have"
    except RuntimeError:
        why = f"{Path(path).parts[0]} is nobody's home folder"
    raise BadInput(f"{str(path)!r} is not a path: {why}.", "Check it, or write it in full.")


def are_several(paths: Sequence[str]) -> bool:
    """More than one file is named, or a folder."""
    return len(paths) > 1 or any(user_path(path).is_dir() for path in paths)


def write_whole(path: Path, text: str) -> None:
    """Write so that a reader, or a kill, meets the old text or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        partial.write_bytes(text.encode())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(*parts: str) -> Path:
    """A place for what can be fetched again. `GPUWIZARD_CACHE` moves it."""
    root = os.environ.get("GPUWIZARD_CACHE") or platformdirs.user_cache_dir("gpuwizard", False)
    return Path(root, *parts)


def state_folder(prefix: Path) -> Path:
    """This user's records about one environment, which may itself be read-only."""
    return Path(platformdirs.user_data_dir("gpuwizard", False), digest(str(prefix)))


def digest(text: str) -> str:
    """A file name for `text` that does not give it away."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def unused_folder(name: str) -> str:
    """`name`, or else the first of `name`-2, `name`-3, … that does not exist."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if not Path(each).expanduser().exists())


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
