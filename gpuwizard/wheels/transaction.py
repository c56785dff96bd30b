"""An install from wheels, as a swap of the transaction or else by the plain command."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Callable, Sequence

from packaging.utils import canonicalize_name

from gpuwizard.backend import inventory, pip_guard
from gpuwizard.backend.failures import CannotStage
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.journal import Swap
from gpuwizard.backend.moves import discard
from gpuwizard.backend.protocol import Approve, Staged
from gpuwizard.backend.transaction import check_possible, exchange, next_swap, plainly, transaction
from gpuwizard.judge.requires import name_in
from gpuwizard.model.build import Build
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan
from gpuwizard.model.problem import Problem
from gpuwizard.system.download import Refused
from gpuwizard.wheels import cache, staging
from gpuwizard.wheels.incoming_wheel import IncomingWheel
from gpuwizard.wheels.installers.base import WheelInstaller
from gpuwizard.wheels.resolving import Findings, findings_of, not_staged, resolve, session_for


def install(
    installer: WheelInstaller,
    plan: Plan,
    job: Job,
    approve: Approve,
    refuse_namesakes: Callable[[Sequence[str]], None],
) -> None:
    """See `Backend.install`."""
    environment = installer.environment
    with transaction(environment) as layout:
        told = plan.all_notes
        plan = resolve(installer, plan, environment, job, True, refuse_namesakes)
        for note in plan.all_notes:
            if note not in told:
                job.emit(note)
        findings = findings_of(plan, environment)
        if not (findings and _swapped(installer, plan, findings, layout, job, approve)):
            job.step(f"Installing with {installer.name}")
            with plainly(layout) as lock:
                if plan.remove:
                    installer.uninstall(plan.remove, job, lock)
                if plan.packages or plan.extras or plan.reinstall or plan.to_build:
                    installer.change(installer.plain_command(plan, environment), job, lock)
        if plan.torch:
            pip_guard.move_pin(environment, plan.torch, plan.request, job)


def remove(installer: WheelInstaller, names: Sequence[str], job: Job) -> None:
    """See `Backend.remove`."""
    going = [canonicalize_name(name) for name in names]
    with transaction(installer.environment) as layout:
        try:
            check_possible(layout, going)
        except CannotStage as why:
            job.emit(not_staged(str(why), installer.environment))
            with plainly(layout) as lock:
                installer.uninstall(names, job, lock)
        else:
            exchange(next_swap(layout), going)


def _swapped(
    installer: WheelInstaller,
    plan: Plan,
    findings: Findings,
    layout: Layout,
    job: Job,
    approve: Approve,
) -> bool:
    """Stage the wheels and swap them in. False, with no change, if only the installer can do it."""
    if findings.wheels is None:
        return False
    swap = next_swap(layout)
    try:
        wheels = _stage(installer, plan, findings, swap, job)
    except (CannotStage, Refused) as why:
        job.emit(not_staged(str(why), layout.environment))
        discard(swap.folder)
        return False
    torch = next((wheel for wheel in wheels if wheel.name == "torch"), None)
    build = _staged_build(torch, plan.build, swap) if torch else None
    approve(Staged(layout.environment, build, tuple(sorted(swap.new.sites)), findings.spare))
    if spare := sorted(findings.spare - set(plan.remove)):
        summary = f"Removing what nothing needs any more: {', '.join(spare)}."
        job.emit(Problem("libraries-removed", summary, severity="note"))
    job.step("Swapping the files")
    if names := {wheel.name for wheel in wheels} | findings.spare:
        exchange(swap, names)
    return True


def _stage(
    installer: WheelInstaller, plan: Plan, findings: Findings, swap: Swap, job: Job
) -> list[IncomingWheel]:
    requested = {package.name for package in plan.packages} | set(map(name_in, plan.extras))
    for found in inventory.installed(swap.layout):
        if (found.path / "REQUESTED").exists():
            requested.add(found.name)
    listings = findings.wheels or {}
    with cache.lock(job), session_for(plan, installer.settings()) as session:
        wheels = [IncomingWheel(each, session, job, listings[each]) for each in listings]
        try:
            staging.gather(wheels, swap, installer.name, requested, job)
        finally:
            with contextlib.suppress(OSError):
                cache.tidy(keep=[wheel.entry for wheel in wheels])
    return wheels


def _staged_build(torch: IncomingWheel, chosen: Build, swap: Swap) -> Build:
    names = [member.filename for member in torch.listing.members]
    prior = replace(chosen, torch=torch.package.version.release)
    return inventory.torch_in(swap.new.sites, prior, [*names, *torch.distribution().requires])
