"""Which packages this very process has loaded, and what has been installed under it since."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Collection, Iterable, Iterator, NamedTuple

from packaging.utils import canonicalize_name

from gpuwizard.model.environment import Kernel
from gpuwizard.model.snapshot import Evidence
from gpuwizard.model.versions import Version

# A line of RECORD for a module: `a/b.py`, `a/__init__.py`, `a.cpython-311-x86_64-linux-gnu.so`.
_MODULE_FILE = re.compile(r"(?m)^([\w/]+?)(?:/__init__)?(?:\.[\w-]+)?\.(?:py|so|pyd),")
# setuptools' .pth files load these into every Python, whether or not anybody uses them.
_START_UP_HOOKS = ("_distutils_hack", "__editable__")


def loaded_packages(changed: Iterable[str], modules: Collection[str]) -> tuple[str, ...]:
    """Return those of the `changed` packages that own one of `modules`, names from `sys.modules`.

    Ask before or after the change. A package that has been removed has no record left to read,
    so what it leaves in memory is returned under the module's own name.
    """
    owned = {package: modules_of(package) for package in changed}
    loaded = [package for package, own in owned.items() if any(name in modules for name in own)]
    if any(not _record(package) for package in owned):
        claimed = set().union(*owned.values())
        loaded += [name for name in modules if name not in claimed and _has_lost_its_file(name)]
    return tuple(loaded)


def is_this_environment(prefix: Path) -> bool:
    """Return whether this process imports from the environment at `prefix`."""
    return prefix.resolve() == Path(sys.prefix).resolve()


def modules_of(package: str) -> set[str]:
    """Return its modules' full names, since several packages can share a folder such as google/."""
    names = {path.replace("/", ".") for path in _MODULE_FILE.findall(_record(package))}
    names.add("torch" if package == "pytorch" else package.replace("-", "_"))
    return {name for name in names if not name.startswith(_START_UP_HOOKS)}


def _record(package: str) -> str:
    try:
        return metadata.distribution(package).read_text("RECORD") or ""
    except metadata.PackageNotFoundError:
        return ""


def _has_lost_its_file(name: str) -> bool:
    """Return whether `name` is a top module of an installed package whose file is gone."""
    if "." in name or name.startswith(_START_UP_HOOKS):
        return False
    try:  # unlike getattr, this wakes no lazy module
        file = Path(object.__getattribute__(sys.modules.get(name), "__dict__")["__file__"])
    except (AttributeError, KeyError, TypeError):
        return False
    return bool({"site-packages", "dist-packages"} & set(file.parts)) and not file.exists()


class _Install(NamedTuple):
    name: str
    version: str
    time: float


def with_changes(evidence: Evidence, kernel: Kernel) -> Evidence:
    """Add the packages that changed after they were loaded, or after a package looked for them."""
    if not kernel.loaded_at:
        return evidence
    stale, late = {}, []
    for install in _installed_since(_start(kernel)):
        loaded = sorted(modules_of(install.name) & sys.modules.keys(), key=len)
        if not loaded and _was_looked_for(install, kernel):
            late.append(install.name)
        elif loaded and install.name != "torch" and (how := _difference(install, loaded, kernel)):
            stale[loaded[0].partition(".")[0]] = how
    return replace(evidence, stale=stale, installed_late=tuple(late) or None)


def _start(kernel: Kernel) -> float:
    """Return when this process started. ipykernel brings psutil from 6.10."""
    with contextlib.suppress(ImportError):
        return float(importlib.import_module("psutil").Process().create_time())
    return min(kernel.loaded_at.values())


def _installed_since(moment: float) -> Iterator[_Install]:
    for folder in filter(None, sys.path):
        for record in Path(folder).glob("*.dist-info"):
            with contextlib.suppress(OSError):
                changed = record.stat().st_ctime  # which a move into place sets too
                name, _, version = record.stem.partition("-")
                if changed > moment:
                    yield _Install(canonicalize_name(name), version, changed)


def _difference(install: _Install, loaded: list[str], kernel: Kernel) -> str | None:
    """Return how the loaded modules differ from the installed package, if they do."""
    in_memory, on_disk = (
        Version.parse(kernel.imported.get(loaded[0])),
        Version.parse(install.version),
    )
    if in_memory and on_disk:  # a module may give fewer numbers than its package
        is_same = all(a == b for a, b in zip(in_memory.numbers, on_disk.numbers))
        return None if is_same else f"Loaded: {install.name} {in_memory}. Installed: {on_disk}."
    if any(kernel.loaded_at.get(name, install.time) < install.time for name in loaded):
        return f"{install.name} {install.version} was installed after another copy had been loaded."
    return None


def _was_looked_for(install: _Install, kernel: Kernel) -> bool:
    """Return whether the last error asks for it, from a package that was loaded before it came."""
    raised = kernel.raised
    name = re.escape(install.name).replace(r"\-", "[-_]")
    if not raised or raised.kind == "ModuleNotFoundError":  # that import would now succeed
        return False
    is_asked_for = re.search(rf"(?i)(?<![\w-]){name}(?![\w-])", raised.message)
    times = (kernel.loaded_at.get(package, install.time) for package in raised.packages)
    return bool(is_asked_for) and any(time < install.time for time in times)
