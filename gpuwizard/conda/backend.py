"""The backend protocol for a conda environment."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from typing import Sequence

from gpuwizard.backend import conda_meta, inventory
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.pip_guard import LIFT, move_pin
from gpuwizard.backend.protocol import Approve, Staged, not_checked
from gpuwizard.backend.transaction import plainly, transaction
from gpuwizard.conda import records
from gpuwizard.conda.catalog import CondaCatalog
from gpuwizard.conda.records import Record
from gpuwizard.conda.tool import Tool, installed, installed_record, load_record
from gpuwizard.conda.transaction import (
    SELECTORS,
    Solution,
    change,
    check,
    refuse_if_unfit,
    require_room,
    solve,
    transact,
)
from gpuwizard.judge import facts
from gpuwizard.judge.naming import DEFAULT_CHANNEL, conda_name, python_name
from gpuwizard.judge.requires import breakage, breaks
from gpuwizard.model.build import Build, Package
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.plan import PackageChange, Plan, Resolution, Rest
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.installers.commands import Call


class CondaBackend:
    name = "conda"
    has_nightlies = False

    def __init__(self, environment: Environment, request: Request) -> None:
        self.environment, self.request, self._prefix = environment, request, environment.prefix
        self.fallback = WheelBackend(environment, replace(request, installer="pip"))
        self._catalogs: dict[str, CondaCatalog] = {}
        self._checked: tuple[object, Solution] | None = None

    @cached_property
    def _tool(self) -> Tool:
        return Tool.of(self.environment)

    def bound_to(self, environment: Environment) -> CondaBackend:
        return CondaBackend(environment, self.request)

    def handles(self, installer: str) -> bool:
        return installer == "conda"

    def catalog(self, machine: Machine) -> CondaCatalog:
        catalog = CondaCatalog(self.environment, machine, self.request)
        return self._catalogs.setdefault(repr(machine), catalog)

    def locate_installed(self, name: str, version: Version, build: Build, here: bool) -> Package:
        record = installed_record(self._prefix, conda_name(name)) if here else None
        mark = "cpu" if build.variant == "cpu" else f"cuda{build.variant[2:]}"
        string, needs = (record.build, record.depends) if record else (mark, ())
        return Package(name, version, "", "", "conda", build_string=string, requires=needs)

    def channels(self) -> list[str]:
        has_tool = "conda" in self.environment.tools
        return self._tool.public_channels(self.request) if has_tool else [DEFAULT_CHANNEL]

    def complete(self, plan: Plan, rest: Rest) -> Plan:
        """conda knows neither extras nor addresses, so pip sees to such requirements."""
        for_pip = [line for line in plan.extras if "[" in line or "@" in line]
        ours = (line for line in plan.extras if line not in for_pip)
        return replace(plan, extras=(*ours, *rest.conda), afterwards=(*for_pip, *rest.wheels))

    def command(self, plan: Plan, destination: Environment) -> str:
        return str(self._call(plan, replace(self._tool, prefix=destination.prefix)))

    def resolve(self, plan: Plan, destination: Environment, job: Job, may_download: bool) -> Plan:
        if destination.prefix != self._prefix:
            why = "conda solves only for an environment that is there"
            return replace(plan, resolution=not_checked(plan, why))
        refuse_if_unfit(self.environment)
        if plan.request.plain and may_download:  # conda may do what our own checks would refuse
            return replace(plan, resolution=plan.resolution or not_checked(plan, "--plain is set"))
        has_specs = plan.packages or plan.extras
        solved = self._foresee(plan, job) if has_specs else Solution({}, {}, ())
        return replace(plan, resolution=self._resolution(plan, solved))

    def _resolution(self, plan: Plan, solved: Solution) -> Resolution:
        """conda's solver keeps its own packages whole, but knows nothing of pip's."""
        theirs = self.environment.distributions
        changes = []
        for name in solved.names:
            new, old = solved.link.get(name), solved.unlink.get(name)
            ours = python_name(name)
            was = old.version if old else plan.replaces.get(ours)
            changes.append(PackageChange(ours, new.version if new else None, was=was))
        changed = {change.name: change.version for change in changes if change.name in theirs}
        pips = (found for found in theirs.values() if found.installer != "conda")
        notes = list(map(breakage, breaks(pips, changed, self.environment.markers)))
        if plan.afterwards:
            summary = f"Not checked: what pip then changes for {', '.join(plan.afterwards)}."
            notes.append(Problem("not-checked", summary, severity="note"))
        if plan.request.plain:
            summary = "With --plain, neither this install nor the last one can be undone."
            notes.append(Problem("not-staged", summary, severity="warning"))
        return Resolution(tuple(changes), sum(each.size for each in solved.fetch), tuple(notes))

    def install(self, plan: Plan, job: Job, approve: Approve) -> None:
        """conda shows no file before it is in place, so what is not approved is taken back."""
        refuse_if_unfit(self.environment)
        reinstall, remove = self._own(plan.reinstall), self._own(plan.remove)
        with transaction(self.environment) as layout:
            self._remove(list(remove.values()), layout, job)
            self._reinstall(list(reinstall.values()), plan, layout, job)
            if plan.packages or plan.extras:
                self._install(plan, layout, job)
            after = probe_environment(str(self.environment.python))
            if not plan.request.plain:
                approve(Staged(after))
            rest = replace(
                plan,
                torch=None,
                companions=(),
                extras=plan.afterwards,
                afterwards=(),
                reinstall=tuple(name for name in plan.reinstall if name not in reinstall),
                remove=tuple(name for name in plan.remove if name not in remove),
                resolution=None,
            )
            if rest.extras or rest.reinstall or rest.remove or rest.to_build:
                self.fallback.bound_to(after).install(rest, job, approve)
        self._checked = None

    def remove(self, names: Sequence[str], job: Job) -> None:
        named = {conda_name(name) for name in names}
        with_torch = "pytorch" in named
        named |= {"libtorch", *SELECTORS} if with_torch else set()
        refuse_if_unfit(self.environment)
        with transaction(self.environment) as layout:
            self._remove(sorted(named & installed(self._prefix).keys()), layout, job)
            if with_torch:
                conda_meta.write_pins(self._prefix, [])

    def _own(self, names: Sequence[str]) -> dict[str, str]:
        owners = {name: conda_owner(self.environment, name) for name in names}
        return {name: owner for name, owner in owners.items() if owner}

    def _remove(self, names: Sequence[str], layout: Layout, job: Job) -> None:
        """Without the solver, which would take along all that uses them or that they use."""
        if names:
            going = {name: load_record(installed(self._prefix)[name]) for name in names}
            command = self._tool.command("remove", "--force", *names)
            change(self._tool, layout, [command], Solution({}, going, ()), job)

    def _reinstall(self, names: Sequence[str], plan: Plan, layout: Layout, job: Job) -> None:
        if names:
            same = (load_record(installed(self._prefix)[name]) for name in names)
            specs = [f"{record.name}={record.version}={record.build}" for record in same]
            channels = self._tool.channel_options(plan.request)
            words = self._tool.command("install", *channels, "--force-reinstall", *specs)
            solved = solve(self._tool, words, self._variables(plan), job)
            change(self._tool, layout, [words], solved, job, self._variables(plan))

    def _install(self, plan: Plan, layout: Layout, job: Job) -> None:
        """Our pins move to the new torch first. conda's --no-pin would lift the user's too."""
        torch, had_pins = self._torch(plan, self._tool), conda_meta.read_pins(self._prefix)
        specs = records.torch_pins(torch, plan.machine) if torch else []
        if had_pins:
            conda_meta.write_pins(self._prefix, specs)
        call = self._call(plan, self._tool)
        if plan.request.plain:
            job.step(f"Installing with {self._tool.path.stem}")
            with plainly(layout) as lock:
                transact(self._tool, call.words, job, call.variables, pass_fds=lock)
        elif (solved := self._solve(plan, call.words, job)).names:
            change(self._tool, layout, [call.words], solved, job, self._variables(plan))

        by_default = had_pins or (plan.torch and not plan.request.plain)
        is_guarded = by_default if plan.request.guard is None else plan.request.guard
        conda_meta.write_pins(self._prefix, specs if is_guarded else [])
        if plan.torch:
            move_pin(self.environment, _as_pip_knows_it(self.environment), plan.request, job)
        if plan.torch and is_guarded:
            summary = f"A later conda install cannot replace torch: {', '.join(specs)} is pinned."
            fix = "You can lift the pin at any time."
            job.emit(Problem("guarded", summary, fix, "note", remedy=LIFT))

    def _torch(self, plan: Plan, tool: Tool) -> Record | None:
        """Return the plan's torch, or the one that stays. None if conda has none."""
        if plan.torch:
            return records.record_of(plan.torch)
        found = installed_record(tool.prefix, "pytorch")
        if plan.build.torch and not found:
            summary = "The installed torch is not conda's, so conda cannot add to it."
            remedy = Remedy(installer="pip")
            raise Failure(Problem("two-torches", summary, "Use pip.", remedy=remedy))
        return found

    def _call(self, plan: Plan, tool: Tool) -> Call:
        torch, old = self._torch(plan, tool), installed_record(tool.prefix, "pytorch")
        words = self._tool.channel_options(plan.request)
        words += records.specs(plan, torch) if torch else plan.extras
        # conda keeps its record of a torch whose files pip has since replaced or removed.
        if plan.torch and torch and old and records.pin(old) == records.pin(torch):
            words.append("--force-reinstall")
        return Call(tuple(map(str, tool.command("install", *words))), _override(plan))

    def _variables(self, plan: Plan) -> dict[str, str]:
        """Our probe finds drivers that the tools miss, as when nvidia-smi is not on PATH."""
        driver = facts.driver_cuda(plan.machine)
        return {**({records.OVERRIDE: driver} if driver else {}), **_override(plan)}

    def _foresee(self, plan: Plan, job: Job) -> Solution:
        """Looking may not move our pins in their file. So all are off, and the user's named."""
        words = list(self._call(plan, self._tool).words)
        users, ours = conda_meta.split_pins(self._prefix)
        if ours:
            words += [*records.needs(users.splitlines(), *installed(self._prefix)), "--no-pin"]
        return self._solve(plan, words, job)

    def _solve(self, plan: Plan, command: Sequence[str], job: Job) -> Solution:
        """The last answer is kept for as long as the question and the environment are the same."""
        state = frozenset(installed(self._prefix).values()), conda_meta.split_pins(self._prefix)
        question = tuple(command), self._variables(plan), state
        if self._checked and self._checked[0] == question:
            return self._checked[1]
        solved = solve(self._tool, command, self._variables(plan), job)
        torch = self._torch(plan, self._tool)
        if not torch and "pytorch" in solved.link:
            summary = f"For {', '.join(plan.extras)}, conda would install a torch of its own."
            raise Failure(Problem("two-torches", summary, "Use pip.", options=("--installer",)))
        if subject := torch or next(iter(solved.link.values()), None):
            check(solved, self._tool, subject, [each.name for each in plan.companions])
        require_room(self._tool, solved)
        self._checked = question, solved
        return solved


