"""The libraries on the disk, and where the system's loader would look for each.

See ld.so(8) and os.add_dll_directory.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Callable, Collection, Iterable, Mapping, Optional, Sequence

from gpuwizard.model.environment import Environment
from gpuwizard.model.judgement import Binary, GpuCode
from gpuwizard.model.versions import Version
from gpuwizard.probe.binaries import reader
from gpuwizard.probe.binaries.gpu_code import Unreadable
from gpuwizard.system.files import cache_folder, digest, write_whole

FORMAT = 2
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_SYSTEM_CACHE = Path("/etc/ld.so.cache")
# Some builds up to 1.13 split the library, and keep torch's own kernels in the part named _cu.
_NAMES = ("libtorch_cuda_cu.so", "libtorch_cuda.so", "torch_cuda_cu.dll", "torch_cuda.dll")


class Disk:
    """Paths are the final ones. What was read is remembered in `cache` until its file changes."""

    def __init__(
        self, staged: Mapping[str, str], gone: Collection[str] = (), cache: Path | None = None
    ) -> None:
        self._staged, self._gone, self._cache = staged, gone, cache
        self._binaries: dict[str, Binary | str | None] = {}
        self._listings: dict[str, dict[str, str]] = {}
        self._exported: dict[str, frozenset[str]] = {}
        self._used: dict[str, Any] = {}
        self._stored: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(cache.read_bytes()) if cache else {}
            if stored["format"] == FORMAT and stored["digest"] == digest(stored["answers"]):
                self._stored = json.loads(stored["answers"])

    def save(self) -> None:
        if self._cache and self._used.keys() - self._stored.keys():
            answers = json.dumps(self._used)
            document = {"format": FORMAT, "digest": digest(answers), "answers": answers}
            with contextlib.suppress(OSError):  # it only saves time
                write_whole(self._cache, json.dumps(document))

    def real(self, path: str) -> str:
        """Where the file lies now."""
        return self._staged.get(path, path)

    def find(self, folder: str, name: str) -> str | None:
        """The file of that name in that folder. A DLL's name may be in any case."""
        if folder not in self._listings:
            paths = [path for path in self._staged if os.path.dirname(path) == folder]
            with contextlib.suppress(OSError, ValueError):
                on_disk = (os.path.join(folder, file) for file in os.listdir(folder))
                paths += (path for path in on_disk if path not in self._gone)
            self._listings[folder] = {library_key(path): path for path in paths}
        found = self._listings[folder].get(library_key(name))
        return found if found and os.path.exists(self.real(found)) else None

    def binary(self, path: str) -> Binary | str | None:
        """A text says why it cannot be read. None is a file that is of no interest."""
        if path not in self._binaries:
            answer = self._remembered("binary", [path], lambda: _describe(self.real(path)))
            self._binaries[path] = _binary(answer) if isinstance(answer, dict) else answer
        return self._binaries[path]

    def missing_symbols(
        self, users: Sequence[str], providers: Sequence[str]
    ) -> tuple[str, ...] | None:
        """What `users` import from torch and no provider exports; None if one cannot be read."""

        def compare() -> list[str] | None:
            try:
                unresolved = {
                    name for path in users for name in reader.torch_imports(self.real(path))
                }
                for path in providers:
                    if unresolved:
                        unresolved -= self._exports(path)
            except Unreadable:
                return None
            return sorted(unresolved)

        missing = self._remembered(f"symbols of {len(users)}", [*users, *providers], compare)
        return None if missing is None else tuple(missing)

    def _exports(self, path: str) -> frozenset[str]:
        if path not in self._exported:
            self._exported[path] = frozenset(reader.torch_exports(self.real(path)))
        return self._exported[path]

    def _remembered(self, question: str, paths: Sequence[str], answer: Callable[[], Any]) -> Any:
        key = digest(repr([question, *map(self._stamp, paths)]))
        if key not in self._used:
            self._used[key] = self._stored[key] if key in self._stored else answer()
        return self._used[key]

    def _stamp(self, path: str) -> object:
        """The same for every link to one file, and another after any change to it."""
        try:
            status = os.stat(self.real(path))
        except (OSError, ValueError):
            return None
        return status.st_ino or path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16384)
def library_key(path: str) -> str:
    """The name by which other libraries ask for it."""
    name = os.path.basename(path)
    return name.lower() if name[-4:].lower() == ".dll" else name


def _describe(path: str) -> dict[str, Any] | str | None:
    try:
        binary = reader.read_binary(path)
    except Unreadable as why:
        return str(why)
    return asdict(binary) if binary else None


def _binary(stored: dict[str, Any]) -> Binary:
    code = stored["code"]
    return Binary(
        stored["platform"],
        tuple(stored["needed"]),
        tuple(stored["rpath"]),
        tuple(stored["runpath"]),
        GpuCode(code["targets"], Version.parse(code["cuda"]), code["vendor"]),
        stored["imports_torch"],
        stored["soname"],
    )


# Finds a library, by its name, that Python code has loaded before the loader is asked for it.
Preloaded = Callable[[str], Optional[str]]


