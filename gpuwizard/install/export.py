"""The choice as the text of a file, from which a plain tool gives the same build later."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import replace
from typing import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.backend.protocol import Backend
from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.write_back import owner_of, with_what_stays
from gpuwizard.conda import records
from gpuwizard.judge import known_packages
from gpuwizard.judge.naming import is_library_of_torch
from gpuwizard.judge.requires import exact_pin, specifiers_in
from gpuwizard.judge.tags import markers, other_kinds, same_kind
from gpuwizard.model.build import COMPANIONS, Package
from gpuwizard.model.environment import Distribution, Environment
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan
from gpuwizard.model.problem import BadInput, Failure, Problem, redact
from gpuwizard.model.snapshot import Installed, Snapshot
from gpuwizard.model.versions import Version, exactly
from gpuwizard.probe.python.records import origin_of
from gpuwizard.system.addresses import without_credentials
from gpuwizard.wheels.installers.commands import can_name_all, index_only, needs_index, pages

# Notes about changing this environment, which an export does not do.
_OF_AN_INSTALL = ("not-lasting", "breaks-extension")
# `pip freeze` leaves the first three out too. An index may hold a stranger's gpuwizard.
_TOOLS = ("pip", "setuptools", "wheel", "gpuwizard")


def export(chooser: Chooser, kind: str, job: Job | None = None, everything: bool = False) -> str:
    """The text of a requirements file, an environment.yml, a pyproject.toml or a Dockerfile.

    With `everything`, the requirements also name each other package that is installed.
    """
    if everything and (kind != "requirements" or chooser.target.preview):
        fix = "Run `gpuwizard export requirements --all` on the machine that has the environment."
        raise BadInput("--all lists an environment of this machine, as requirements.", fix)
    if kind == "dockerfile" and chooser.machine.os not in ("linux", None):
        chooser = _in_a_container(chooser)
    plan = whole_plan(chooser)
    backend = _backend(chooser, plan)
    if kind != "conda" and backend.fallback:  # the other three kinds can only name wheels
        wheels = replace(chooser.request, installer=backend.fallback.name)
        plan = whole_plan(chooser.with_request(wheels))
    notes = [note for note in plan.notes if note.code not in _OF_AN_INSTALL]
    if everything:
        lines, warnings = other_packages(plan, chooser.target.destination)
        text, notes = whole_environment(plan, lines), notes + warnings
    elif kind == "conda":
        text = environment_yml(plan, backend.channels())
    else:
        writers = {"requirements": requirements, "pyproject": pyproject}
        text = writers.get(kind, dockerfile)(plan)
    for note in notes:
        (job or Job()).emit(note)
    return redact(text)


def whole_plan(chooser: Chooser) -> Plan:
    """The plan for an empty environment, with all the notes of its choice."""
    choice = chooser.choice(ask_index=False)
    if choice.refusal:
        raise Failure(choice.refusal)
    assert choice.selected
    plan = Plan(choice.selected, chooser.machine, chooser.request, None)
    plan = plan if choice.keep else chooser.plan(choice.selected)
    plan = replace(with_what_stays(plan, chooser.target), notes=(*choice.notes, *plan.notes))
    return _backend(chooser, plan).complete(plan, chooser.target.files.rest)


def _backend(chooser: Chooser, plan: Plan) -> Backend:
    """The one that listed the plan's torch, or that installed it."""
    is_listed = bool(plan.build.package)
    return chooser.backend_with(plan.offer) if is_listed else owner_of("torch", chooser.target)


def _in_a_container(chooser: Chooser) -> Chooser:
    """Docker on Windows and macOS runs Linux, which has other builds and no Apple GPU."""
    machine = chooser.machine
    gpus = () if machine.os == "macos" else machine.gpus
    arch = "aarch64" if machine.arch == "arm64" else machine.arch
    machine = replace(machine, os="linux", os_version=None, arch=arch, gpus=gpus)
    request = replace(
        chooser.request, companions=tuple(map(str, chooser.companions.asked_for.values()))
    )
    snapshot = Snapshot(machine, Installed(packages={}))
    return Chooser(replace(chooser.target, snapshot=snapshot, request=request))


def requirements(plan: Plan) -> str:
    return _text(_heading(plan), *map(" ".join, _pip_sources(plan)), *_wheels(plan))


