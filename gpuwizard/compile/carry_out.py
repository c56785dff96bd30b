"""Compiling a recipe, judging the wheel, installing it and importing it."""

from __future__ import annotations

import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator

from gpuwizard.compile.build import build_wheel
from gpuwizard.compile.recipe import Recipe
from gpuwizard.install import carry_out as installing
from gpuwizard.judge.cards import main_cards
from gpuwizard.model.build import Package
from gpuwizard.model.job import Job
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.plan import PackageChange, Plan
from gpuwizard.model.problem import Cancelled, Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.probe.child import try_each
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.probe.stack import judge_stack
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.cache import package_at


@dataclass(frozen=True)
class Compiled:
    summary: str
    wheel: Path
    packages: tuple[PackageChange, ...]  # all that the install changed
    findings: tuple[Problem, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "changed": True,
            "summary": self.summary,
            "wheel": str(self.wheel),
            "packages": [package.to_json() for package in self.packages],
            "findings": [finding.to_json() for finding in self.findings],
        }


def compile_and_install(recipe: Recipe, job: Job) -> Compiled:
    target = recipe.target
    wheel = build_wheel(recipe, WheelBackend(target.environment, target.request), job)
    package = replace(package_at(wheel.as_uri()), source=wheel.parent.as_uri(), origin="find-links")
    job.step("Checking the compiled files")
    with tempfile.TemporaryDirectory(dir=recipe.entry) as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        judged = _judged(recipe, package, Path(folder))
        modules = list(dict.fromkeys(_modules(Path(folder))))
        top_modules = _top_modules(Path(folder))
    changes = _install(recipe, package, judged, job)

    findings = [reason for reason in judged.reasons if reason.severity != "note"]
    said = [f"{judged} is installed."]
    if judged.verdict in ("runs", "limited"):
        said += [reason.summary for reason in judged.reasons if reason.severity == "note"]
    if not modules:
        summary = f"{package.name} holds no compiled code: its build script compiled nothing."
        fix = "If it should, see its own instructions for the switch that turns that on."
        findings.append(Problem("nothing-compiled", summary, fix, "warning"))
    elif target.request.verify:
        failure = _import_failure(recipe, modules, job)
        findings += filter(None, [failure])
        said += [] if failure else ["It imports beside torch; none of its functions was run."]
    if top_modules:
        said.append(f"To use it: import {', '.join(top_modules)}")
    findings += _shadowed(modules)
    return Compiled(" ".join(said), wheel, changes, tuple(findings))


def _judged(recipe: Recipe, package: Package, unpacked: Path) -> Judgement:
    """Raises Failure for a wheel that would not run, unless --force is set."""
    target = recipe.target
    stack = judge_stack(target.environment, target.snapshot.machine, staged=[unpacked])
    plain = Judgement(package.name, package.version)
    judged = next((each for each in stack if each.name == package.name), plain)
    if judged.verdict == "fails" and not target.request.force:
        reason = judged.reasons[0]
        summary = f"It compiled, but would not run, so it was not installed. {reason.summary}"
        fix = "See whether its setup.py names targets of its own. --force installs it anyway."
        evidence = (*reason.evidence, f"The whole log is {recipe.log}")
        raise Failure(Problem(reason.code, summary, fix, evidence=evidence))
    # Compiling it is the usual cure, and is what has just been done.
    return replace(judged, reasons=tuple(replace(each, remedy=None) for each in judged.reasons))


def _install(
    recipe: Recipe, package: Package, judged: Judgement, job: Job
) -> tuple[PackageChange, ...]:
    """With its dependencies and with torch held, like any other wheel, so that undo knows it."""
    target = recipe.target
    environment = probe_environment(str(target.environment.python))  # hours may have passed
    if environment.distributions.get("torch") != target.environment.distributions.get("torch"):
        summary = f"torch was changed while {package.name} compiled, so it was not installed."
        raise Failure(Problem("changed-since", summary, "Compile again.", remedy=Remedy("compile")))
    backend = WheelBackend(environment, target.request)
    extras = tuple(f"{package.name}[{extra}]" for extra in recipe.source.extras)
    plan = Plan(recipe.torch, target.snapshot.machine, target.request, None, (package,), extras)
    plan = backend.resolve(plan, environment, job, may_download=True)
    assert plan.resolution
    for line in installing.change_lines(plan):
        job.emit(Problem("plan", line, severity="note"))
    for note in plan.all_notes:
        job.emit(note)
    backend.install(plan, job, lambda *arrived: None)
    if environment.project:
        tool, file = environment.project
        summary = f"The next `{tool}` sync may remove {package.name}, unless {file.name} names it."
        fix = "Compiling it again then takes seconds: its wheel stays in the cache."
        job.emit(Problem("not-lasting", summary, fix, "warning"))
    return tuple(
        replace(change, verdict=judged.verdict, reasons=judged.reasons)
        if change.name == package.name
        else change
        for change in plan.resolution.changes
    )


def _modules(unpacked: Path) -> Iterator[str]:
    """For each compiled file, its module or, if it is loaded in another way, its package."""
    for file in sorted(unpacked.rglob("*")):
        if file.suffix in (".so", ".pyd", ".dylib", ".dll"):
            *packages, name = file.relative_to(unpacked).parts
            module = name.partition(".")[0]
            is_module = f"PyInit_{module}".encode() in file.read_bytes()
            parts = [*packages, module] if is_module else packages[:1]
            if parts and all(map(str.isidentifier, parts)):
                yield ".".join(parts)


def _top_modules(unpacked: Path) -> list[str]:
    """Return the names to import, which often differ from the package's."""
    files = [file for file in unpacked.rglob("*") if file.suffix in (".py", ".so", ".pyd")]
    names = {file.relative_to(unpacked).parts[0].partition(".")[0] for file in files}
    names = {name for name in names if name.isidentifier() and name not in ("test", "tests")}
    return sorted({name for name in names if not name.startswith("_")} or names)


def _import_failure(recipe: Recipe, modules: list[str], job: Job) -> Problem | None:
    code = f"import torch, {', '.join(modules)}"
    try:
        job.step("Importing it")
        [raised] = try_each(recipe.target.environment.python, [code], job)
    except (Cancelled, KeyboardInterrupt):
        summary = "Cancel came after the install, so only the import was not tried."
        return Problem("not-checked", summary, severity="warning")
    if not raised:
        return None
    last_words = (raised.headline[:300],)
    summary = f"Importing {', '.join(modules)} fails."
    cards = main_cards(recipe.target.snapshot.machine)
    if "libcuda.so" in raised.text and all(card.assumed for card in cards):
        fix = "It needs NVIDIA's driver: try it on the machine that has the card."
        return Problem("not-checked", summary, fix, "warning", last_words)
    fix = "Install what it misses, or go back to what you had before."
    return Problem("extension-import", summary, fix, "error", last_words, Remedy("undo"))


def _shadowed(modules: list[str]) -> Iterator[Problem]:
    """In a notebook, the current folder comes first on the path."""
    for package in dict.fromkeys(module.partition(".")[0] for module in modules):
        if Path(package, "__init__.py").exists():
            summary = f"In this folder, `import {package}` finds the source, which is not compiled."
            yield Problem("shadowed", summary, "Work in another folder.", "warning")
