"""Carrying out a plan, or a named set of packages with torch held, and proving the result."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Iterable

from packaging.requirements import Requirement

from gpuwizard.backend import journal
from gpuwizard.backend.protocol import Backend
from gpuwizard.backend.transaction import attempt, transaction
from gpuwizard.choose.chooser import Chooser, resolve, with_verdicts
from gpuwizard.choose.easing import with_easing
from gpuwizard.choose.target import Target, backend_of, describe
from gpuwizard.choose.write_back import only_writing, write_back
from gpuwizard.conda.backend import CondaBackend, conda_owner
from gpuwizard.install import guard
from gpuwizard.install.inspection import Inspection
from gpuwizard.judge import facts
from gpuwizard.judge.cards import main_cards
from gpuwizard.judge.naming import is_nvidia_package
from gpuwizard.judge.requires import name_in
from gpuwizard.model.build import UNKNOWN, Build
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job, Step
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.plan import Choice, Offer, PackageChange, Plan, Resolution
from gpuwizard.model.problem import BadInput, Failure, Problem, redact
from gpuwizard.model.request import NEW_ENV, Remedy
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.smoke.report import SmokeReport
from gpuwizard.smoke.run import smoke
from gpuwizard.smoke.steps import with_imports
from gpuwizard.system.resources import readable_size
from gpuwizard.system.threads import unless_cancelled
from gpuwizard.wheels.backend import WheelBackend

MOST_NAMED = 10  # packages in one line
Check = Callable[[Environment], None]  # sees it changed, and raises to have that taken back


@dataclass(frozen=True)
class Outcome:
    changed: bool
    build: Offer
    command: str | None
    summary: str
    changed_packages: tuple[str, ...] = ()  # in the examined environment
    smoke: SmokeReport | None = None
    plan: Plan | None = None
    unwritten: bool = False  # the build stays, and --write has yet to edit the project's file
    notes: tuple[Problem, ...] = ()  # on the choice; the plan has its own

    @property
    def ok(self) -> bool:
        return self.smoke is None or self.smoke.ok

    def to_json(self) -> dict[str, Any]:
        resolution = self.plan.resolution if self.plan else Resolution((), 0)
        assert resolution
        notes = dict.fromkeys((*self.notes, *(self.plan.all_notes if self.plan else ())))
        return {
            "changed": self.changed,
            "build": self.build.to_json(),
            "command": self.command,
            "summary": self.summary,
            "packages": [change.to_json() for change in resolution.changes],
            "download": resolution.download,
            "notes": [note.to_json() for note in notes],
            "smoke": self.smoke and self.smoke.to_json(),
        }


def ensure(chooser: Chooser, job: Job, dry_run: bool = False) -> Outcome:
    """Choose, install and verify, changing nothing where a fitting build is there already."""
    return with_easing(partial(_ensure, dry_run=dry_run), chooser, job)


def _ensure(chooser: Chooser, job: Job, dry_run: bool) -> Outcome:
    target = chooser.target
    dry_run = dry_run or target.preview
    with contextlib.ExitStack() as stack:
        if not dry_run:
            stack.enter_context(attempt(target.earlier_new_env or target.environment))
        choice = unless_cancelled(lambda: chooser.choice(ask_index=False), job)
        for note in choice.notes:  # the line that writes a kept build is what is running now
            job.emit(replace(note, fix="", remedy=None) if note.code == "write" else note)
        if choice.refusal:
            raise Failure(choice.refusal)
        outcome = _follow(choice, chooser, job, dry_run)
    return replace(outcome, notes=tuple(note for note in choice.notes if note.code != "write"))


def _follow(choice: Choice, chooser: Chooser, job: Job, dry_run: bool) -> Outcome:
    target = chooser.target
    assert choice.selected
    if choice.keep:
        summary = f"{choice.selected.build} is installed and fits, so nothing was changed."
        kept = Outcome(False, choice.selected, None, summary)
        unwritten = any(note.code == "write" for note in choice.notes)
        return replace(kept, unwritten=unwritten) if dry_run else keep(kept, target, job)
    refuse_if_protected(target)
    plan = unless_cancelled(partial(chooser.plan, choice.selected), job)
    if dry_run:
        plan = resolve(chooser, plan, job)
        summary = f"{_subject(plan)} would be installed. Nothing was changed."
        return Outcome(False, plan.offer, chooser.command(plan), summary, plan=plan)
    return install(chooser, plan, job)


def keep(kept: Outcome, target: Target, job: Job) -> Outcome:
    """Nothing has to be installed. What is left is --guard, --write, and the proof."""
    guard.pin_if_asked(target, job)
    if write_back(only_writing(kept.build, target), target, job):
        kept = replace(kept, summary=f"{kept.build.build} is installed and fits.")
    return verified(kept, target, job)


def install(chooser: Chooser, plan: Plan, job: Job, check: Check | None = None) -> Outcome:
    """Install `plan`, check it from its files and, unless --no-verify is set, smoke-test it."""
    target, request = chooser.target, chooser.request
    if target.preview:
        raise BadInput("A snapshot is another machine.", "Leave out --snapshot to install here.")
    backend = chooser.backend_with(plan.offer)
    if request.new_env:
        from gpuwizard.install.new_env import create

        with create(
            request.new_env, plan.machine.python, target.environment, backend.name, job
        ) as new:
            plan, command, after = _carry_out(plan, new, backend.bound_to(new), job, check)
        changed: set[str] = set()  # nothing that this kernel has imported
    else:
        refuse_if_protected(target)
        plan, command, after = _carry_out(plan, target.environment, backend, job, check)
        changed = {*changes(target.environment, after), *(p.name for p in plan.packages)}
        changed.update(plan.reinstall)
    if not plan.torch:
        guard.pin_if_asked(replace(target, environment=after, earlier_new_env=after), job)
    write_back(plan, target, job)
    snapshot = replace(target.snapshot, installed=describe(after))
    summary = f"{plan.build} is installed." if plan.torch else f"Installed: {_subject(plan)}."
    outcome = Outcome(True, plan.offer, command, summary, tuple(sorted(changed)), plan=plan)
    return verified(outcome, replace(target, environment=after, snapshot=snapshot), job)


def _subject(plan: Plan) -> str:
    return str(plan.build) if plan.torch else ", ".join(_named(plan))


def _named(plan: Plan) -> list[str]:
    """Return what the plan asks for. A long list is folded into a count."""
    wheels = [package for package in plan.packages if not plan.has_built(package)]
    names = [f"{package.name} {package.version}" for package in wheels]
    others = [*plan.extras, *plan.afterwards, *plan.reinstall]
    names += [f"{len(others)} other packages"] if len(others) > MOST_NAMED else others
    names += map(str, plan.to_build)
    return [redact(name) for name in names]


def _carry_out(
    plan: Plan, environment: Environment, backend: Backend, job: Job, check: Check | None
) -> tuple[Plan, str, Environment]:
    """Return the plan as it was resolved, the plain command, and the environment afterwards."""
    with transaction(environment):
        plan = backend.resolve(plan, environment, job, may_download=True)
        plan = with_verdicts(plan, files_follow=True)
        command = backend.command(plan, environment)
        for note in (plan_note(plan, command), *plan.all_notes):
            job.emit(note)
        old, inspection = environment.distributions.get("torch"), Inspection(plan, environment, job)
        if plan.torch and old and not backend.handles(old.installer):
            # pip and conda would write one torch over the other.
            owner = backend_of(old.installer, environment, plan.request)
            job.step(f"Removing the old torch with {owner.name}")
            owner.remove([name for name in plan.replaces if name != "numpy"], job)
            backend = backend.bound_to(probe_environment(str(environment.python)))
        backend.install(plan, job, inspection.approve)

        job.emit(Step("Checking the installed files"))  # it is too late for Cancel
        after = probe_environment(str(environment.python))
        installed = describe(after)
        inspection.check_torch(facts.installed_build(Snapshot(plan.machine, installed)))
        if check:
            check(after)
    journal.remember_torch(after, installed.version("torch"))
    return inspection.concluded(as_it_went(plan, environment, after), after), command, after


def as_it_went(plan: Plan, before: Environment, after: Environment) -> Plan:
    """With the changes that the resolution did not foresee, as those of the plain command."""
    assert plan.resolution
    listed = {change.name for change in plan.resolution.changes}
    old, new = ({d.name: d.version for d in e.distributions.values()} for e in (before, after))
    more = (
        PackageChange(name, new.get(name), was=old.get(name))
        for name in sorted(changes(before, after) - listed)
    )
    whole = replace(plan.resolution, changes=(*plan.resolution.changes, *more), findings=None)
    return replace(plan, resolution=whole)


def plan_note(plan: Plan, command: str) -> Problem:
    """Say what is about to change, before it does. A long list is folded into a count."""
    evidence = [reason.summary for reason in plan.offer.reasons]
    if (limit := plan.request.torch) and limit.origin:
        evidence += [f"{limit.origin} asks for torch{limit.spec}."]
    evidence += [f"It goes into {plan.request.new_env}."] if plan.request.new_env else []
    evidence += change_lines(plan)
    evidence += [f"Download: {size}."] if (size := download_size(plan)) else []
    if len(plan.extras) > MOST_NAMED:
        evidence.append("--dry-run --json lists every package, and the plain command.")
    else:
        evidence.append(f"Command: {command}")
    summary = f"To install: {', '.join(names)}." if (names := _named(plan)) else "To remove:"
    return Problem("plan", summary, "", "note", tuple(evidence))


def change_lines(plan: Plan) -> list[str]:
    """Say what is added, replaced and removed. Of many additions, only the GPU's are named."""
    if not plan.resolution or plan.resolution.download is None:
        old = ", ".join(f"{name} {version}".strip() for name, version in plan.replaces.items())
        return [f"This replaces {old}."] if old else []
    added, replaced, reinstalled, removed = [], [], [], []
    for change in plan.resolution.changes:
        if not change.version:
            removed.append(f"{change.name} {change.was}")
        elif not change.was:
            added.append(change)
        elif change.version == change.was:
            reinstalled.append(f"{change.name} {change.was}")
        else:
            replaced.append(f"{change.name} {change.was} with {change.version}")
    kinds = {
        "adds": _additions(added, plan),
        "replaces": replaced,
        "reinstalls": reinstalled,
        "removes": removed,
    }
    return [f"This {verb} {', '.join(names)}." for verb, names in kinds.items() if names]


