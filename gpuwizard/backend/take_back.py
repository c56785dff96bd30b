"""The one way back: from an install that is done, has failed or was killed, by pip, uv or conda.

It takes no tool, no network and no free block on the disk. Each step can be repeated, so a kill
in here is mended by the next call.
"""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Collection, Iterable, Iterator

from packaging.specifiers import SpecifierSet

from gpuwizard.backend import conda_meta, inventory, journal, pip_guard
from gpuwizard.backend.inventory import CONDA, Layout, project_of
from gpuwizard.backend.journal import Journal, Swap
from gpuwizard.backend.moves import delete, discard, move
from gpuwizard.model.environment import Distribution
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version
from gpuwizard.system.files import PARTIAL


@dataclass(frozen=True)
class WayBack:
    """What taking a transaction back does. Each mapping gives packages their versions."""

    restores: dict[str, str]
    removes: dict[str, str]
    later: dict[str, str]  # installed since by other means, and kept


@dataclass(frozen=True)
class _Reversal:
    """The same for one swap."""

    going: list[Distribution]  # from the environment
    returning: list[Distribution]  # from the old files
    later: list[Distribution]
    taken: set[str]  # the files that no old one may replace


def way_back(layout: Layout, folder: Path) -> WayBack:
    """Return what `take_back` would do. Nothing is written."""
    swaps = journal.swaps_in(layout, folder)
    is_done = swaps[-1][1].phase == "done"
    reversals: list[_Reversal] = []
    for swap, record in swaps:
        if record.phase != "staging" and (record.before or record.after):
            gone = {project_of(found.name) for each in reversals for found in each.going}
            reversals.append(_reversal(swap, record, is_done, gone))
    return _summed_up(reversals)


def take_back(layout: Layout, folder: Path) -> WayBack:
    """Put the packages and the pins back as they were before the transaction in `folder`."""
    swaps = journal.swaps_in(layout, folder)
    whole = swaps[-1][1]
    is_done = whole.phase == "done"
    if is_done:
        (folder / "reserve").unlink(missing_ok=True)  # format 2 kept some space for this
        journal.advance(folder, "in")
    reversals = []
    for swap, record in swaps:
        if record.phase != "staging" and (record.before or record.after):
            reversals.append(_reversal(swap, record, is_done))
            _reverse(swap, record, reversals[-1])
        if swap.folder != folder:
            discard(swap.folder)
    way = _summed_up(reversals)
    if "torch" not in way.later:
        _restore_pins(layout, whole)
    discard(folder)
    return way


def _reversal(swap: Swap, record: Journal, is_done: bool, gone: Collection[str] = ()) -> _Reversal:
    """Decide what goes and what returns, once the packages `gone` have been taken back.

    Undo takes back whatever has become of the install's packages, and has said so. After a kill
    the user may have mended things by hand, so the result is as if the repair had come first.
    """
    now = [found for found in _packages(swap.layout, record) if project_of(found.name) not in gone]
    old = _packages(swap.old, record)
    if record.action == "conda":
        old = [found for found in old if found.name.startswith(CONDA)]
    concerned = {*record.before, *record.after}
    later = [found for found in now if _is_later(found, swap, record)]
    ours = [found for found in now if found.name in concerned and found not in later]
    if record.phase == "out":
        ours = []  # those of these names are the old ones

    if is_done:
        projects = set(map(project_of, concerned))
        going = ours + [found for found in later if project_of(found.name) in projects]
    else:
        going = _going_after_a_kill(ours, later, old, swap)
    kept = [found for found in (*ours, *later) if found not in going]
    return _with_old_ones(going, kept, old, swap)


def _going_after_a_kill(
    ours: list[Distribution], later: list[Distribution], old: list[Distribution], swap: Swap
) -> list[Distribution]:
    """Return what the swap brought and what stands in an old one's place, unless it is needed."""
    whole = _still_whole(old, later, swap)
    relied_on = _relied_on(later, ours, whole, swap.layout)
    rivals = [found for found in later if project_of(found.name) in whole]
    return [found for found in (*ours, *rivals) if found not in relied_on]


def _with_old_ones(
    going: list[Distribution], kept: list[Distribution], old: list[Distribution], swap: Swap
) -> _Reversal:
    """An old package returns, unless one that is kept has its name, or a kept torch its files."""
    names = {project_of(found.name) for found in kept}
    taken = inventory.owned_by(kept, swap.layout) if "torch" in names else set()
    free = [found for found in old if project_of(found.name) not in names]
    returning = [found for found in free if not inventory.overwritten(found, taken, swap.old)]
    return _Reversal(going, returning, kept, taken)


def _packages(layout: Layout, record: Journal) -> list[Distribution]:
    """Where conda is at work, a .dist-info that it brings is only some more of its files."""
    wheels = inventory.installed(layout)
    if record.action != "conda":
        return wheels
    condas, arriving = inventory.conda_packages(layout), set(record.arriving)
    linked = {project_of(found.name) for found in condas}

    def is_condas(found: Distribution) -> bool:
        is_announced = f"{layout.relative(found.path)}/METADATA" in arriving
        return found.installer in ("conda", "") or (is_announced and found.name in linked)

    return condas + [found for found in wheels if not is_condas(found)]


