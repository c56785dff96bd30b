"""Compiling a recipe into the cache, judging the wheel, installing it and importing it."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
import threading
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator, TextIO

from packaging.requirements import Requirement

from gpuwizard.backend.failures import cause_in
from gpuwizard.compile import bundles
from gpuwizard.compile.recipe import Recipe
from gpuwizard.compile.source import write_with_origin
from gpuwizard.compile.toolchain import nvidia_folders
from gpuwizard.install import carry_out as installing
from gpuwizard.judge.cards import main_cards
from gpuwizard.model.build import Package
from gpuwizard.model.job import Job, Step
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.plan import PackageChange, Plan
from gpuwizard.model.problem import Cancelled, Failure, Problem, redact
from gpuwizard.model.request import Remedy
from gpuwizard.probe.child import try_each
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.probe.stack import judge_stack
from gpuwizard.system import process
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.cache import package_at
from gpuwizard.wheels.installers.base import WheelInstaller
from gpuwizard.wheels.installers.pip import Pip

TICK = 60  # seconds
_NEEDS_CUDA = (
    r"CUDA_HOME environment variable is not set|not compiled with CUDA|cannot find -l(c10_)?cuda"
    r"|cuda_cmake_macros\.h|cuda_runtime(_api)?\.h: No such"
)
_ERROR = re.compile(r"(?i)\berror\b ?:|\w+Error\b|fatal|Killed|cannot find|: (command )?not found")
_NOISE = re.compile(
    r"subprocess|CalledProcessError|compiling objects|^(raise|except|File) |-Werror"
    r'|^"ERROR: |Failed building wheel|Failed to build one'
)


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


def explain_build(output: str, recipe: Recipe) -> Problem:
    lines = (line.strip() for line in output.splitlines())
    errors = [line[:300] for line in lines if _ERROR.search(line) and not _NOISE.search(line)]
    evidence = (*list(dict.fromkeys(errors))[:4], f"The whole log is {recipe.log}")
    return replace(_cause(output, recipe), evidence=evidence)


def _cause(output: str, recipe: Recipe) -> Problem:
    source, torch = recipe.source, recipe.torch.build
    if not torch.cuda and re.search(_NEEDS_CUDA, output):
        summary = f"{source.name} did not compile: it has CUDA code, and {torch} has no CUDA."
        fix = "Install a torch for CUDA first. With no card in this machine, name one with --gpu."
        return Problem("cpu-build", summary, fix)
    fix = f"Check that this release of it supports {torch}. Its makers will want the log."
    if source.path and source.path.is_dir():
        fix = f"Correct the first error above, and check that the code is written for {torch}."
    return cause_in(output, "compile", source=source.name, otherwise=fix)


def build_wheel(recipe: Recipe, backend: WheelBackend, job: Job) -> Path:
    """Return the cache's wheel if it is still that of the source, or else compile one."""
    installer = backend.installer
    with bundles.lock(job):
        wheel = recipe.earlier_wheel
        if wheel and (recipe.cached_wheel or _is_newest(wheel, recipe, backend, job)):
            return wheel
        scratch = bundles.in_cache("scratch")
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed compile left
        for folder in (scratch, recipe.entry):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            for bundle in recipe.toolchain.bundles:
                bundles.fetch(bundle, installer, job)
            if recipe.toolchain.toolkit and recipe.toolchain.compiler:
                shutil.rmtree(recipe.library_links, ignore_errors=True)
                libraries = nvidia_folders(installer.environment, "lib")
                bundles.link_libraries(libraries, recipe.library_links)
            with recipe.log.open("w", encoding="utf-8", buffering=1) as log:
                output = _compile(recipe, installer, scratch, log, job)
            (made,) = (scratch / "wheel").glob("*.whl")
            if origin := recipe.source.origin(output):
                made = write_with_origin(made, origin, scratch)
            for earlier in recipe.entry.glob("*.whl"):
                earlier.unlink()
            return made.replace(recipe.entry / made.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_newest(wheel: Path, recipe: Recipe, backend: WheelBackend, job: Job) -> bool:
    """Ask the index for a later release, or the repository for another commit."""
    if not recipe.source.on_index:
        return recipe.source.is_still_at(wheel, job)
    asked, built = Requirement(recipe.source.for_pip), package_at(wheel.as_uri())
    listed = backend.catalog(recipe.target.snapshot.machine).source_versions(built.name)
    admitted = asked.specifier.filter(version.pep440 for version in listed)
    return all(version <= built.version.pep440 for version in admitted)


def _compile(
    recipe: Recipe, installer: WheelInstaller, scratch: Path, log: TextIO, job: Job
) -> str:
    """Returns what pip printed. A build that stops for want of a tool is given it, and run again.

    With isolation off, pip fetches none of a source's build requirements, but it names them.
    """
    check, tried = ["--check-build-dependencies"], set(recipe.tools)
    while True:
        recipe = _with_tools(recipe, installer, job)
        result = _run_pip(recipe, installer, scratch, log, job, *check)
        output = result.out + result.err
        if result.ok:
            return output
        unmet = bundles.declared_but_unmet(output) if check else []
        # pip names the missing ones only once no installed one is of another release.
        if unmet and (tried.issuperset(unmet) or any(map(bundles.is_never_fetched, unmet))):
            check = []
        lacking = [each for each in (*unmet, *bundles.undeclared(output)) if each not in tried]
        if not (unmet or lacking):
            raise Failure(explain_build(output, recipe))
        tried.update(lacking)
        if kept := [each for each in lacking if bundles.is_never_fetched(each)]:
            summary = f"The source asks to be built with {', '.join(kept)}, which is not installed."
            job.emit(Problem("build-requirements", summary, "It is tried without.", "warning"))
        recipe = replace(recipe, tools=(*recipe.tools, *(w for w in lacking if w not in kept)))


def _with_tools(recipe: Recipe, installer: WheelInstaller, job: Job) -> Recipe:
    """With no network, the environment's own pip and setuptools are often enough."""
    try:
        if recipe.tool_bundle:
            bundles.fetch(recipe.tool_bundle, installer, job)
    except Failure as failure:
        if not {"pip", "setuptools"} <= installer.environment.distributions.keys():
            raise
        job.emit(replace(failure.problem, severity="warning", fix="It is tried without."))
        return replace(recipe, tools=())
    return recipe


def _run_pip(
    recipe: Recipe, installer: WheelInstaller, scratch: Path, log: TextIO, job: Job, *more: str
) -> process.Result:
    began, ended = time.monotonic(), threading.Event()

    def clock() -> str:
        minutes, seconds = divmod(round(time.monotonic() - began), 60)
        return f"{minutes}:{seconds:02}"

    def tick() -> None:  # one file may take many minutes
        while not ended.wait(TICK):
            job.emit(Step(f"Still compiling, after {clock()}"))

    def on_line(line: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # a full disk; a last line after Cancel
            print(redact(line), file=log)
        if counted := re.match(r"\s*\[(\d+)/(\d+)\] ", line):  # ninja's count of finished files
            job.emit(Step(f"Compiled {counted[1]} of {counted[2]} files, after {clock()}"))
        else:
            job.log(line)

    call = recipe.command(str(scratch / "wheel"))
    variables = {**call.variables, **_kept_in(scratch), "PYTHONUNBUFFERED": "1", "PIP_QUIET": "0"}
    if not isinstance(installer, Pip) and (indexes := installer.settings().indexes):
        variables.update(PIP_INDEX_URL=indexes[0], PIP_EXTRA_INDEX_URL=" ".join(indexes[1:]) or " ")
    print(call, file=log)
    job.step(f"Compiling {recipe.source.name}; the log is {recipe.log}")
    words = [*call.words, "--no-input", "--disable-pip-version-check", *more]
    threading.Thread(target=tick, daemon=True).start()
    try:
        return process.run(words, env=variables, job=job, on_line=on_line)
    finally:
        ended.set()


def _kept_in(scratch: Path) -> dict[str, str]:
    """setuptools would reuse the source's build/ folder, though it was made for another torch."""
    settings = scratch / "setuptools.cfg"
    place = str(scratch).replace("%", "%%")
    text = f"[build]\nbuild_base = {place}/build\n[egg_info]\negg_base = {place}\n"
    settings.write_text(text, "utf-8")
    return {"DIST_EXTRA_CONFIG": str(settings), "TMPDIR": str(scratch), "NINJA_STATUS": "[%f/%t] "}