def _additions(added: list[PackageChange], plan: Plan) -> list[str]:
    if len(added) <= MOST_NAMED:
        return list(map(str, added))
    own, named = {package.name for package in plan.packages}, []
    for change in added:
        if change.name in own or (change.verdict and not is_nvidia_package(change.name)):
            named.append(str(change))
    return [*named, f"{len(added) - len(named)} {'more' if named else 'packages'}"]


def download_size(plan: Plan) -> str | None:
    """The whole download once the plan is resolved, and until then what is known of it."""
    if plan.resolution and (whole := plan.resolution.download) is not None:
        return readable_size(max(whole, 1000)) if whole else "none, as all is on this machine"
    size = sum(package.size or 0 for package in plan.packages)
    return f"{readable_size(size)}, plus the packages that it needs" if size else None


def refuse_if_protected(target: Target) -> None:
    environment = target.environment
    if target.preview or target.request.new_env or not environment.protected:
        return
    summary = f"The environment {environment.prefix} must not be changed: {environment.protected}."
    fix = "Install into a new environment with its own kernel (--new-env PATH)."
    raise Failure(Problem("protected", summary, fix, remedy=Remedy(new_env=NEW_ENV)))


def changes(before: Environment, after: Environment) -> set[str]:
    old, new = ({(d.name, d.version) for d in e.distributions.values()} for e in (before, after))
    return {name for name, _ in old ^ new}