@dataclass
class Loading:
    """What happens when one file is loaded."""

    files: dict[str, Binary] = field(default_factory=dict)  # by path: itself, and what it brings
    found: dict[str, str | None] = field(default_factory=dict)  # each name that they ask for
    damaged: dict[str, str] = field(default_factory=dict)  # by path: why it cannot be read


class Loader:
    def __init__(self, disk: Disk, environment: Environment) -> None:
        self._disk, self._environment = disk, environment

    def load(
        self,
        path: str,
        preloaded: Preloaded,
        follow: Callable[[str], bool],
        opens: Sequence[str] = (),
    ) -> Loading:
        """`follow` picks, by name, the libraries whose own needs are looked into.

        `opens` are names that the file asks for later, when it runs.
        """
        loading = Loading()
        queue: list[tuple[str, tuple[str, ...]]] = [(path, ())]
        for current, inherited in queue:
            binary = self._disk.binary(current)
            if isinstance(binary, str):
                loading.damaged[current] = binary
            if not isinstance(binary, Binary) or current in loading.files:
                continue
            loading.files[current] = binary
            inherited = (*_expanded(binary.rpath, current), *inherited)
            for name in (*binary.needed, *(opens if binary.code.vendor else ())):
                if name in loading.found:
                    continue
                folders = self._folders(binary, current, inherited, late=name in opens)
                found = loading.found[name] = self.first(folders, name) or preloaded(name)
                if found and follow(name) and not self._is_systems(found):
                    queue.append((found, inherited))
        return loading

    def first(self, folders: Iterable[str], name: str) -> str | None:
        return next(filter(None, (self._disk.find(folder, name) for folder in folders)), None)

    def _folders(
        self, binary: Binary, path: str, inherited: Sequence[str], late: bool
    ) -> list[str]:
        if binary.platform.startswith("windows"):
            # Python leaves PATH out, but a library that opens another by itself does not.
            return [os.path.dirname(path), *self._windows, *(_variable("PATH") if late else ())]
        before = () if binary.runpath else (*inherited, *self._pythons_own)
        after = _expanded(binary.runpath, path)
        return [*before, *_variable("LD_LIBRARY_PATH"), *after, *self._pythons_own, *self._system]

    @cached_property
    def _pythons_own(self) -> list[str]:
        """conda's Python has its environment's lib in its own RPATH."""
        prefix = Path(os.path.realpath(self._environment.python)).parent.parent
        return [str(prefix / "lib")] if (prefix / "conda-meta").is_dir() else []

    @cached_property
    def _system(self) -> list[str]:
        """The folders that ldconfig knows. Its cache holds the whole path of each library."""
        paths = []
        with contextlib.suppress(OSError):
            paths = re.findall(rb"\0(/[^\0]*)/[^/\0]*\.so", _SYSTEM_CACHE.read_bytes())
        return [*map(os.fsdecode, dict.fromkeys(paths)), *_SYSTEM_FOLDERS]

    @cached_property
    def _windows(self) -> list[str]:
        prefix, system = self._environment.prefix, os.environ.get("SYSTEMROOT", "C:\\Windows")
        return [str(prefix), str(prefix / "Library" / "bin"), os.path.join(system, "System32")]

    def _is_systems(self, path: str) -> bool:
        """The system's own libraries have what they need."""
        folder = os.path.dirname(path)
        return folder == self._windows[-1] or bool(re.match(r"(/usr)?/lib(64)?(/[\w-]+)?$", folder))

    @cached_property
    def toolkits(self) -> list[str]:
        """Where a package that searches for CUDA by itself would find an installed toolkit."""
        homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
        inside = ("lib64", "lib", "bin", "bin/x64")
        folders = [os.path.join(home, part) for home in filter(None, homes) for part in inside]
        return folders + (_variable("PATH") if os.name == "nt" else [])


def _variable(name: str) -> list[str]:
    return [os.path.abspath(each) for each in os.environ.get(name, "").split(os.pathsep) if each]


def _expanded(folders: Sequence[str], path: str) -> list[str]:
    """With $ORIGIN as the folder that `path` is found in, and as the one that it is linked to."""
    if not folders:
        return []
    paths = [path, os.path.realpath(path)] if os.path.islink(path) else [path]
    return [
        os.path.normpath(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin))
        for origin in map(os.path.dirname, paths)
        for folder in folders
        if folder
    ]


def torch_targets(
    folder: Path, prefix: Path, stated: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """`stated` are the targets by its header, which stand unless the library lacks one of them."""
    places = [folder / "lib"]
    if (prefix / "conda-meta").is_dir():
        places += [prefix / "lib", prefix / "Library" / "bin"]
    paths = (place / name for place in places for name in (*_NAMES, "libtorch_hip.so"))
    library = next((str(path) for path in paths if path.exists()), None)
    if not library:
        return stated
    disk = Disk({}, cache=cache_folder("binaries-1", f"{digest(library)}.json"))
    binary = disk.binary(library)
    disk.save()
    counts = binary.code.targets if isinstance(binary, Binary) else {}
    if not counts or (stated and counts.keys() >= set(stated)):
        return stated
    # A few of its kernels are also built for single cards, which that does not make supported.
    common = (target for target, count in counts.items() if 2 * count > max(counts.values()))
    return tuple(sorted(common, key=lambda target: (target[0] == "c", len(target), target)))