def whole_environment(plan: Plan, others: Sequence[str]) -> str:
    """Machines of another kind take the same releases from their default index."""
    here, elsewhere = same_kind(markers(plan.machine)), other_kinds(markers(plan.machine))
    lines = []
    for package, pin in zip(plan.packages, _wheels(plan)):
        if _named(package):
            lines.append(f"{pin} ; {here}")
            if package.name in ("torch", *COMPANIONS):
                lines.append(f"{package.name}=={package.version.release} ; {elsewhere}")
        else:
            lines.append(f"{package.name}=={package.version}")
    has_numpy = any(line.startswith("numpy==") for line in others)
    lines += [*plan.extras[has_numpy:], *others]
    return _text(_heading(plan), *dict.fromkeys([*map(" ".join, _pip_sources(plan)), *lines]))


def environment_yml(plan: Plan, channels: Sequence[str]) -> str:
    create = "conda env create -f environment.yml"
    if plan.torch and not plan.torch.is_wheel:
        dependencies = [
            f"  - {spec}" for spec in records.specs(plan, records.record_of(plan.torch))
        ]
        dependencies += _pip_section(plan.afterwards)
        if plan.build.cuda:  # no key of the file can do this: `variables` comes after the solve
            create = f"{records.OVERRIDE}={plan.build.cuda} {create}"
    else:
        dependencies = _pip_section([*map(" ".join, _pip_sources(plan)), *_wheels(plan)])
    channels = [*channels, *([] if "defaults" in channels else ["nodefaults"])]
    return _text(
        _heading(plan),
        f"# With or without a GPU: {create}",
        "name: torch",
        "channels:",
        *(f"  - {_yaml(channel)}" for channel in dict.fromkeys(channels)),
        "dependencies:",
        f"  - python={_python(plan)}",
        *dependencies,
    )


def _pip_section(lines: Sequence[str]) -> list[str]:
    return ["  - pip", "  - pip:", *(f"      - {_yaml(line)}" for line in lines)] if lines else []


def pyproject(plan: Plan) -> str:
    return _text(
        _heading(plan),
        "[project]",
        'name = "my-project"',
        'version = "0.1.0"',
        f'requires-python = "=={_python(plan)}.*"',
        *_for_uv(plan),
    )


def dockerfile(plan: Plan) -> str:
    devices = {
        "nvidia": "--gpus all ",
        "amd": "--device /dev/kfd --device /dev/dri ",
        "intel": "--device /dev/dri ",
    }
    words = [*map(shlex.join, _pip_sources(plan)), *map(shlex.quote, _wheels(plan))]
    local = sorted({p.source for p in plan.packages if _named(p) and "http" not in p.source[:4]})
    return _text(
        _heading(plan),
        f"# Run it with: docker run {devices.get(plan.build.vendor or '', '')}--shm-size 2g IMAGE",
        f"FROM python:{_python(plan)}-slim",
        "# Triton compiles at run time: for torch.compile and, from torch 2.13, language models.",
        "RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ \\",
        "    && rm -rf /var/lib/apt/lists/*",
        *(f"# COPY the wheels in {source} to the same place in the image." for source in local),
        " \\\n    ".join(["RUN pip install --no-cache-dir", *words]),
    )


def _for_uv(plan: Plan) -> list[str]:
    """An explicit index serves only the packages that name it, and leaves the others alone."""
    sourced = _sourced(plan)
    more = sorted(sourced.keys() - {package.name for package in plan.packages})
    lines = ["dependencies = [", *(f"    {json.dumps(r)}," for r in (*_wheels(plan), *more)), "]"]
    if sourced:
        lines += ["", "[tool.uv.sources]"]
        lines += [f"{name} = {_table(index=_label(p))}" for name, p in sourced.items()]
    for package in {p.source: p for p in sourced.values()}.values():
        lines += ["", "[[tool.uv.index]]", *_source_keys(package)]
        if can_name_all(plan):
            lines.append("explicit = true")
        else:  # PyTorch's index and its mirrors say 403 for what they lack
            lines.append("ignore-error-codes = [403]")
        lines += ['format = "flat"'] if package.origin == "find-links" else []
    return lines


def _named(package: Package) -> bool:
    """Its source must be named. The installer's own index is left to its own configuration."""
    return bool(package.source) and (package.origin != "index" or "+" in package.version)


def _by_address(package: Package) -> bool:
    """Without a label, only its address tells it from PyPI's build of the same release."""
    return package.origin == "pytorch" and not package.version.label