def conda_owner(environment: Environment, name: str) -> str | None:
    """Return the conda package that holds the installed distribution `name`, if one does."""
    found = environment.distributions.get(name)
    if not found or found.installer != "conda":
        return None
    layout = Layout.of(environment)
    info = layout.relative(found.path.resolve())
    packages = inventory.conda_packages(layout)
    for package in sorted(packages, key=lambda each: inventory.project_of(each.name) != name):
        if any(f"{path}/".startswith(f"{info}/") for path in inventory.files_of(package, layout)):
            return package.name[len(inventory.CONDA) :]
    return None


def _as_pip_knows_it(environment: Environment) -> Package | None:
    """pip knows conda's torch by another version, such as 2.5.1.post303."""
    for found in inventory.installed(Layout.of(environment)):
        if found.name == "torch":
            return Package("torch", Version(found.version), "", "", origin="conda")
    return None


def _override(plan: Plan) -> dict[str, str]:
    """The driver that conda must be told of, because it is not the one on this machine."""
    request, given = plan.request, os.environ.get(records.OVERRIDE)
    if request.cuda:
        return {records.OVERRIDE: request.cuda}
    if given is not None and not request.gpu:
        return {records.OVERRIDE: given}
    pretend = request.gpu or request.force or not facts.driver_cuda(plan.machine)
    return {records.OVERRIDE: plan.build.cuda} if pretend and plan.build.cuda else {}