def _is_later(found: Distribution, swap: Swap, record: Journal) -> bool:
    """Tell whether somebody else has installed it: the swap neither found it nor brought it."""
    path = swap.layout.relative(found.path)

    def is_also_in(tree: Layout) -> bool:
        return all((root / path / "METADATA").exists() for root in (tree.root, swap.layout.root))

    if record.phase != "out" and record.after.get(found.name) == found.version:
        return is_also_in(swap.new)
    if record.present is not None:
        was_here = path in record.present
    elif found.name in (*record.before, *record.after):
        was_here = record.before.get(found.name) == found.version
    else:
        was_here = True
    return not was_here or (record.action != "conda" and is_also_in(swap.old))


def _still_whole(old: list[Distribution], later: list[Distribution], swap: Swap) -> dict[str, str]:
    """Return the versions of the old packages of which no later install has destroyed a file.

    That can happen to the files that had not moved out yet.
    """
    rewritten = inventory.owned_by(later, swap.layout)
    lost = {path for path in rewritten if not (swap.old.root / path).exists()}
    return {
        project_of(found.name): found.version.partition(" ")[0]
        for found in old
        if not inventory.overwritten(found, lost, swap.old)
    }


def _relied_on(
    later: list[Distribution], ours: list[Distribution], old: dict[str, str], layout: Layout
) -> list[Distribution]:
    """Return what a user has asked for since, and what that needs and the `old` do not give."""
    needed = {name for found in later for name, _ in _needs(found, layout)}

    def is_asked_for(found: Distribution) -> bool:
        is_marked = found.installer == "pip" and (found.path / "REQUESTED").exists()  # uv marks all
        return is_marked or project_of(found.name) not in needed - {"torch"}

    kept = list(filter(is_asked_for, later))
    for found in kept:
        for name, versions in _needs(found, layout):
            if versions is not None and name in old and admits(versions, Version.parse(old[name])):
                continue
            others = (each for each in (*later, *ours) if each not in kept)
            kept += [each for each in others if project_of(each.name) == name]
    return kept


def _needs(found: Distribution, layout: Layout) -> Iterator[tuple[str, SpecifierSet | None]]:
    """conda has solved for the very builds that were there, so no other version will do for it."""
    if found.name.startswith(CONDA):
        for spec in inventory.conda_record(found).get("depends", ()):
            yield project_of(CONDA + spec.split()[0]), None
    for need in inventory.requirements(found, layout):
        yield need.name, need.specifier


def _reverse(swap: Swap, record: Journal, reversal: _Reversal) -> None:
    layout, old = swap.layout, swap.old
    for found in reversal.going:  # first, so that no half of a package counts as installed
        move(found.path, swap.gone.root / layout.relative(found.path))
    in_use = inventory.owned_by(_packages(layout, record), layout)
    delete(_new_files(swap, record) - in_use, layout, swap.folder)
    journal.advance(swap.folder, "out")
    shutil.rmtree(swap.gone.root, ignore_errors=True)

    superseded = [found for found in _packages(old, record) if found not in reversal.returning]
    if reversal.later and old.root.exists():
        obsolete = inventory.owned_by(superseded, old) - inventory.owned_by(reversal.returning, old)
        delete(obsolete - in_use, layout, swap.folder)
        delete(obsolete | reversal.taken, old, swap.folder)
    if old.root.exists():
        move(old.root, layout.root)
    if record.action == "conda":
        names = [name[len(CONDA) :] for name in (*record.before, *record.after)]
        with contextlib.suppress(OSError):  # on a full disk, the packages matter more
            conda_meta.withdraw_requests(layout.root, record.history, names)


def _new_files(swap: Swap, record: Journal) -> set[str]:
    """Return the files of the packages that go, and of those that have arrived in part."""
    files = inventory.owned_by(_packages(swap.gone, record), swap.gone)
    if record.phase == "out":
        return files
    if record.action != "conda":
        return files | inventory.owned_by(inventory.installed(swap.new), swap.new)
    replaced = inventory.owned_by(inventory.conda_packages(swap.old), swap.old)
    backups = {f"{path}.c~" for path in (*replaced, *record.arriving)}  # conda's, until it is done
    return {*files, *record.arriving, *backups}


def _restore_pins(layout: Layout, record: Journal) -> None:
    if record.conda_pins is None and record.phase == "staging":
        return  # a plain command has run, or formats 1 and 2 had not noted them yet
    environment = layout.environment
    for folder in (environment.prefix, environment.prefix / "conda-meta"):
        if (folder / PARTIAL).exists():
            (folder / PARTIAL).unlink()
    if not pip_guard.is_set_to(environment, record.pin):
        pip_guard.write(environment, record.pin)
    if record.conda_pins is not None:
        conda_meta.write_pins(environment.prefix, record.conda_pins)


def _summed_up(reversals: list[_Reversal]) -> WayBack:
    """Of two swaps that change one package, the earlier, which comes later, has the last word."""
    restores: dict[str, str] = {}
    removes: dict[str, str] = {}
    for each in reversals:
        going = _versions(each.going)
        restores = {name: version for name, version in restores.items() if name not in going}
        restores.update(_versions(each.returning))
        removes = {**going, **removes}
    removes = {name: version for name, version in removes.items() if name not in restores}
    later = _versions(found for each in reversals for found in each.later)
    return WayBack(restores, removes, later)


def _versions(packages: Iterable[Distribution]) -> dict[str, str]:
    return {project_of(found.name): found.version for found in packages}