def _wheels(plan: Plan) -> list[str]:
    pins = (
        f"{p.name} @ {p.url}" if _by_address(p) else exactly(p.name, p.version)
        for p in plan.packages
    )
    return [*pins, *plan.extras]


def _pip_sources(plan: Plan) -> list[tuple[str, str]]:
    flags = (
        ("--find-links" if p.origin == "find-links" else "--extra-index-url", p.source)
        for p in plan.packages
        if _named(p) and needs_index(p, plan)
    )
    return [*(("--find-links", page) for page in pages(plan)), *dict.fromkeys(flags)]


def _sourced(plan: Plan) -> dict[str, Package]:
    """Each name that comes from a source of its own, and a package from that source."""
    found = {p.name: p for p in plan.packages if _named(p) and not _by_address(p)}
    for package in filter(_named, plan.packages):
        found.update(dict.fromkeys(index_only(package, plan), package))
    return found


def _label(package: Package) -> str:
    tail = re.sub(r"\W+", "-", package.source.rstrip("/").rpartition("/")[2]).strip("-")
    return f"{'pytorch' if package.origin == 'pytorch' else 'wheels'}-{tail}"


def _source_keys(package: Package) -> list[str]:
    return [f'name = "{_label(package)}"', f"url = {json.dumps(package.source)}"]


def _table(**keys: str) -> str:
    return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()) + " }"


def _yaml(text: str) -> str:
    return text if re.fullmatch(r"[\w-]+( ?[\w=<>+./-]|:(?=\S))*", text) else json.dumps(text)


def _python(plan: Plan) -> str:
    return plan.machine.python.series if plan.machine.python else "3"


def _heading(plan: Plan) -> str:
    return f"# {plan.build}, chosen by gpuwizard."


def _text(*lines: str) -> str:
    return "\n".join([*lines, ""])


def other_packages(plan: Plan, environment: Environment) -> tuple[list[str], list[Problem]]:
    """The lines for all that is not in `plan`, and a warning for each that cannot be had."""
    torch = environment.distributions.get("torch")
    installed = Version.parse(torch.version) if torch else None
    same_torch = bool(installed and installed.release == plan.build.torch)
    needs = specifiers_in(torch.requires if torch else ())
    skipped = {*_TOOLS, *(package.name for package in plan.packages)}
    lines, notes = [], []
    for name, distribution in sorted(environment.distributions.items()):
        if name in skipped or _is_left_to_torch(name, needs, same_torch):
            continue
        if name == "numpy" and not _meets(distribution, plan.extras[0]):
            continue
        found = _line(distribution, plan)
        lines += found[0]
        notes += found[1]
    return lines, notes


def _is_left_to_torch(name: str, needs: dict[str, SpecifierSet], same_torch: bool) -> bool:
    """What torch pins differs by system and by release, so pip must find it out from torch."""
    if name in needs:
        return (
            not same_torch
            or name.startswith("cuda-")
            or bool(exact_pin(needs[name]))
            or is_library_of_torch(name)
        )
    return "cuda-toolkit" in needs and is_library_of_torch(name)


def _meets(distribution: Distribution, requirement: str) -> bool:
    return Requirement(requirement).specifier.contains(distribution.version, prereleases=True)


def _line(distribution: Distribution, plan: Plan) -> tuple[list[str], list[Problem]]:
    name, version = distribution.name, Version.parse(distribution.version)
    warning = Problem("not-exported", "", "Tell your colleagues where to get it.", "warning")
    address = _address(distribution)
    if address and not address.startswith(("file:", "git+file:")):
        return [f"{name} @ {address}"], []
    is_local = address and distribution.installer != "conda" and not address.endswith(".whl")
    if is_local or not version:
        summary = f"{name} was installed from a folder, so it is listed only as a comment."
        return [f"# {name}=={distribution.version}"], [replace(warning, summary=summary)]
    if not version.label:
        return [f"{name}=={version}"], []
    if pages := known_packages.pages(Requirement(f"{name}=={version.release}"), plan.build):
        return [*(f"--find-links {page}" for page in pages), f"{name}=={version}"], []
    summary = f"It is not known where {name} {version} came from, so its label is left out."
    return [f"{name}=={version.release}"], [replace(warning, summary=summary)]


def _address(distribution: Distribution) -> str | None:
    """Where it was installed from, if not from an index."""
    origin = origin_of(distribution)
    if origin and not (origin.vcs and "//git@" in origin.url):  # that name is no secret
        origin = replace(origin, url=without_credentials(origin.url))
    return origin.address if origin else None
