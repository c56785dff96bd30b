"""One library's file, whichever system it is for.

pyelftools and pefile make an object of every symbol, which takes seconds for torch's libraries.
"""

from __future__ import annotations

import os
import re
import stat
import struct
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Iterator, NamedTuple

from gpuwizard.judge.naming import is_torch_library
from gpuwizard.model.judgement import Binary, GpuCode
from gpuwizard.probe.binaries.gpu_code import Region, Unreadable, amd_code, nvidia_code

# Whole files that only look like ours by their names: macOS's libraries, and scripts for a linker.
_OTHER_FORMATS = re.compile(
    rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)"
)
_ELF_MAGIC = b"\x7fELF"
_ELF_HEADER = (
    "<4xBB12xH20xQ10xHHH"  # class, byte order, machine; then where the sections are listed
)
_ELF_SECTION = struct.Struct("<II16xQQI20x")  # name, type, offset, size, linked section
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_ELF_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_GLOBAL = 1  # a weak symbol may stay undefined
_MOST_TAGS = 4096
# A C++ name in one of torch's namespaces, its vtable or its type; or a function of its C interface.
_TORCH_SYMBOL = re.compile(
    rb"(?=(?:_Z(?:T[VIST])?N[KVRO]*(?:2at|3c10|4c10d|5torch|6caffe2)"
    rb"|(?:aoti_)?torch_|_Z\d\dTHP|THP[A-Z]))[^\0]{1,4096}"
)
_TORCH_SIGN = re.compile(rb"2at\d|3c10|4c10d|torch|6caffe2|THP")
_SMALL = 1 << 16
_PE_MAGIC = b"MZ"
_PE_HEADER = "<4sHH12xH2xH"  # signature, machine, sections, size of the optional header, its magic
_PE_SECTION = struct.Struct("<8sIIII16x")
_PE_MACHINES = {0x8664: "x86_64", 0xAA64: "arm64"}


def read_binary(path: str | Path) -> Binary | None:
    """None for a kind of file that holds no GPU code. Raises `Unreadable` for a damaged one."""
    with _opened(path) as library:
        return library.describe() if library else None


def torch_imports(path: str | Path) -> Iterator[str]:
    """The symbols that a library leaves for torch to supply."""
    with _opened(path) as library:
        yield from library.torch_imports() if library else ()


def torch_exports(path: str | Path) -> Iterator[str]:
    with _opened(path) as library:
        yield from library.torch_exports() if library else ()


@contextmanager
def _opened(path: str | Path) -> Iterator[Elf | Pe | None]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise Unreadable("is not a file")
        with open(path, "rb", buffering=0) as file:
            yield _library(Region(file, 0, status.st_size))
    except OSError as error:
        raise Unreadable(f"cannot be opened ({error.strerror})") from None


def _library(file: Region) -> Elf | Pe | None:
    start = file.read(0, min(file.size, 32))
    if _OTHER_FORMATS.match(start):
        return None
    if not start.startswith((_ELF_MAGIC, _PE_MAGIC)):
        raise Unreadable("is not a library")
    library = Elf(file) if start.startswith(_ELF_MAGIC) else Pe(file)
    return None if library.is_unsupported else library


_DYNAMIC, _NO_BYTES, _DYNAMIC_SYMBOLS = 6, 8, 11
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29


