"""From a target to a choice, from a chosen build to a plan, and on to all that it would do."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwizard.backend.protocol import Backend, not_checked
from gpuwizard.choose.companions import Companions
from gpuwizard.choose.picking import InstalledPackages
from gpuwizard.choose.refusals import held_back_by_driver, moved_variant
from gpuwizard.choose.selection import Selection, confirmed
from gpuwizard.choose.target import Target, backend_for, completed
from gpuwizard.choose.write_back import about_the_project, only_writing
from gpuwizard.diagnosis.obstacle import obstacle
from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.cards import main_cards, smaller_download
from gpuwizard.judge.naming import family, is_library_of_torch, is_nvidia_package
from gpuwizard.judge.packages import judge
from gpuwizard.judge.ranking import InstalledTorch
from gpuwizard.judge.requires import by_name, exclude_each_other, name_in
from gpuwizard.model.build import Build
from gpuwizard.model.codes import Code
from gpuwizard.model.job import Job
from gpuwizard.model.judgement import PackageFacts
from gpuwizard.model.plan import Choice, Offer, PackageChange, Plan, Rest
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy, Request

_OF_A_CHANGE = ("not-lasting", "write")  # notes that do not hold where nothing is installed


class Chooser:
    def __init__(self, target: Target, backend: Backend | None = None) -> None:
        self.target, self.request, self.machine = target, target.request, target.snapshot.machine
        self.backend = backend or backend_for(target.environment, target.request)
        self.installed_torch = InstalledTorch(target.snapshot, self.request)
        self.companions = Companions(target, self.installed_torch)

    def with_request(self, request: Request) -> Chooser:
        """The same machine under another request."""
        return self.for_target(replace(self.target, request=request))

    def asking(self, asked: Request) -> Chooser:
        """As `with_request`, for a request that policy and project files are yet to complete."""
        return self.for_target(completed(self.target, asked))

    def for_target(self, target: Target) -> Chooser:
        """Shares what has been fetched, if the sources are the same."""
        sources = ("index", "installer", "offline", "nightly", "approved", "new_env")
        same = all(vars(target.request)[name] == vars(self.request)[name] for name in sources)
        return Chooser(target, self.backend if same else None)

    def choice(self, ask_index: bool = True) -> Choice:
        """Return the builds to choose from, and what --yes would do.

        With `ask_index` false, no source is asked where the answer does not depend on it.
        """
        installed = self.installed_torch.offer
        if stop := self._stop():
            choice = replace(self._listed(ask_index), refusal=stop)
        elif installed and self._can_keep_everything(installed.build):
            choice = replace(self._listed(ask_index), selected=installed, keep=True)
        else:
            choice = self._chosen()
            if installed and choice.selected is installed:
                choice = self._kept_if_nothing_helps(choice, installed)
        notes = [*self.target.notes, *self.target.files.notes, *choice.notes]
        if choice.selected:
            notes += self._remarks(choice, choice.selected)
        return replace(
            choice,
            installed=installed,
            companions=tuple(self.companions.asked_for),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _can_keep_everything(self, build: Build) -> bool:
        if self.request.upgrade or not self.installed_torch.fits:
            return False
        if still_to_install(self.target.files.rest, self.companions.existing).is_pending:
            return False
        return self.companions.are_in_place(build)

    def _listed(self, ask_index: bool) -> Choice:
        return self._selection(self.backend).listed() if ask_index else Choice()

    def _chosen(self) -> Choice:
        """Select from our backend's builds or, where none fits, from its fallback's."""
        choice, fallback = self._selection(self.backend).chosen(), self.backend.fallback
        if not (choice.refusal and fallback):
            return choice
        instead = self._selection(fallback).chosen()
        if not instead.selected:
            return choice
        build = instead.selected.build
        summary = f"{self.backend.name} has no build that fits, but there is a wheel: {build}."
        note = Problem("no-conda-build", summary, "", "note", (choice.refusal.summary,))
        if self.request.installer:  # the user named it, so another is only offered
            fix, remedy = f"Use {fallback.name}.", Remedy(installer=fallback.name)
            return replace(choice, refusal=replace(note, severity="error", fix=fix, remedy=remedy))
        return replace(instead, notes=(note, *choice.notes, *instead.notes))

    def _selection(self, backend: Backend) -> Selection:
        return Selection(backend.catalog(self.machine), self.companions)

    def _kept_if_nothing_helps(self, choice: Choice, installed: Offer) -> Choice:
        """The installed torch stays, and what does not fit beside it may have no cure."""
        plan = self.plan(installed)
        if plan.packages or plan.extras or plan.afterwards or plan.to_build:
            return choice
        notes = [note for note in plan.notes if note.code not in _OF_A_CHANGE]
        return replace(choice, keep=True, notes=(*choice.notes, *notes))

    def _remarks(self, choice: Choice, selected: Offer) -> Iterator[Problem]:
        target, backend = self.target, self.backend_with(selected)
        yield from moved_variant(choice, selected.build, target)
        yield from held_back_by_driver(choice, self.machine)
        if choice.keep:
            yield from self.companions.cpu_editions(selected.build, {})
        if choice.keep and self.request.write:
            yield from about_the_project(only_writing(selected, target), target)
        if self.request.nightly and not backend.has_nightlies:
            summary = f"{backend.name} has no nightly builds, so none was considered."
            fix = "Add --installer pip."
            yield Problem("no-nightly", summary, fix, "warning", options=("--installer",))

    def plan(self, offer: Offer) -> Plan:
        """Confirm `offer` and find what goes with it. Raises Failure if it may not be installed."""
        backend, installed = self.backend_with(offer), self.target.snapshot.installed
        catalog = backend.catalog(self.machine)
        offer = confirmed(offer, catalog, self.machine)
        stays = self.installed_torch.stays(offer.build)
        self._permit(offer, stays)
        pins, requirements, notes = self.companions.additions(catalog, offer.build)
        torch = None if stays else offer.build.package
        names = [package.name for package in (torch, *pins) if package]
        if "numpy" in map(name_in, requirements):
            names.append("numpy")
        replaces = {name: installed.version(name) or "" for name in names if installed.has(name)}
        plan = Plan(
            offer, self.machine, self.request, torch, tuple(pins), tuple(requirements), replaces
        )
        rest = self.target.files.rest
        may_clash = rest.wheels or rest.rules.constraints
        needs = self.companions.needs_of_torch(catalog, offer.build) if may_clash else []
        rest, gave_way = giving_way(rest, offer.build, needs)
        notes += [*_lost_with_the_machine(self.target), *gave_way]
        notes += [*smaller_download(torch, self.machine), *about_the_project(plan, self.target)]
        if stays:
            rest = still_to_install(rest, self.companions.existing)
        plan = replace(plan, notes=tuple(notes), rules=rest.rules, to_build=rest.to_build)
        return backend.complete(plan, rest)

    def backend_with(self, offer: Offer) -> Backend:
        """The backend that listed `offer`: ours, unless it had nothing and its fallback did."""
        package, fallback = offer.build.package, self.backend.fallback
        return fallback if fallback and package and package.is_wheel else self.backend

    def command(self, plan: Plan) -> str:
        return self.backend_with(plan.offer).command(plan, self.target.destination)

    def _stop(self) -> Problem | None:
        """A reason to install nothing at all."""
        request = self.request
        if request.require_gpu and request.variant == "cpu":
            summary = "A GPU is required, and the CPU build was asked for."
            return Problem("cpu-build", summary, "Leave out --variant cpu or --require-gpu.")
        if request.gpu or request.variant == "cpu" or (request.variant and request.force):
            return None
        found = obstacle(self.machine)
        if not found and request.require_gpu and not main_cards(self.machine):
            fix = "Move to a machine with a GPU, or choose for one with --gpu NAME."
            return Problem("no-gpu", "A GPU is required, and none was found.", fix)
        return found

    def _permit(self, offer: Offer, stays: bool) -> None:
        force = self.request.force
        if offer.ruled_out and not (force and offer.ruled_out.code == "constraint"):
            raise Failure(offer.ruled_out)
        if offer.verdict == "fails" and not force:
            raise Failure(replace(offer.reasons[0], fix="Choose another build, or add --force."))
        if self.installed_torch.is_vendors and not (stays or force):
            version = self.target.snapshot.installed.version("torch")
            summary = f"The installed torch {version} is a vendor's own build, and it works here."
            raise Failure(
                Problem("vendor-build", summary, "Keep it, or add --force to replace it.")
            )


def _lost_with_the_machine(target: Target) -> list[Problem]:
    """Warn that the install is lost with its machine, as on hosted platforms."""
    platform = facts.platform_of(target.snapshot.machine)
    if not platform or target.preview:
        return []
    place = Path(target.request.new_env or target.environment.prefix).expanduser().resolve()
    if any(Path(kept).expanduser().resolve() in place.parents for kept in platform.kept_folders):
        return []
    summary = f"On {platform.title} this install is lost when the machine is stopped or replaced."
    fix = "Keep `%gpu_setup --yes` at the top of the notebook"
    if platform.kept_folders:
        fix += f", or make it last with `--new-env {platform.kept_folders[0]}/torch-env`"
    return [Problem("not-lasting", summary, f"{fix}.", "warning")]


def still_to_install(rest: Rest, existing: InstalledPackages) -> Rest:
    """Without its wheels, if every one of them is there and no constraint is broken."""
    constraints = by_name(rest.rules.constraints).values()
    kept = all(existing.meets(each) for each in constraints if each.name in existing.names)
    met = all(map(existing.is_whole, by_name(rest.wheels).values()))
    return replace(rest, wheels=()) if met and kept else rest


def giving_way(
    rest: Rest, build: Build, torch_needs: Sequence[Requirement]
) -> tuple[Rest, list[Problem]]:
    """Without the lines that cannot stand beside what `build` itself requires."""

    def clashes(line: str) -> bool:
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        same = [need for need in torch_needs if need.name == name]
        if same:
            return any(exclude_each_other(need.specifier, requirement.specifier) for need in same)
        return any(family(need.name) == family(name) for need in torch_needs)

    if not (left_out := dict.fromkeys(filter(clashes, (*rest.wheels, *rest.rules.constraints)))):
        return rest, []
    summary = f"{build} needs and brings other versions of these: {', '.join(left_out)}."
    kept = tuple(line for line in rest.wheels if line not in left_out)
    constraints = tuple(line for line in rest.rules.constraints if line not in left_out)
    rest = replace(rest, wheels=kept, rules=replace(rest.rules, constraints=constraints))
    return rest, [Problem("pin-dropped", summary, "", "warning")]


NOT_YET: Code = "not-checked-yet"


def resolve(chooser: Chooser, plan: Plan, job: Job) -> Plan:
    """`plan`, with its `resolution`. No wheel is downloaded, and the environment is not changed.

    Raises the Failure that the install would end in, or Cancelled. Hand the result to `install`,
    which asks the resolver again only if the environment has changed since.
    """
    target, backend = chooser.target, chooser.backend_with(plan.offer)
    if target.earlier_new_env:
        backend = backend.bound_to(target.earlier_new_env)
    try:
        plan = backend.resolve(plan, target.destination, job, may_download=False)
    except Failure as failure:
        if not target.preview or failure.problem.code == "conflict":
            raise
        why = f"that machine's sources may differ from those here ({failure.problem.summary[:-1]})"
        plan = replace(plan, resolution=not_checked(plan, why))
    resolution = plan.resolution
    if target.preview and resolution and resolution.download is not None:
        summary = (
            "Not checked: what else that machine has installed, and what this would break there."
        )
        notes = (*resolution.notes, Problem("not-checked", summary, severity="note"))
        plan = replace(plan, resolution=replace(resolution, notes=notes))
    return with_verdicts(plan)


def with_verdicts(plan: Plan, files_follow: bool = False) -> Plan:
    """Only torch can be said to run. Of the others, the table may know that they do not.

    Unless the `files_follow` at once, a note names the packages that only those can settle.
    """
    assert plan.resolution
    changes = tuple(_judged(change, plan) for change in plan.resolution.changes)
    others = [each for each in changes if is_of_interest(each.name, plan)]
    notes = [note for note in plan.resolution.notes if note.code != NOT_YET]
    told = {note.summary for note in (*plan.notes, *notes)}
    reasons = (each.reasons[0] for each in others if not each.is_fine)
    notes += [
        replace(reason, severity="note" if reason.code == "caveat" else "warning", remedy=None)
        for reason in reasons
        if reason.code != "not-checked" and reason.summary not in told
    ]
    notes += [note for note in _of_the_unresolved(plan) if note.summary not in told]
    unknown = ", ".join(str(each) for each in others if each.verdict == "unknown")
    if unknown and not files_follow:
        summary = (
            f"Not checked yet: whether {unknown} will run. That is checked before the install."
        )
        notes.append(Problem(NOT_YET, summary, severity="note"))
    return replace(plan, resolution=replace(plan.resolution, changes=changes, notes=tuple(notes)))


def is_of_interest(name: str, plan: Plan) -> bool:
    """torch has a verdict of its own, which speaks for the libraries that it brings."""
    is_torchs = name == "torch" or is_library_of_torch(name) or is_nvidia_package(name)
    is_torchs = is_torchs or name.startswith("nvidia-")
    return not is_torchs or name in by_name(plan.request.companions).keys() - {"torch"}


def _of_the_unresolved(plan: Plan) -> Iterator[Problem]:
    """The caveats of what was asked for, where the resolver could not name its release."""
    assert plan.resolution
    if plan.resolution.download is None:
        listed = {change.name for change in plan.resolution.changes}
        for name in sorted(by_name(plan.request.companions).keys() - listed):
            if caveat := known_packages.known(name, None, plan.machine.os).caveat:
                yield Problem("caveat", f"{name}: {caveat}", severity="note")


def _judged(change: PackageChange, plan: Plan) -> PackageChange:
    """Judge by what the resolver has learnt of a package, added to what the choice knew."""
    name = change.name
    if not change.version:
        return change
    facts = PackageFacts(name, change.version, "conda" if change.compiled is None else "pypi")
    for package in plan.packages:
        if package.name == name:
            facts = PackageFacts.of(package)
    if change.compiled is not None:  # its wheel was looked into
        facts = replace(facts, requires=change.requires, compiled=change.compiled)
    found = plan.offer.judgement if name == "torch" else judge(facts, plan.build, plan.machine)
    if found.verdict:
        return replace(change, verdict=found.verdict, reasons=found.reasons)
    is_asked = name != "numpy" and name in by_name(plan.request.companions)
    if not is_asked or change.compiled is False:
        return change
    reason = Problem("not-checked", f"The files of {change} were not read.", severity="note")
    return replace(change, verdict="unknown", reasons=(reason,))
