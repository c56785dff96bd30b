"""A wheel as a zip file: its listing before the download, and its members during it."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Callable, Iterator

from gpuwizard.model.problem import Failure, Problem
from gpuwizard.system.download import BLOCK, Corrupt, Download
from gpuwizard.system.files import rename

try:  # three times as fast as zlib, where it has wheels
    inflater = importlib.import_module("isal.isal_zlib")
except ImportError:
    inflater = zlib

LIMIT = 64_000_000
CHUNK = 1 << 19
_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of the name and the extra field
_UNREADABLE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    zlib.error,
    inflater.error,
    struct.error,
    EOFError,
    ValueError,
    RuntimeError,
)


@dataclass(frozen=True)
class Listing:
    members: tuple[zipfile.ZipInfo, ...]  # files only, in the order that they arrive
    dist_info: str
    metadata: bytes

    @property
    def size(self) -> int:
        """The bytes of its files, once unpacked."""
        return sum(member.file_size for member in self.members)


def escapes(path: str) -> bool:
    """Whether `path`, joined to a folder, could lead out of it on any system."""
    return bool(re.search(r"^[/\\]|^\w:|(^|[/\\])\.\.($|[/\\])", path))


def refusal(wheel: str, why: str) -> Failure:
    fix = "Do not install it by other means. Tell whoever runs the index that it came from."
    return Failure(Problem("bad-wheel", f"{wheel} was refused: {why}.", fix))


@contextlib.contextmanager
def opened(download: Download) -> Iterator[zipfile.ZipFile]:
    """The wheel as a zip file, of which only the parts that are read are fetched."""
    try:
        download.peek(max(0, download.size - BLOCK), BLOCK)  # zipfile would ask in small steps
        with zipfile.ZipFile(_Peeking(download)) as wheel:
            yield wheel
    except _UNREADABLE as error:
        raise Corrupt(f"it cannot be read as a wheel ({error})") from None


def is_metadata(name: str) -> bool:
    return name.partition("/")[2] == "METADATA" and name.endswith(".dist-info/METADATA")


def read_listing(download: Download) -> Listing:
    name = download.path.name
    with opened(download) as wheel:
        members = [member for member in wheel.infolist() if not member.is_dir()]
        found = [member for member in members if is_metadata(member.filename)]
        if len(found) != 1:
            raise Corrupt("it does not have exactly one METADATA file")
        if any(member.header_offset < 0 for member in members):
            raise Corrupt("its beginning is missing")
        if found[0].file_size > LIMIT:
            raise refusal(name, "its metadata is larger than 64 MB")
        metadata = wheel.read(found[0])
    if outside := [member.filename for member in members if escapes(member.filename)]:
        raise refusal(name, f"it would write outside the environment, to {outside[0]}")
    members.sort(key=lambda member: member.header_offset)
    return Listing(tuple(members), found[0].filename.partition("/")[0], metadata)


def write_stub(listing: Listing, path: Path) -> None:
    """A wheel with the metadata alone, which is all that a resolver reads."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(partial := path.with_suffix(".partial"), "w") as stub:
        stub.writestr(f"{listing.dist_info}/METADATA", listing.metadata)
        stub.writestr(f"{listing.dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        stub.writestr(f"{listing.dist_info}/RECORD", "")
    rename(partial, path)


def extract(
    download: Download, listing: Listing, folder: Path, meter: Callable[[int], None]
) -> None:
    """Write each member to `folder` as its bytes arrive. zipfile cannot read a growing file."""
    for parent in {member.filename.rpartition("/")[0] for member in listing.members}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    download.wait_for(1)
    with download.path.open("rb", buffering=0) as wheel:
        for member in listing.members:
            mode = 0o777 if member.external_attr >> 16 & 0o111 else 0o666
            size = checksum = 0
            with create(f"{folder}/{member.filename}", mode) as out:
                try:
                    for chunk in _contents(download, wheel, member):
                        download.check()
                        size, checksum = size + len(chunk), inflater.crc32(chunk, checksum)
                        if size > member.file_size:
                            break
                        out.write(chunk)
                        meter(len(chunk))
                except _UNREADABLE:
                    size = -1
            if (size, checksum) != (member.file_size, member.CRC):
                raise Corrupt(f"{member.filename} in it is damaged")


def create(path: str, mode: int) -> IO[bytes]:
    """A file to write, with `mode` less the umask."""
    return open(
        path, "wb", io.DEFAULT_BUFFER_SIZE, opener=lambda name, flags: os.open(name, flags, mode)
    )


def _contents(download: Download, wheel: IO[bytes], member: zipfile.ZipInfo) -> Iterator[bytes]:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        download.wait_for(download.size)
        with zipfile.ZipFile(download.path) as whole, whole.open(member) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")
        return
    download.wait_for(member.header_offset + _LOCAL_HEADER.size)
    wheel.seek(member.header_offset)
    start = wheel.seek(sum(_LOCAL_HEADER.unpack(wheel.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    end = start + member.compress_size
    deflated = inflater.decompressobj(-zlib.MAX_WBITS)
    for at in range(start, end, CHUNK):
        download.wait_for(min(at + CHUNK, end))
        data = wheel.read(min(CHUNK, end - at))
        if member.compress_type == zipfile.ZIP_STORED:
            yield data
            continue
        while not deflated.eof and (chunk := deflated.decompress(data, 4 * CHUNK)):
            yield chunk
            data = deflated.unconsumed_tail


class _Peeking(io.RawIOBase):
    """A download that has not run yet, as a file for zipfile."""

    def __init__(self, download: Download) -> None:
        self.download, self.at = download, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.at = max(0, offset + (0, self.at, self.download.size)[whence])
        return self.at

    def read(self, size: int = -1) -> Any:
        count = self.download.size - self.at if size < 0 else size
        if count > LIMIT:
            raise refusal(self.download.path.name, "its list of files is larger than 64 MB")
        data = self.download.peek(self.at, count)
        self.at += len(data)
        return data
