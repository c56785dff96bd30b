"""The GPU libraries that come with torch, and what a switch of CUDA version must do about them.

The -cu12 and -cu13 packages of cuDNN, NCCL and others write the same paths. pip keeps both sets,
the last install wins, and removing either deletes the files of the other.
"""

from __future__ import annotations

from pathlib import Path
from typing import Collection, Iterable, Sequence

from gpuwizard.backend.inventory import (
    LIBRARY,
    Layout,
    files_of,
    is_library,
    overwritten,
    requirements,
)
from gpuwizard.model.environment import Distribution
from gpuwizard.probe.python.records import record_hash


def unneeded(
    installed: Sequence[Distribution],
    arriving: Sequence[Distribution],
    paths: Collection[str],
    layout: Layout,
) -> set[str]:
    """The libraries that nothing will need, but for those that the user installed by name.

    `paths` are the files about to arrive: a library that they overwrite is of no use either way.
    """
    names = {new.name for new in arriving}
    staying = [old for old in installed if old.name not in names]
    came_along = _needed([old for old in installed if old.name in names], installed, layout)

    def may_go(library: Distribution) -> bool:
        if library.installer == "uv":  # it marks every package as requested
            return library.name in came_along or overwritten(library, paths, layout)
        return not (library.path / "REQUESTED").exists() or overwritten(library, paths, layout)

    spare = {old.name for old in staying if is_library(old) and may_go(old)}
    outside = [d for d in layout.environment.distributions.values() if not is_inside(d, layout)]
    roots = [d for d in (*staying, *arriving, *outside) if d.name not in spare]
    return spare - _needed(roots, [*staying, *arriving], layout)


def damaged(
    installed: Sequence[Distribution], arriving: Sequence[Distribution], layout: Layout
) -> list[Distribution]:
    """The libraries that `arriving` needs and finds installed, but whose files are not theirs."""
    names = {new.name for new in arriving}
    staying = [old for old in installed if old.name not in names]
    needed = _needed(arriving, [*staying, *arriving], layout)
    records = {old.name: files_of(old, layout) for old in installed if is_library(old)}

    def wrong(path: str, hashed: str, size: str) -> bool:
        file = layout.root / path
        if not file.is_file() or (size and str(file.stat().st_size) != size):
            return True
        disputed = any(files[path][0] != hashed for files in records.values() if path in files)
        return disputed and _hash_of(file) != hashed

    return [
        old
        for old in staying
        if old.name in needed
        and any(h and wrong(path, h, size) for path, (h, size) in records.get(old.name, {}).items())
    ]


def _needed(
    roots: Iterable[Distribution], among: Iterable[Distribution], layout: Layout
) -> set[str]:
    """Nothing records the extras that a package was installed with, as in jax[cuda12].

    So all of a root's extras count; but not a library's, since cuda-toolkit has one for each part.
    """
    by_name = {distribution.name: distribution for distribution in among}
    queue = [
        need
        for root in roots
        for need in requirements(root, layout, () if LIBRARY.fullmatch(root.name) else None)
    ]
    seen: set[tuple[str, frozenset[str]]] = set()
    for need in queue:
        if need.name in by_name and (key := (need.name, frozenset(need.extras))) not in seen:
            seen.add(key)
            queue += requirements(by_name[need.name], layout, need.extras)
    return {name for name, _ in seen}


def is_inside(distribution: Distribution, layout: Layout) -> bool:
    return distribution.path.suffix == ".dist-info" and layout.holds(distribution.path.resolve())


def _hash_of(file: Path) -> str:
    with file.open("rb") as stream:
        return record_hash(iter(lambda: stream.read(1 << 20), b""))
