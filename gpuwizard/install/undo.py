"""Taking the last install back, whichever tool made it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Mapping

from gpuwizard.backend import inventory, journal, transaction
from gpuwizard.backend.inventory import Layout, project_of
from gpuwizard.backend.take_back import WayBack, take_back, way_back
from gpuwizard.backend.transaction import listed
from gpuwizard.conda import earlier_undo
from gpuwizard.judge.naming import variant_in
from gpuwizard.model.build import UNKNOWN, Build, variant_of
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version

NOTHING_CHANGED = Problem(
    "recovered",
    "The last install was interrupted and has left no change, so nothing was taken back.",
    "The install before it stays. To take that one back, undo again.",
    "note",
)


@dataclass(frozen=True)
class UndoPreview:
    restores: Mapping[str, str] = field(default_factory=dict)  # name: the version that comes back
    removes: Mapping[str, str] = field(default_factory=dict)  # those that the install added
    warnings: tuple[Problem, ...] = ()
    torch: Build | None = None  # the one that comes back, as its kept files describe it

    @property
    def summary(self) -> str:
        parts = [
            f"{verb} {listed(packages)}"
            for verb, packages in (("brings back", self.restores), ("removes", self.removes))
            if packages
        ]
        return f"Undo {', and '.join(parts) or 'clears away an install that was interrupted'}."


def preview_undo(environment: Environment) -> UndoPreview:
    """Return what `undo` would do. Raises Failure if there is nothing to take back."""
    layout = Layout.of(environment)
    if transaction.was_plain(layout):
        raise Failure(transaction.PLAIN_WAS_KILLED)
    if folder := transaction.unfinished(layout):
        way = way_back(layout, folder)
        summary = f"What you have installed since stays: {listed(way.later)}."
        notes = [Problem("changed-since", summary, severity="note")] if way.later else []
        return UndoPreview(way.restores, way.removes, tuple(notes), _torch(layout, folder, way))
    if journal.exists(layout.pending):  # killed just after its end
        return _preview_of_finished(layout, layout.pending)
    if layout.interrupted.exists():
        return UndoPreview()
    previews = []
    for record in _last_records(layout):
        if isinstance(record, Path):
            previews.append(_preview_of_finished(layout, record))
        else:
            way = earlier_undo.way_back(layout, record)
            previews.append(UndoPreview(way.restores, way.removes))
    restores = {name: version for each in previews for name, version in each.restores.items()}
    removes = {name: v for name, v in previews[0].removes.items() if name not in restores}
    return UndoPreview(restores, removes, previews[0].warnings, previews[-1].torch)


def undo(environment: Environment, job: Job) -> tuple[str, ...]:
    """Take the last install back, be it finished or not. Return the packages that changed."""
    layout = Layout.of(environment)
    preview_undo(environment)  # for its refusals
    with transaction.exclusive(layout):
        way = transaction.settle(layout)
        if way or layout.interrupted.exists():
            layout.interrupted.unlink(missing_ok=True)
            names = sorted({*way.restores, *way.removes}) if way else []
            job.emit(transaction.recovered(way) if way and names else NOTHING_CHANGED)
            return tuple(names)

    job.step("Putting the earlier packages back")
    ways = []
    for record in _last_records(layout):
        if isinstance(record, Path):
            with transaction.exclusive(layout):
                transaction.refuse_if_loaded(layout, _installed_files(layout))
                ways.append(take_back(layout, record))
        else:
            ways.append(earlier_undo.way_back(layout, record))
            earlier_undo.take_back(layout, record, job)
    names = sorted({name for way in ways for name in (*way.restores, *way.removes)})
    if "torch" in names:
        journal.forget_torch(environment)
    return tuple(names)


def _last_records(layout: Layout) -> list[Path | earlier_undo.EarlierUndo]:
    """Newest first. Before 0.2, conda had its own, and a switch between pip and conda took both."""
    condas = earlier_undo.load(layout)
    if not layout.undo.exists():
        if condas:
            return [condas]
        summary = f"There is no install to take back in {layout.environment.prefix}."
        fix = "Only the last install by gpuwizard can be undone, and none made with --plain."
        raise Failure(Problem("nothing-to-undo", summary, fix))
    if not condas:
        return [layout.undo]
    wheels = journal.read(layout.undo)
    had_wheel, had_conda = "torch" in wheels.before, bool(condas.before.get("pytorch"))
    if condas.time > (layout.undo / "journal.json").stat().st_mtime:
        is_switch = had_wheel and "pytorch" in condas.before and not had_conda
        return [condas, layout.undo] if is_switch else [condas]
    is_switch = had_conda and "torch" in wheels.after and not had_wheel
    return [layout.undo, condas] if is_switch else [layout.undo]


def _preview_of_finished(layout: Layout, folder: Path) -> UndoPreview:
    prints: dict[str, str | None] = {}
    for swap, record in reversed(journal.swaps_in(layout, folder)):
        if lost := sorted(record.before.keys() - _fingerprints(swap.old).keys()):
            summary = f"The undo copy in {folder} has lost {', '.join(map(project_of, lost))}."
            fix = "Nothing was changed. Install the earlier build with --torch and --variant."
            raise Failure(Problem("undo-damaged", summary, fix))
        replaced = {project_of(name) for name in (*record.before, *record.after)}
        prints = {name: mark for name, mark in prints.items() if project_of(name) not in replaced}
        prints.update({**dict.fromkeys(record.before), **record.fingerprints})

    way, now = way_back(layout, folder), _fingerprints(layout)
    texts = list(_unmet_afterwards(layout, way))
    if changed := sorted({project_of(name) for name in prints if now.get(name) != prints[name]}):
        texts.insert(0, f"A later install has changed {', '.join(changed)}; that is undone too.")
    warnings = [Problem("changed-since", text, severity="warning") for text in texts]
    for file, difference in journal.edits_in(folder).items():
        summary = f"Undo leaves what --write has changed in {file}."
        fix = "Take these lines back by hand, or the project's next sync installs them again."
        warnings.append(Problem("written", summary, fix, "warning", tuple(difference), file=file))
    return UndoPreview(way.restores, way.removes, tuple(warnings), _torch(layout, folder, way))


def _fingerprints(layout: Layout) -> dict[str, str]:
    packages = (*inventory.installed(layout), *inventory.conda_packages(layout))
    return {found.name: inventory.fingerprint(found) for found in packages}


def _unmet_afterwards(layout: Layout, way: WayBack) -> Iterator[str]:
    """conda's packages may have other names than their distributions, so those are left out."""
    for other in inventory.installed(layout):
        is_going = other.name in way.restores or other.name in way.removes
        if is_going or (other.installer == "conda" and other.name not in way.later):
            continue
        for need in inventory.requirements(other, layout):
            back = way.restores.get(need.name, "").partition(" ")[0]
            if need.name in way.removes:
                yield f"{other.name} needs {need.name}, which will be removed."
            elif back and not admits(need.specifier, Version.parse(back)):
                yield f"{other.name} needs {need.name}{need.specifier}, and will get {back}."


def _installed_files(layout: Layout) -> set[str]:
    """Return the files that the last install has brought, where Windows may have them locked."""
    if not transaction.LOCKS_LOADED_FILES:
        return set()
    names = {name for _, record in journal.swaps_in(layout, layout.undo) for name in record.after}
    packages = (*inventory.installed(layout), *inventory.conda_packages(layout))
    return inventory.owned_by([found for found in packages if found.name in names], layout)


def _torch(layout: Layout, folder: Path, way: WayBack) -> Build | None:
    text, _, build_string = way.restores.get("torch", "").partition(" ")
    if not (version := Version.parse(text)):
        return None
    sites = [site for swap, _ in journal.swaps_in(layout, folder) for site in swap.old.sites]
    variant = variant_of(version) or variant_in(build_string) or UNKNOWN
    return inventory.torch_in(sites[::-1], Build(version.release, variant))
