"""The pins that keep other installs from replacing torch, and what to say when one has."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from gpuwizard.backend import conda_meta, journal, pip_guard, transaction
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.take_back import way_back
from gpuwizard.choose.target import Target, look
from gpuwizard.conda import records
from gpuwizard.conda.tool import installed_record
from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_build
from gpuwizard.model.build import UNKNOWN, Package, variant_of
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.model.versions import Version, exactly
from gpuwizard.probe.python.environment import probe_environment

_TO_PIN = "`gpuwizard guard --on` pins it."


def in_force(environment: Environment) -> dict[str, str]:
    """Return each tool that is held, with what it is held to."""
    condas = ", ".join(conda_meta.read_pins(environment.prefix))
    held = {"pip": pip_guard.pinned(environment), "conda": condas}
    return {tool: pin for tool, pin in held.items() if pin}


def switch(request: Request, on: bool, off: bool, job: Job) -> Problem:
    """Do what the command `guard` is asked to, and return the state that results."""
    if on:
        return pin(look(request, job=job, repair=True))
    environment = probe_environment(request.python)
    return lift(environment, job) if off else show(environment)


def show(environment: Environment) -> Problem:
    if trouble := pip_guard.trouble(environment):
        return trouble
    if not (held := in_force(environment)):
        summary = f"torch is not pinned in {environment.prefix}."
        return Problem("not-guarded", summary, _TO_PIN, "note")
    summary = f"torch is pinned in {environment.prefix}, so that other installs leave it alone."
    evidence = tuple(f"{tool} is held to {spec}." for tool, spec in held.items())
    fix = "You can lift the pin at any time."
    return Problem("guarded", summary, fix, "note", evidence, pip_guard.LIFT)


def pin(target: Target) -> Problem:
    """Pin the installed torch for pip and, if it is conda's, for conda."""
    environment = target.earlier_new_env or target.environment
    if not (torch := environment.distributions.get("torch")):
        summary = f"There is no torch to pin in {environment.prefix}."
        return Problem("not-guarded", summary, "Install one first.", remedy=Remedy())
    if environment.protected:
        summary = f"torch cannot be pinned in {environment.prefix}: {environment.protected}."
        return Problem("protected", summary, "Ask whoever looks after that environment.")
    if obstacle := pip_guard.obstacle(environment):
        return obstacle
    layout = Layout.of(environment)
    with transaction.exclusive(layout):
        if pip_guard.pinned(environment) != exactly("torch", torch.version):
            pip_guard.write(environment, _pin_of(torch.version))
        if torch.installer == "conda" and (record := installed_record(layout.root, "pytorch")):
            conda_meta.write_pins(layout.root, records.torch_pins(record, target.snapshot.machine))
        _carry_into_undo(layout)
    return pip_guard.note(environment)


def pin_if_asked(target: Target, job: Job) -> None:
    """See to --guard where torch stays as it is."""
    environment = target.earlier_new_env or target.environment
    if target.request.guard and "pip" not in in_force(environment):
        job.emit(replace(pin(target), severity="note"))


def lift(environment: Environment, job: Job) -> Problem:
    """Take all of our lines and files away. An environment that has none is not touched."""
    transaction.repair(environment, job)  # a later repair would bring the pin back
    had_any = in_force(environment) or pip_guard.trouble(environment)
    layout = Layout.of(environment)
    with transaction.exclusive(layout) if layout.own_folder.exists() else contextlib.nullcontext():
        pip_guard.write(environment, None)
        conda_meta.write_pins(environment.prefix, [])
        _carry_into_undo(layout)
    if not had_any:
        return replace(show(environment), evidence=("Nothing had to be lifted.",))
    summary = "The pin on torch is lifted. Other installs may now replace it."
    return Problem("not-guarded", summary, _TO_PIN, "note")


def _carry_into_undo(layout: Layout) -> None:
    """Have undo keep the user's choice: it moves the pins to the torch that it brings back."""
    try:
        record, way = journal.read(layout.undo), way_back(layout, layout.undo)
    except Failure:  # there is no undo
        return
    for_pip, for_conda = pip_guard.read(layout.environment), conda_meta.read_pins(layout.root)
    version, _, build = way.restores.get("torch", "").partition(" ")
    if version or "torch" in way.removes:
        for_pip = _pin_of(version) if for_pip and version else None
        earlier = records.pin(records.Record("pytorch", version, build.strip("()")))
        for_conda = list(record.conda_pins or [earlier]) if for_conda and build else []
    journal.write(replace(record, pin=for_pip, conda_pins=for_conda), layout.undo)


def _pin_of(version: str) -> str:
    return pip_guard.pin_for(Package("torch", Version(version), "", ""))


def after_replacement(version_py: str, cuda_header: str) -> Problem | None:
    """Return a problem if the torch that these files were from ran here, and this one does not."""
    version = facts.assigned(version_py, "__version__")
    target = look(Request())
    machine, now = target.snapshot.machine, facts.installed_build(target.snapshot)
    is_ours = journal.recall_torch(target.environment) == target.snapshot.installed.version("torch")
    if not (version and now) or is_ours:
        return None
    listed = facts.known_build(version.release, variant_of(version) or UNKNOWN, machine)
    before = facts.with_contents(listed, version_py, cuda_header)
    judgement = judge_build(now, machine)
    ran = judge_build(before, machine).verdict == "runs"
    if not ran or judgement.verdict not in ("limited", "fails"):
        return None
    is_published = version.label in ("", before.variant)
    return Problem(
        "torch-replaced",
        f"This cell replaced {before}, which runs here, with {now}, which does not.",
        "Put the earlier torch back." if is_published else "Install a torch that runs here.",
        "warning",
        (judgement.reasons[0].summary,),
        Remedy.choosing(before) if is_published else Remedy(),
    )
