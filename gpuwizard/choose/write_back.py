"""--write: in a uv, Poetry or pixi project, the next sync undoes whatever its file does not say."""

from __future__ import annotations

import difflib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import Requirement

from gpuwizard.backend.journal import note_edit
from gpuwizard.backend.protocol import Backend
from gpuwizard.choose.target import Target, backend_of
from gpuwizard.judge import facts
from gpuwizard.judge.requires import by_name
from gpuwizard.judge.tags import markers
from gpuwizard.model.build import COMPANIONS, UNKNOWN, Build, Package
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Offer, Plan
from gpuwizard.model.problem import BadInput, Failure, Problem, redact
from gpuwizard.model.request import Remedy
from gpuwizard.model.versions import Version
from gpuwizard.system.files import write_whole

if TYPE_CHECKING:  # it loads tomlkit, which only a project needs
    from gpuwizard.project.writing import Chosen, Pin

_AFTERWARDS = {"poetry": "Run `poetry lock` before the next install or sync."}


def with_what_stays(plan: Plan, target: Target) -> Plan:
    """It also names the installed torch and companions that would stay.

    Its `extras` are NumPy, and then what the installer is to pick or what has extras of its own.
    """
    asked = by_name(target.request.companions)
    new = {package.name: package for package in plan.packages}
    left = by_name([*plan.extras, *plan.afterwards]).keys() - new.keys()
    exact = [name for name, need in asked.items() if name not in left and not need.url]
    loose = [str(w) for n, w in asked.items() if n != "numpy" and (w.extras or n not in exact)]
    names = ("torch", *filter(target.snapshot.installed.has, COMPANIONS), *exact)
    torch, *companions = (
        new.get(name) or _installed(name, plan.build, target)
        for name in dict.fromkeys((*names, *new))
        if name != "numpy"
    )
    usual = facts.numpy_for(plan.build.torch, plan.machine)
    numpy = by_name([usual, *(e for e in plan.extras if e.startswith("numpy"))])["numpy"]
    extras = (str(numpy), *loose)
    return replace(plan, torch=torch, companions=tuple(companions), extras=extras, afterwards=())


def _installed(name: str, build: Build, target: Target) -> Package:
    record = target.destination.distributions.get(name)
    recorded = Version.parse(record.version) if record else None
    version = target.snapshot.installed.version(name) or recorded
    if not version or build.variant == UNKNOWN:
        summary = f"It is not known which build of {name} is installed."
        raise Failure(Problem("unknown-build", summary, "Name one with --torch and --variant."))
    return owner_of(name, target).locate_installed(name, version, build, not target.preview)


def owner_of(name: str, target: Target) -> Backend:
    """The backend that an installed package came from."""
    record = None if target.preview else target.environment.distributions.get(name)
    installer = record.installer if record else target.snapshot.installed.manager or ""
    return backend_of(installer, target.environment, target.request)


class Edit(NamedTuple):
    tool: str
    file: Path
    old: str
    new: str

    @property
    def difference(self) -> tuple[str, ...]:
        lines = difflib.unified_diff(self.old.splitlines(), self.new.splitlines(), n=1, lineterm="")
        return tuple("…" if line.startswith("@@") else line for line in lines)[3:]


def about_the_project(plan: Plan, target: Target) -> list[Problem]:
    """What to say before the download: what --write changes, or that it is on offer."""
    try:
        edit = _edit(plan, target)
    except Failure as failure:
        if plan.request.write:
            raise
        summary = f"The project's next sync will undo this install. {failure.problem.summary}"
        return [Problem("not-lasting", summary, failure.problem.fix, "warning")]
    if not edit:
        return []
    if plan.request.write:
        note = Problem("write", f"To write into {edit.file}:", "", "note", edit.difference)
        if plan.packages or plan.extras:
            return [note]
        return [replace(note, fix="Nothing has to be installed. To write it:", remedy=Remedy())]
    summary = f"The next `{edit.tool}` sync will undo this install, unless {edit.file.name} says:"
    fix = "Let gpuwizard write that."
    return [Problem("not-lasting", summary, fix, "warning", edit.difference, Remedy(write=True))]


def only_writing(installed: Offer, target: Target) -> Plan:
    """The plan for a build that stays, and that the project's file may not name yet."""
    return Plan(installed, target.snapshot.machine, target.request, torch=None)


