"""Each package's files, joined to the libraries and to the torch that they would meet."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Mapping, Sequence

from gpuwizard.judge import naming
from gpuwizard.judge.known_packages import known
from gpuwizard.judge.requires import applying, name_in
from gpuwizard.model.build import Build
from gpuwizard.model.environment import Environment
from gpuwizard.model.judgement import Binary, LinkedFile, PackageFacts
from gpuwizard.probe.binaries.loader import Disk, Loader, Loading, library_key
from gpuwizard.probe.binaries.python_code import (
    LOADS_BY_HAND,
    how_imported,
    init_source,
    loads_on_import,
)
from gpuwizard.probe.host import read

_LOADED_ON_IMPORT = re.compile(r"_C\.|(lib)?torch(_(global_deps|python|cpu|cuda|hip))?\.")
_SAMPLE = re.compile(r"/(tests?|examples?|samples)/")


@dataclass(frozen=True)
class Owner:
    """A package, with the final places of its compiled files by their paths within it."""

    facts: PackageFacts
    files: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.facts.name


class Linker:
    def __init__(
        self, disk: Disk, environment: Environment, owners: Sequence[Owner], torch: Build | None
    ) -> None:
        self._disk, self._environment, self._torch = disk, environment, torch
        self._loader = Loader(disk, environment)
        self._os = "windows" if environment.markers.get("os_name") == "nt" else "linux"
        self._owners = {each.name: each for each in owners}
        self._torchs = self._owners["torch"].files if "torch" in self._owners else {}
        self._anywhere = {
            library_key(path): path for each in owners for path in each.files.values()
        }

    def link(self, owner: Owner) -> PackageFacts:
        """Return the package's facts, with those that its files add."""
        files = self._native(owner.files)
        nvidias = [name for name in files if naming.is_nvidia_library(library_key(name))]
        others = [name for name in files if name not in nvidias]
        only_nvidia = bool(nvidias) and (not others or naming.is_nvidia_package(owner.name))
        if owner.name == "torch":
            entries = [name for name in files if _LOADED_ON_IMPORT.match(library_key(name))]
        else:
            entries = self._outermost(nvidias if only_nvidia else others, files)
        by_key = {library_key(path): path for path in files.values()}
        used = (name for name in entries if not _SAMPLE.search(name))
        linked = [self._link_file(owner, by_key, name) for name in used]
        telling = self._telling(owner, linked, only_nvidia)
        return replace(
            owner.facts,
            files=tuple(telling),
            other_files=len(linked) - len(telling),
            only_nvidia_libraries=only_nvidia,
        )

    def _outermost(self, names: list[str], files: Mapping[str, str]) -> list[str]:
        """Leave out the libraries that another file needs: they are judged as a part of that."""
        binaries = map(self._disk.binary, files.values())
        needed = {name for each in binaries if isinstance(each, Binary) for name in each.needed}
        return [name for name in names if library_key(name) not in needed] or names

    def _telling(self, owner: Owner, linked: list[LinkedFile], every: bool) -> list[LinkedFile]:
        """Return the files that bear on the verdict, each with how it is imported."""
        telling = [file for file in linked if every or _bears_on_the_gpu(file)]
        if all(file.unreadable and not self._exists(owner.files[file.path]) for file in telling):
            return []  # files that were deleted on purpose, from an image that must be small
        if owner.name == "torch":
            return telling
        return [self._with_import(file, owner.files[file.path]) for file in telling]

    def _with_import(self, file: LinkedFile, path: str) -> LinkedFile:
        python, misfits = self._environment.python_version, bool(file.missing_symbols)
        imported = how_imported(file.path, self._disk.real(path), python, thorough=misfits)
        return replace(file, imported=imported)

    def _exists(self, path: str) -> bool:
        return os.path.lexists(self._disk.real(path))

    def _native(self, files: Mapping[str, str]) -> dict[str, str]:
        """Without the files for other systems, of a package that ships them for several."""
        described = {name: self._disk.binary(path) for name, path in files.items()}
        ours = f"{self._os}-{self._environment.arch}"
        platforms = {
            name: each.platform for name, each in described.items() if isinstance(each, Binary)
        }
        wanted = {ours} if ours in platforms.values() else set(platforms.values())
        return {
            name: path
            for name, path in files.items()
            if isinstance(described[name], str) or platforms.get(name) in wanted
        }

    def _link_file(self, owner: Owner, own: Mapping[str, str], name: str) -> LinkedFile:
        """`own` has the package's files by the names under which they are asked for."""
        path = owner.files[name]
        opens: tuple[str, ...] = ()
        if owner.facts.from_makers:
            opens = known(owner.name, owner.facts.version, self._os).opens

        def preloaded(library: str) -> str | None:
            if naming.is_torch_library(library):
                return own.get(library) or self._torch_libraries.get(library)
            # A wheel that keeps a library for other wheels has a function to load it.
            shared = None if naming.vendor_of(library) else self._anywhere.get(library)
            return own.get(library) or (shared if shared and self._exists(shared) else None)

        is_torch = owner.name == "torch"
        loading = self._loader.load(
            path, preloaded, lambda each: not _is_shared(each, but_torch=is_torch), opens
        )
        for damaged, why in loading.damaged.items():
            cause = why if damaged == path else f"needs {library_key(damaged)}, which {why}"
            return LinkedFile(name, unreadable=cause)
        users = [path for path, binary in loading.files.items() if binary.imports_torch]
        uses_torch = bool(users) or any(map(naming.is_torch_library, loading.found))
        brings_its_own = not is_torch and any(map(naming.is_torch_library, own))
        file = self._with_absent(LinkedFile(name, uses_torch=uses_torch), owner, loading)
        uses_torch = uses_torch and not brings_its_own
        is_compared = uses_torch and not is_torch
        return replace(
            file,
            code=tuple(binary.code for binary in loading.files.values() if binary.code.vendor),
            needed=tuple(loading.found),
            uses_torch=uses_torch,
            missing_symbols=self._missing_symbols(users, loading, own) if is_compared else (),
        )

    def _with_absent(self, file: LinkedFile, owner: Owner, loading: Loading) -> LinkedFile:
        """Sort the libraries that the loader does not find by what else may bring them."""
        absent = [library for library, found in loading.found.items() if not found]
        search = "never"
        if any(map(naming.is_nvidia_library, absent)):
            search = self._searches(owner, file.path, file.uses_torch)
        missing, through_torch, on_request = [], [], []
        for library in absent:
            is_findable = search != "never" and self._somewhere(library)
            if is_findable and search == "always":
                continue
            if self._torch_loads(library):
                through_torch.append(library)
            elif is_findable:
                on_request.append(library)
            else:
                missing.append(library)
        return replace(
            file,
            missing=tuple(missing),
            off_path=tuple(library for library in missing if library in self._anywhere),
            through_torch=tuple(through_torch),
            on_request=tuple(on_request),
        )

    def _searches(self, owner: Owner, name: str, uses_torch: bool) -> str:
        """Return when its Python code looks for NVIDIA's libraries: always, on request or never."""
        if owner.name == "torch" or naming.is_nvidia_package(owner.name):
            return "always"
        source = init_source(name, self._disk.real(owner.files[name]))
        can_load = LOADS_BY_HAND.search(source) and re.search("nvidia|CUDA_PATH|CUDA_HOME", source)
        if can_load and loads_on_import(source):
            return "always"
        if not uses_torch:  # torch's extensions leave the search to torch
            if self._brings_nvidias_wheels(owner, with_extras=False):
                return "always"
            if self._os == "windows" or self._brings_nvidias_wheels(owner, with_extras=True):
                return "on request"
        return "on request" if can_load else "never"

    def _brings_nvidias_wheels(self, owner: Owner, with_extras: bool) -> bool:
        """Return whether it requires them, itself or through another package than torch."""
        reached = [owner]
        for each in reached:
            for line in each.facts.requires:
                if "extra" in line.partition(";")[2] and not with_extras:
                    continue
                name = name_in(line)
                if re.match(r"nvidia-(?!ml)|cuda-(toolkit|pathfinder)", name):
                    return True
                other = self._owners.get(name) if name != "torch" else None
                if other and other.files and other not in reached:
                    reached.append(other)
        return False

    def _somewhere(self, library: str) -> bool:
        path = self._anywhere.get(library)
        return bool(path and self._exists(path)) or bool(
            self._loader.first(self._loader.toolkits, library)
        )

    def _torch_loads(self, library: str) -> bool:
        """Whether a library of this name is in memory after `import torch`."""
        ours = self._torch.cuda_major if self._torch else None
        if not ours or not naming.is_nvidia_library(library):
            return False
        theirs, path = naming.cuda_of_library(library), self._anywhere.get(library)
        in_a_wheel = path and self._exists(path) and self._is_brought_by_torch(library)
        if in_a_wheel and (not theirs or theirs.major == ours):
            return True
        if in_a_wheel and self._torch_loads_any_cuda and not re.search(r"nvidia.cu\d", str(path)):
            return True
        # torch 1.x ships libcudart-80664282.so.10.2, whose own name is still libcudart.so.10.2.
        loaded = map(self._disk.binary, self._found_by_torch.values())
        own_names = (each.soname for each in loaded if isinstance(each, Binary))
        return library in chain(self._torch_libraries, self._found_by_torch, own_names)

    def _is_brought_by_torch(self, file: str) -> bool:
        """torch loads only what it requires. One that requires none may load any that it finds."""
        library, brought = naming.library_of(file), self._brought_by_torch
        return library in brought if brought else library is not None

    @cached_property
    def _torch_loads_any_cuda(self) -> bool:
        """Recent releases load each library from nvidia/LIBRARY/lib first, whatever its CUDA."""
        folder = self._environment.torch_folder
        return bool(folder and "_preload_cuda_deps(required=False)" in read(folder / "__init__.py"))

    @cached_property
    def _brought_by_torch(self) -> set[str]:
        requires = self._owners["torch"].facts.requires if "torch" in self._owners else ()
        return naming.libraries_brought(applying(requires, self._environment.markers))

    @cached_property
    def _torch_libraries(self) -> dict[str, str]:
        """Those in torch/lib, and those that conda keeps elsewhere."""
        inside = {library_key(path): path for path in self._torchs.values() if self._exists(path)}
        found = self._found_by_torch.items()
        return {**{name: path for name, path in found if naming.is_torch_library(name)}, **inside}

    @cached_property
    def _found_by_torch(self) -> dict[str, str]:
        own = {library_key(path): path for path in self._torchs.values() if self._exists(path)}
        return {
            name: found
            for file, path in own.items()
            if _LOADED_ON_IMPORT.match(file)
            for name, found in self._loader.load(path, own.get, _is_gpus).found.items()
            if found
        }

    def _missing_symbols(
        self, users: Sequence[str], loading: Loading, own: Mapping[str, str]
    ) -> tuple[str, ...] | None:
        torchs = [
            path for key, path in self._torch_libraries.items() if naming.is_torch_library(key)
        ]
        if not torchs:
            return None
        # A package may add to torch's namespaces itself, and load its files in any order.
        readable = (path for path in own.values() if isinstance(self._disk.binary(path), Binary))
        others = [path for path in readable if not naming.is_nvidia_library(library_key(path))]
        return self._disk.missing_symbols(users, [*sorted(torchs), *loading.files, *others])


def _is_gpus(library: str) -> bool:
    return naming.is_torch_library(library) or naming.is_nvidia_library(library)


def _is_shared(library: str, but_torch: bool) -> bool:
    """torch's libraries and the GPU makers' have verdicts of their own."""
    return bool(naming.vendor_of(library)) or (naming.is_torch_library(library) and not but_torch)


def _bears_on_the_gpu(file: LinkedFile) -> bool:
    linked = any(map(naming.vendor_of, file.needed))
    return bool(file.unreadable or file.code or file.uses_torch or linked)