class _ElfSection(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Elf:
    """A shared library of Linux, in the 64-bit little-endian form that every GPU platform uses."""

    def __init__(self, file: Region) -> None:
        self._file = file
        bits, order, machine, table, entry_size, count, names = file.unpack(_ELF_HEADER)
        self._platform = f"linux-{_ELF_MACHINES.get(machine, machine)}"
        self._sections: list[_ElfSection] = []
        self._names = names
        self.is_unsupported = (bits, order) in ((1, 1), (1, 2), (2, 2))
        if self.is_unsupported:
            return
        if (bits, order) != (2, 1) or entry_size != _ELF_SECTION.size or not count:
            raise Unreadable("has no table of its sections")
        rows = _ELF_SECTION.iter_unpack(file.read(table, count * entry_size))
        self._sections = list(map(_ElfSection._make, rows))

    def describe(self) -> Binary:
        tags = list(self._dynamic_texts())
        rpath, runpath = (
            tuple(folder for tag, text in tags if tag == path_tag for folder in text.split(":"))
            for path_tag in (_RPATH, _RUNPATH)
        )
        return Binary(
            self._platform,
            needed=tuple(text for tag, text in tags if tag == _NEEDED),
            rpath=() if runpath else rpath,
            runpath=runpath,
            code=self._code(),
            imports_torch=any(self.torch_imports()),
            soname=next((text for tag, text in tags if tag == _SONAME), None),
        )

    def _bytes_of(self, number: int) -> Region:
        if number >= len(self._sections):
            raise Unreadable("has a damaged table of sections")
        return self._file.part(self._sections[number].offset, self._sections[number].size)

    def _table(self, kind: int) -> tuple[Region, Region]:
        """The section of that kind, and the strings that it points into."""
        for number, section in enumerate(self._sections):
            if section.kind == kind:
                return self._bytes_of(number), self._bytes_of(section.link)
        raise Unreadable("is not a shared library")

    def _dynamic_texts(self) -> Iterator[tuple[int, str]]:
        table, strings = self._table(_DYNAMIC)
        for tag, value in struct.iter_unpack(
            "<qQ", table.read(0, min(table.size // 16, _MOST_TAGS) * 16)
        ):
            if not tag:
                return
            if tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH):
                yield tag, strings.text(value)

    def _code(self) -> GpuCode:
        names = self._bytes_of(self._names).read()
        for number, section in enumerate(self._sections):
            if section.kind != _NO_BYTES and section.size:
                if names.startswith(b".nv_fatbin\0", section.name):
                    return nvidia_code(self._bytes_of(number))
                if names.startswith(b".hip_fatbin\0", section.name):
                    return amd_code(self._bytes_of(number))
        return GpuCode()

    def _symbols(self) -> tuple[Iterator[tuple[int, int, int]], Region]:
        table, strings = self._table(_DYNAMIC_SYMBOLS)
        return _SYMBOL.iter_unpack(table.read(0, table.size - table.size % _SYMBOL.size)), strings

    def torch_imports(self) -> Iterator[str]:
        symbols, strings = self._symbols()
        if strings.size < _SMALL and not _TORCH_SIGN.search(strings.read()):
            return  # most libraries end here, with no walk through their symbols
        for name, info, section in symbols:
            if not section and info >> 4 == _GLOBAL:
                start = strings.read(name, min(32, strings.size - name))
                if _TORCH_SYMBOL.match(start):
                    yield strings.text(name)

    def torch_exports(self) -> Iterator[str]:
        symbols, strings = self._symbols()
        names = strings.read()
        for name, _, section in symbols:
            if section and (found := _TORCH_SYMBOL.match(names, name)):
                yield found[0].decode(errors="replace")


_32_BITS, _64_BITS = 0x10B, 0x20B
_MOST_DLLS, _MOST_SYMBOLS, _MOST_SECTIONS = 1024, 65536, 96  # the last two are Windows' own limits


class _PeSection(NamedTuple):
    name: bytes
    size: int
    address: int
    stored_size: int  # rounded up, or smaller where the rest is zeros
    offset: int


class Pe:
    """A DLL or an extension module of Windows, in its 64-bit form."""

    def __init__(self, file: Region) -> None:
        (start,) = file.unpack("<I", 0x3C)
        signature, machine, count, optional_size, form = file.unpack(_PE_HEADER, start)
        if signature != b"PE\0\0" or form not in (_32_BITS, _64_BITS) or count > _MOST_SECTIONS:
            raise Unreadable("has a damaged header")
        self.is_unsupported = form == _32_BITS
        self._platform = f"windows-{_PE_MACHINES.get(machine, machine)}"
        self._exports, self._imports = file.unpack("<I4xI", start + 24 + 112)
        rows = _PE_SECTION.iter_unpack(
            file.read(start + 24 + optional_size, count * _PE_SECTION.size)
        )
        self._sections = [
            (section, file.part(section.offset, section.stored_size))
            for section in map(_PeSection._make, rows)
        ]

    def describe(self) -> Binary:
        needed = tuple(dict(self._imported_dlls()))
        imports_torch = any(map(is_torch_library, needed))
        return Binary(self._platform, needed, code=self._code(), imports_torch=imports_torch)

    def torch_imports(self) -> Iterator[str]:
        tables = {table for name, table in self._imported_dlls() if is_torch_library(name)}
        names = (name for table in sorted(tables) for name in self._imported_names(table))
        return islice(names, _MOST_SYMBOLS)

    def torch_exports(self) -> Iterator[str]:
        """All of its exports: an import names its DLL, so none has to be told by its name."""
        if not self._exports:
            return
        count, table = self._at(self._exports).unpack("<24xI4xI")
        if count > _MOST_SYMBOLS:
            raise Unreadable("has a damaged table of exports")
        for address in self._at(table).unpack(f"<{count}I") if count else ():
            yield self._at(address).text(0)

    def _at(self, address: int) -> Region:
        """The bytes from an address in memory to the end of its section."""
        for section, stored in self._sections:
            if 0 <= (offset := address - section.address) < stored.size:
                return stored.part(offset, stored.size - offset)
        raise Unreadable("points outside itself")

    def _imported_dlls(self) -> Iterator[tuple[str, int]]:
        """Each DLL's name, in lower case, and the address of the list of what is taken from it."""
        for number in range(_MOST_DLLS if self._imports else 0):
            lookup, name, addresses = self._at(self._imports).unpack("<I8xII", 20 * number)
            if not name:
                return
            yield self._at(name).text(0, 260).lower(), lookup or addresses

    def _imported_names(self, address: int) -> Iterator[str]:
        table = self._at(address)
        for number in range(_MOST_SYMBOLS):
            (entry,) = table.unpack("<Q", 8 * number)
            if not entry:
                return
            if not entry >> 63:  # that bit marks an import by number
                yield self._at(entry).text(2)

    def _code(self) -> GpuCode:
        readers = {b".nv_fatb": nvidia_code, b".hip_fat": amd_code}
        for section, stored in self._sections:
            if section.name in readers and stored.size:
                return readers[section.name](stored.part(0, min(section.size, stored.size)))
        return GpuCode()
