"""The verdict on every GPU package of an environment, as it is or as an install would leave it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Collection, Iterator, Mapping, Sequence

from gpuwizard.judge import facts, naming
from gpuwizard.judge.known_packages import is_listed, known
from gpuwizard.judge.packages import judge_together
from gpuwizard.judge.requires import name_in
from gpuwizard.model.environment import Distribution, Environment
from gpuwizard.model.judgement import Judgement, Overwritten, PackageFacts
from gpuwizard.model.snapshot import Installed, Machine, Snapshot
from gpuwizard.probe.binaries.linking import Linker, Owner
from gpuwizard.probe.binaries.loader import Disk
from gpuwizard.probe.python.environment import distributions_in
from gpuwizard.probe.python.installed import describe_installed
from gpuwizard.probe.python.records import (
    compiled_files,
    conda_files,
    file_hash,
    origin_kind,
    recorded_files,
    source_of,
)
from gpuwizard.system.files import cache_folder, digest


def judge_stack(
    environment: Environment,
    machine: Machine,
    staged: Sequence[Path] = (),
    removed: Collection[str] = (),
) -> list[Judgement]:
    """Judge every package that holds GPU code or bears on torch. Nothing is imported.

    `staged` are folders laid out like site-packages, such as unpacked wheels. Their packages count
    as installed, in place of those of the same names, and the `removed` ones count as gone.
    """
    arriving = {each.name: each for folder in staged for each in distributions_in(folder)}
    after = _changed(environment, arriving, removed)
    installed = describe_installed(after)
    torch = facts.installed_build(Snapshot(machine, installed))

    owners = _owners(after, installed)
    places = {}  # of the staged files, by their final ones
    for name in arriving:
        owner, site = owners[name], environment.scheme["platlib"]
        final = {file: os.path.normpath(f"{site}/{file}") for file in owner.files}
        places.update({final[file]: path for file, path in owner.files.items()})
        owners[name] = replace(owner, files=final)
    if after.torch_folder:
        owners["torch"] = _imported_torch(after, after.torch_folder, owners.get("torch"))
    for owner in _conda_libraries(environment, but={*after.distributions, *removed}):
        owners[owner.name] = owner
    gone: set[str] = set()
    for name in environment.distributions.keys() & {*arriving, *removed}:
        gone.update(compiled_files(environment.distributions[name]).values())

    cache_name = f"{digest(str(environment.prefix))}{'-staged' * bool(staged)}.json"
    disk = Disk(places, gone, cache_folder("binaries-1", cache_name))
    linker = Linker(disk, after, list(owners.values()), torch)
    packages = [linker.link(owner) for owner in owners.values()]
    disk.save()
    lost = {(each.loser, each.winner): each for each in _overwritten(after, owners, disk)}
    return judge_together([_with_losses(each, lost.values()) for each in packages], torch, machine)


def _changed(
    environment: Environment, arriving: dict[str, Distribution], removed: Collection[str]
) -> Environment:
    kept = {name: each for name, each in environment.distributions.items() if name not in removed}
    torch_folder = None if "torch" in removed else environment.torch_folder
    if "torch" in arriving:
        torch_folder = arriving["torch"].path.parent / "torch"
    return replace(environment, distributions={**kept, **arriving}, torch_folder=torch_folder)


def _owners(environment: Environment, installed: Installed) -> dict[str, Owner]:
    versions: dict[str, str | None] = {
        name: each.version for name, each in environment.distributions.items()
    }
    if torch := installed.version("torch"):  # PyPI's has its label only in its files
        versions["torch"] = torch
    owners = {}
    for name, each in environment.distributions.items():
        files = compiled_files(each)
        package = PackageFacts(
            name,
            versions[name],
            beside=versions,
            requires=each.requires,
            variant=installed.companion_variants.get(name),
        )
        if files or is_listed(name):  # of the others it is not worth reading
            package = replace(package, origin=origin_kind(each), source=source_of(each))
        if each.installer == "conda":  # its recipe has requirements of its own
            package = replace(package, beside=None)
        owners[name] = Owner(package, files)
    if torch and "torch" not in owners:
        owners["torch"] = Owner(PackageFacts("torch", torch), {})
    return owners


def _imported_torch(environment: Environment, folder: Path, owner: Owner | None) -> Owner:
    """The torch that `import` finds, which a source build or a vendor may have left unrecorded."""
    owner = owner or Owner(PackageFacts("torch"), {})
    recorded = environment.distributions.get("torch")
    if owner.files and recorded and recorded.path.parent == folder.parent:
        return owner
    files = {}
    for pattern in ("_C.*so", "_C.*pyd", "lib/*.so*", "lib/*.dll"):
        for path in sorted(folder.glob(pattern)):
            files[path.relative_to(folder.parent).as_posix()] = str(path)
    return replace(owner, files=files or owner.files)


def _conda_libraries(environment: Environment, but: Collection[str]) -> Iterator[Owner]:
    """conda keeps compiled libraries in packages of their own. libtorch is judged as torch."""
    for name, (version, build) in environment.conda_packages.items():
        if name not in but and name not in ("libtorch", "pytorch", "python"):
            record = environment.prefix / "conda-meta" / f"{name}-{version}-{build}.json"
            yield Owner(PackageFacts(name, version, "conda"), conda_files(record))


def _overwritten(
    environment: Environment, owners: Mapping[str, Owner], disk: Disk
) -> Iterator[Overwritten]:
    """Yield who has lost a compiled file to whom. The winner's RECORD describes what is there."""
    claims: dict[str, dict[str, str]] = {}  # by a file's place: each package's own name for it
    for name in environment.distributions:
        for file, path in owners[name].files.items():
            claims.setdefault(disk.real(path), {})[name] = file
    shared = [path for path in claims if len(claims[path]) > 1 and Path(path).is_file()]
    record = lru_cache(maxsize=None)(recorded_files)
    settled = set()
    for path in sorted(shared, key=os.path.getsize):  # of those that two share, the least is hashed
        rows = {}
        for name, file in claims[path].items():
            rows[name] = record(environment.distributions[name].path).get(file, ("", ""))
        if frozenset(rows) in settled or len(set(rows.values())) == 1:
            continue
        winner = next((name for name, row in rows.items() if _is_as_recorded(path, *row)), None)
        for name, row in rows.items():
            if winner and row[0] and row != rows[winner]:
                settled.add(frozenset(rows))
                if not known(name).interchangeable:
                    yield Overwritten(Path(path).name, name, winner)


def _is_as_recorded(path: str, hashed: str, size: str) -> bool:
    with contextlib.suppress(OSError):
        return size == str(Path(path).stat().st_size) and hashed == file_hash(Path(path))
    return False


def _with_losses(package: PackageFacts, lost: Collection[Overwritten]) -> PackageFacts:
    """Add its own loss, and those of NVIDIA's libraries that it names under any of its extras."""
    if not lost or not (package.files or is_listed(package.name)):
        return package
    named = set(filter(naming.is_nvidia_package, map(name_in, package.requires)))
    if package.only_nvidia_libraries or not package.files:
        named.clear()
    own = [each for each in lost if each.loser == package.name]
    needed = [each for each in lost if each.loser in named and each.winner not in named]
    return replace(package, overwritten=(*own, *needed))
