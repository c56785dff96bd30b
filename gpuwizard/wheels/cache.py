"""The cache of wheels, one folder each: the download, its metadata and its unpacked files.

No two environments share a file. Each gets a clone where the disk can make one. Elsewhere it gets a
hard link to a file that no other environment has, and a copy of the rest.
"""

from __future__ import annotations

import contextlib
import ctypes
import html
import io
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Collection, ContextManager
from urllib.parse import urldefrag

from gpuwizard.backend.failures import CannotStage
from gpuwizard.judge.tags import file_name, parse_wheel_name
from gpuwizard.model.build import Package
from gpuwizard.model.job import Job
from gpuwizard.system.addresses import local_path, without_credentials
from gpuwizard.system.files import cache_folder, digest, in_turn, write_whole
from gpuwizard.system.resources import size_of

LIMIT = 12_000_000_000  # one CUDA stack, packed and unpacked, is 8.5 GB
KEY = 20  # characters of a folder's name; Windows allows a path 259, and torch's own take 170
_FICLONE = 0x40049409  # from linux/fs.h


def folder() -> Path:
    return cache_folder("wheels-1").absolute()


def package_at(link: str) -> Package:
    """The wheel behind a resolver's link, which may end in its hash."""
    url, fragment = urldefrag(without_credentials(link))
    if not (wheel := parse_wheel_name(url)):
        raise CannotStage(f"{file_name(url)} does not have a standard name")
    stated = re.search(r"sha256=(\w+)", fragment)
    return Package(wheel.name, wheel.version, url, "", sha256=stated[1] if stated else None)


def entry_of(package: Package) -> Path:
    """Return a wheel's folder, named by its hash or else by where it lies."""
    if re.fullmatch(r"[0-9a-fA-F]{64}", package.sha256 or ""):
        return folder() / str(package.sha256).lower()[:KEY]
    path = local_path(package.url)
    return folder() / digest(f"{package.url} {stamp(str(path)) if path else ''}")[:KEY]


def is_at_hand(package: Package) -> bool:
    """Tell whether a wheel is a file on this machine, or has been downloaded."""
    return bool(local_path(package.url)) or is_whole(entry_of(package) / file_name(package.url))


def stamp(path: str) -> list[int]:
    """Return what changes when a file does."""
    status = os.stat(path)  # noqa: PTH116  # a Path for each of 20,000 files would triple the time
    return [status.st_size, status.st_mode, status.st_mtime_ns]


def page() -> Path:
    """A find-links page of the whole downloads, by which pip and uv find them with no network."""
    return folder() / "index.html"


def lock(job: Job) -> ContextManager[None]:
    """Installs into different environments take turns, so that the second fetches nothing."""
    return in_turn(cache_folder("wheels.lock"), job, "Waiting for another install's downloads")


def tidy(keep: Collection[Path]) -> None:
    """Drop the wheels used longest ago until the cache is within its limit; renew the page."""
    entries = sorted((e for e in folder().glob("*") if e.is_dir()), key=lambda e: e.stat().st_mtime)
    spare = [entry for entry in entries if entry not in keep]
    sizes = {entry: size_of(entry) for entry in entries} if spare else {}
    for entry in spare:
        if sum(sizes.values()) > LIMIT:
            shutil.rmtree(entry, ignore_errors=True)
            del sizes[entry]
    links = [_link(wheel) for wheel in sorted(folder().glob("*/*.whl")) if is_whole(wheel)]
    write_whole(page(), "\n".join(["<!DOCTYPE html>", *links, ""]))


def mark_used(entry: Path) -> None:
    entry.mkdir(parents=True, exist_ok=True)
    os.utime(entry)


def offer_offline(wheel: Path) -> None:
    """Have the page list a wheel that was built here, as it does a whole download."""
    wheel.with_name("sha256").write_text("", "utf-8")
    wheel.with_name("size").write_text(str(wheel.stat().st_size), "utf-8")


def is_whole(wheel: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return wheel.stat().st_size == int(wheel.with_name("size").read_bytes())
    return False


def can_clone(place: Path) -> bool:
    """Tell whether the disk of the folder `place` can copy a file without copying its blocks."""
    original, clone = place / "clone-this", place / "clone"
    try:
        original.write_bytes(b"0")
        return _clone(str(original), str(clone))
    finally:
        original.unlink(missing_ok=True)
        clone.unlink(missing_ok=True)


def hand_out(source: str, target: str, by_clone: bool) -> None:
    """Give an environment the cached file `source`, as a file that it shares with no other.

    The cache must be locked. An edit through a link shows in the file's time, and is noticed.
    """
    status = os.stat(source)  # noqa: PTH116  # a Path for each of 20,000 files would triple the time
    if status.st_nlink == 1 and not by_clone:
        with contextlib.suppress(OSError):  # the file system has no hard links
            os.link(source, target)
            return
    if not (by_clone and _clone(source, target)):
        shutil.copyfile(source, target)
    if status.st_mode & 0o111:
        os.chmod(target, status.st_mode)  # noqa: PTH101


def _clone(source: str, target: str) -> bool:
    if sys.platform == "darwin":
        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), io.FileIO(source) as old, io.FileIO(target, "w") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            return True
    return False


def _link(wheel: Path) -> str:
    sha256 = wheel.with_name("sha256").read_text("utf-8")
    fragment = f"#sha256={html.escape(sha256)}" if sha256 else ""
    return f'<a href="{wheel.as_uri()}{fragment}">{html.escape(wheel.name)}</a><br>'