def write_back(plan: Plan, target: Target, job: Job) -> bool:
    """With --write, edit the file as it is now. True if it was changed."""
    if not plan.request.write or not (edit := _edit(plan, target)):
        return False
    file = edit.file.resolve()
    draft = file.with_name(f".{file.name}.new")
    write_whole(draft, edit.new)
    shutil.copymode(file, draft)
    draft.replace(file)
    note_edit(target.environment, edit.file, [redact(line) for line in edit.difference])
    summary = f"The choice was written into {edit.file}. Undo does not take that back."
    job.emit(Problem("written", summary, _AFTERWARDS.get(edit.tool, ""), "note"))
    return True


def _edit(plan: Plan, target: Target) -> Edit | None:
    """None if there is no project, or if its file says all this already."""
    project = None if target.preview or target.request.new_env else target.environment.project
    if not project:
        if plan.request.write:
            summary = "--write is for the environment of a uv, Poetry or pixi project."
            raise BadInput(summary, "Leave it out. `gpuwizard export` prints the choice instead.")
        return None
    import tomlkit

    from gpuwizard.project.writing import NeedsAPerson, write_pixi, write_poetry, write_uv

    writers = {"uv": write_uv, "poetry": write_poetry, "pixi": write_pixi}
    tool, file = project
    listed = tuple(package for package in plan.companions if not plan.has_built(package))
    chosen = _chosen(with_what_stays(replace(plan, companions=listed), target))
    try:
        old = file.read_bytes().decode()
        document = tomlkit.parse(old.replace("\r\n", "\n"))
        writers[tool](document, chosen)
        new = tomlkit.dumps(document)
        tomlkit.parse(new)
    except NeedsAPerson as why:
        raise _by_hand(file, str(why)) from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise _by_hand(file, f"it is not as {tool} expects it ({error})") from None
    if new == old.replace("\r\n", "\n"):
        return None
    new = new.rstrip("\n") + "\n"
    return Edit(tool, file, old, new.replace("\n", "\r\n") if "\r\n" in old else new)


def _by_hand(file: Path, why: str) -> Failure:
    fix = "Edit it yourself. `gpuwizard export pyproject` prints the versions and their sources."
    return Failure(Problem("not-written", f"gpuwizard cannot edit {file}: {why}.", fix))


def _chosen(plan: Plan) -> Chosen:
    from gpuwizard.conda import records
    from gpuwizard.project.writing import Chosen, Pin
    from gpuwizard.wheels.installers.commands import can_name_all, index_only

    assert plan.torch
    machine, build = plan.machine, plan.build
    pythons = facts.known_pythons(build.release, machine) or (machine.python or Version("3.8"),)
    wheels = [_pin(package) for package in plan.packages if package.is_wheel]
    for package in plan.packages:
        if package.origin == "pytorch" or _pin(package).index:
            for name, need in index_only(package, plan).items():
                # Only an extra ties a card's code to its torch, and the project names no extra.
                version = str(need.specifier).lstrip("=") if name.startswith("amd-") else None
                wheels.append(Pin(name, Version.parse(version), package.source, portable=False))
    if plan.torch.is_wheel:
        numpy = Requirement(plan.extras[0]).specifier
        return Chosen(markers(machine), pythons, tuple(wheels), numpy, explicit=can_name_all(plan))
    condas = [records.record_of(package) for package in plan.companions if not package.is_wheel]
    specs = [*records.torch_pins(records.record_of(plan.torch), machine), *map(records.pin, condas)]
    conda = tuple(map(records.split, [*specs, *plan.extras]))
    return Chosen(markers(machine), pythons, tuple(wheels), conda=conda, cuda=build.cuda_major)


def _pin(package: Package) -> Pin:
    from gpuwizard.project.writing import Pin

    name, version = package.name, package.version
    is_on_pypi = not version.pep440.is_prerelease and len(version.numbers) <= 3  # not 2.11.0.2
    portable = name in ("torch", *COMPANIONS) and is_on_pypi
    if package.origin == "find-links":
        return Pin(name, version, url=package.url, portable=portable)
    has_own_index = package.source and (package.origin == "pytorch" or version.label)
    return Pin(name, version, package.source if has_own_index else None, portable=portable)