def verified(outcome: Outcome, target: Target, job: Job) -> Outcome:
    if target.request.new_env:
        target = replace(target, environment=probe_environment(target.request.new_env))
    request = target.request
    if not (request.with_rest or request.editable):  # the project's imports cannot work yet
        target = replace(target, request=replace(request, from_file=None))
    if any(gpu.assumed for gpu in main_cards(target.snapshot.machine)):
        summary = f"{outcome.build.build} is installed, not verified: that GPU is not here."
        report = SmokeReport(True, "cpu", summary="Only imports were tried, and nothing on a GPU.")
        if request.verify and target.request.from_file:
            report = with_imports(report, target, job)
        return replace(outcome, summary=summary, smoke=report if report.checks else None)
    if not request.verify:
        return outcome
    return replace(outcome, smoke=smoke(target, job))


@dataclass(frozen=True)
class InstalledSet:
    plan: Plan  # as it was resolved
    changed_packages: tuple[str, ...]
    environment: Environment  # afterwards


def plan_set(
    target: Target, pins: Iterable[str], reinstall: Iterable[str] = (), remove: Iterable[str] = ()
) -> Plan:
    """Return the plan to meet `pins`, to put the files of `reinstall` back, and to `remove`."""
    no_torch = Offer(Build(None, UNKNOWN), Judgement(verdict="unknown"))
    return Plan(
        no_torch,
        target.snapshot.machine,
        replace(target.request, plain=False),
        torch=None,
        extras=tuple(pins),
        reinstall=tuple(reinstall),
        remove=tuple(remove),
    )


def resolve_set(target: Target, plan: Plan, job: Job) -> Plan:
    """Return `plan` with its resolution. Nothing is downloaded, built or changed."""
    backend = WheelBackend(target.environment, target.request)
    return backend.resolve(plan, target.environment, job, may_download=False)


def install_set(target: Target, plan: Plan, job: Job, check: Check | None = None) -> InstalledSet:
    """Carry `plan` out. If `check` raises, it is taken back, and the last undo stays as it was."""
    refuse_if_protected(target)
    before = target.environment
    backend, plan = _for_its_owners(before, plan)
    with transaction(before):
        plan = backend.resolve(plan, before, job, may_download=True)
        for note in (plan_note(plan, backend.command(plan, before)), *plan.all_notes):
            job.emit(note)
        backend.install(plan, job, lambda staged: None)
        after = probe_environment(str(before.python))
        if check:
            check(after)
    changed = {*changes(before, after), *plan.reinstall}
    return InstalledSet(as_it_went(plan, before, after), tuple(sorted(changed)), after)


def _for_its_owners(environment: Environment, plan: Plan) -> tuple[Backend, Plan]:
    """conda changes its own packages, under its own names, and leaves the others to pip."""
    names = [*map(name_in, plan.extras), *plan.reinstall, *plan.remove]
    owners = {name: conda_owner(environment, name) for name in names}
    if not any(owners.values()):
        return WheelBackend(environment, plan.request), plan
    specs, wheels = [], []
    for pin in plan.extras:
        if owner := owners[name_in(pin)]:
            specs.append(owner + str(Requirement(pin).specifier).replace("===", "=="))
        else:
            wheels.append(pin)
    plan = replace(plan, extras=tuple(specs), afterwards=tuple(wheels), resolution=None)
    return CondaBackend(environment, plan.request), plan
