"""The cards that a library has code for, from the headers of its embedded GPU programs.

The file may be gigabytes long, cut short or corrupt, so it is read through a `Region`.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from dataclasses import dataclass
from typing import Any, BinaryIO, Iterator

from gpuwizard.model.judgement import GpuCode
from gpuwizard.model.versions import Version

_LARGEST_READ = 256 << 20  # several times the largest real symbol table
_CONTAINER_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<6xHQ")  # the sizes of this header and of the body
# Kind, size of this header, size of the payload, minor and major version, target, flags.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_MOST_HEADERS = 200_000  # cuBLAS, the largest, has some thousands


class Unreadable(Exception):
    """The file is not a whole library. The message completes "it ...", as in "is cut short"."""


@dataclass(frozen=True)
class Region:
    """A range of an open file. Offsets count from its start, and no read leaves it.

    The file is read and not mapped: every page that a map touches would count as our memory.
    """

    file: BinaryIO
    start: int
    size: int

    def part(self, offset: int, size: int) -> Region:
        self._require(offset, size)
        return Region(self.file, self.start + offset, size)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        self._require(offset, size)
        if size > _LARGEST_READ:
            raise Unreadable("has a table of an impossible size")
        self.file.seek(self.start + offset)
        data = self.file.read(size)
        if len(data) < size:
            raise Unreadable("is cut short")
        return data

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def text(self, offset: int, longest: int = 4096) -> str:
        """The string that starts at `offset` and ends at a zero byte."""
        data = self.read(offset, min(longest, self.size - offset))
        return data.partition(b"\0")[0].decode(errors="replace")

    def _require(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Unreadable("is cut short or damaged")


_PTX, _MACHINE_CODE = 1, 2
_ONE_CHIP, _ONE_FAMILY = 1 << 20, 1 << 21  # the flags behind sm_90a and sm_100f


def nvidia_code(section: Region) -> GpuCode:
    """nvcc writes one container for each source file, with one entry for each target."""
    targets: Counter[str] = Counter()
    cuda = (0, 0)
    for (kind, minor, major, target, flags), count in Counter(_entries(section)).items():
        if kind not in (_PTX, _MACHINE_CODE):
            continue
        if not 10 <= target < 1000 or major > 99:
            raise Unreadable("has damaged GPU code")
        suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
        if kind == _PTX:
            targets[f"compute_{target}{suffix}"] += count
            cuda = max(cuda, _cuda_of_ptx(major, minor))
        else:
            targets[f"sm_{target}{suffix}"] += count
            cuda = max(cuda, _cuda_of_machine_code((major, minor), target))
    return GpuCode(dict(targets), Version.of(*cuda) if cuda[0] else None, "nvidia")


def _entries(section: Region) -> Iterator[tuple[int, ...]]:
    offset = container_end = 0
    for _ in range(_MOST_HEADERS):
        data = section.read(offset, min(_ENTRY.size, section.size - offset))
        if offset < container_end and len(data) == _ENTRY.size:
            kind, header, payload, minor, major, target, flags = _ENTRY.unpack(data)
            offset += header + payload
            if header < _ENTRY.size or offset > container_end:
                break
            yield kind, minor, major, target, flags
        elif offset < container_end:
            break
        elif data.startswith(_CONTAINER_MAGIC) and len(data) >= _CONTAINER.size:
            header, size = _CONTAINER.unpack_from(data)
            offset, container_end = offset + header, offset + header + size
            if header < _CONTAINER.size or container_end > section.size:
                break
        elif data.startswith(b"\0"):  # linkers align the containers with zeros
            offset += len(data) - len(data.lstrip(b"\0"))
        elif data:
            break
        else:
            return
    raise Unreadable("has damaged GPU code")


def _cuda_of_ptx(major: int, minor: int) -> tuple[int, int]:
    """PTX 7.x came with CUDA 11.x, 8.x with 12.x and 9.x with 13.x (PTX ISA, release notes)."""
    if major < 7:
        return (0, 0)
    if (major, minor) >= (8, 7) and major == 8:  # CUDA 12.7 was never released
        return (12, minor + 1)
    return (major + 4, minor)


def _cuda_of_machine_code(version: tuple[int, int], target: int) -> tuple[int, int]:
    """Format 1.8 came with CUDA 12.8 for Blackwell alone, and with CUDA 13 for every card."""
    if version >= (1, 8):
        return (12, 8) if target >= 100 else (13, 0)
    return (11, 8) if target >= 89 else (11, 0) if target >= 80 else (0, 0)


def amd_code(section: Region) -> GpuCode:
    """clang's offload bundle starts with a list of its targets, unless it is compressed."""
    start = section.read(0, min(section.size, 4096))
    if not start.startswith(b"__CLANG_OFFLOAD_BUNDLE__"):
        return GpuCode(vendor="amd")
    found = re.findall(rb"amdgcn-amd-amdhsa--?(gfx[0-9a-f]+(?:-\d)?(?:-generic)?)", start)
    return GpuCode({target.decode(): 1 for target in found}, vendor="amd")
