"""uv: its command line and its resolver."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from gpuwizard.backend.failures import CannotStage, explain_output
from gpuwizard.judge import tags
from gpuwizard.judge.requires import by_name, name_in
from gpuwizard.judge.tags import tag_in
from gpuwizard.model.build import Settings
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.versions import exactly
from gpuwizard.system import process
from gpuwizard.system.addresses import is_ours, is_same
from gpuwizard.wheels.installers.base import (
    USUAL_GLIBC,
    USUAL_MACOS,
    NeedsDownload,
    Supplier,
    WheelInstaller,
)
from gpuwizard.wheels.installers.commands import (
    Call,
    has_secret,
    repeated,
    rule_options,
    sources_for,
    with_rules,
)
from gpuwizard.wheels.installers.uv_settings import (
    only_from,
    prefers_source,
    project_sources,
    read_settings,
)
from gpuwizard.wheels.local_wheels import SourcePackage

_MANYLINUX = (17, 28, *range(31, 41))  # the versions of glibc 2 that uv has a name for


class Uv(WheelInstaller):
    name = "uv"

    def settings(self) -> Settings:
        return self._for_request(self._configured)

    def resolve(
        self, plan: Plan, stubs: Sequence[str], supplier: Supplier, job: Job, elsewhere: bool
    ) -> list[str]:
        """The dry run names the changes without their addresses, so those are a second question."""
        words = [*stubs, *self._others(plan), *(["--reinstall"] if elsewhere else [])]
        asked: set[SourcePackage] = set()
        while True:
            result = self._dry_run(words, plan, supplier, job)
            passed_over = _passed_over(result.err) - asked
            asked |= passed_over
            sources = [s for s in passed_over if self._is_source_only(s, plan, supplier, job)]
            if not sources:
                break
            folders = [supplier.wheel_from(source, plan).parent.as_uri() for source in sources]
            rules = replace(plan.rules, find_links=(*plan.rules.find_links, *folders))
            plan = replace(plan, rules=rules)
        report = re.sub(r"(?m)^TRACE .*\n", "", result.err)
        for line in report.splitlines():
            job.log(line)
        if not result.ok:
            raise Failure(explain_output(self.name, result.out + report))
        if "Would " not in report:
            raise CannotStage("this version of uv does not say what it would install")
        own = {package.name for package in plan.packages}
        # Its report leaves out the login of an address.
        addressed = {name: str(each) for name, each in by_name(plan.extras).items() if each.url}
        pins = [
            exactly(name, version) if version else addressed.get(name, name + address)
            for name, version, address in re.findall(
                r"(?m)^ \+ ([\w.-]+)(?:==(\S+)|( @ .*))", report
            )
            if name not in own
        ]
        return self.locate(plan, pins, supplier, job) if pins else []

    def locate(self, plan: Plan, pins: Sequence[str], supplier: Supplier, job: Job) -> list[str]:
        import tomlkit

        with tempfile.TemporaryDirectory() as folder:
            lock = Path(folder, "pylock.toml")  # else uv writes to the user's own `output-file`
            call = self._call("compile", "-", "--no-deps", "--format", lock.name, "-o", str(lock))
            try:
                call += self._resolving(plan, supplier)
                call.run(self.name, job, "\n".join(pins), quiet=True)
            except Failure as failure:
                if failure.problem.code != "install-failed":
                    raise
                # Its dry run worked, so the plain command will. Before 0.6.15 it has no --format.
                said = " ".join(failure.problem.evidence[:1]).rstrip(".")
                raise CannotStage(f"uv gives no addresses for the wheels ({said})") from None
            packages = tomlkit.parse(lock.read_bytes()).unwrap()["packages"]
        direct = {name_in(pin): pin.partition(" @ ")[2] for pin in pins}
        return [
            _link(package, lock.parent, plan)
            or supplier.wheel_from(_source(package, direct, lock.parent), plan).as_uri()
            for package in packages
        ]

    def _dry_run(
        self, words: Sequence[str], plan: Plan, supplier: Supplier, job: Job
    ) -> process.Result:
        call = self._call("install", "--dry-run", "--color", "never", *words)
        call += self._resolving(plan, supplier)
        trace = {} if supplier.may_build else {"RUST_LOG": "uv_resolver::candidate_selector=trace"}
        return process.run(call.words, env={**call.variables, **trace}, job=job)

    def _resolving(self, plan: Plan, supplier: Supplier) -> Call:
        """To learn what a source package needs, uv runs its code, also in a dry run."""
        call = self._options(plan) + self._as_if(plan)
        if supplier.may_build:
            return call
        if "no-binary" in " ".join(plan.rules.options) or prefers_source(self._left_out):
            raise NeedsDownload("uv is told to build from source, which waits until you agree")
        return call + Call(("--only-binary", ":all:"))

    def _is_source_only(
        self, source: SourcePackage, plan: Plan, supplier: Supplier, job: Job
    ) -> bool:
        """Tell whether uv would take this release, were it allowed to build."""
        banned = (option for option in plan.rules.options if option.startswith("--only-binary"))
        if {":all:", source.name} & {name for each in banned for name in re.split("[=,]", each)}:
            return False
        words = ["--no-deps", "--reinstall", source.requirement]
        said = " ".join(self._dry_run(words, plan, supplier, job).err.split())
        return "building from source is disabled" in said

    def _as_if(self, plan: Plan) -> Call:
        elsewhere = plan.request.snapshots or plan.request.new_env
        differs = elsewhere and not self._is_like(plan.machine)
        return uv_flags(plan) if differs else Call()

    def _is_changing(self, said: str) -> bool:
        """uv gives no notice: once it has resolved, it begins as soon as it awaits no package."""
        begun = re.findall(r"(?m)^ *(?:Downloading \S+ \(|Building )", said)
        ended = re.findall(r"(?m)^ *(?:Download(?:ed|ing) \S+$|Built )", said)
        passed = re.findall(r"(?m)^(Resolved|Prepared) ", said)
        return "Prepared" in passed or (bool(passed) and len(ended) >= len(begun))

    @functools.cached_property
    def _configured(self) -> Settings:
        return read_settings(self._program, self._left_out)

    @functools.cached_property
    def _left_out(self) -> list[str]:
        """The sources in a project's settings that the user has not agreed to."""
        request = self.request
        named = [source for source in project_sources() if not is_ours(source, request)]
        return [s for s in named if not any(is_same(s, agreed) for agreed in request.approved)]

    def _only_from(self, indexes: Sequence[str], find_links: Sequence[str]) -> Call:
        return Call((), only_from(indexes, find_links, self._left_out))

    @functools.cached_property
    def _program(self) -> str:
        if found := self.environment.tools.get("uv"):
            return str(found)
        fix = "Install uv, or use --installer pip."
        raise Failure(Problem("no-installer", "uv was not found on this machine.", fix))

    def _call_in(self, environment: Environment, verb: str, *words: str) -> Call:
        call = Call((self._program, "pip", verb, "--python", str(environment.python), *words))
        if not self._left_out:
            return call
        indexes = self._configured.indexes
        return call + self._only_from([*indexes[1:], *indexes[:1]], self._configured.find_links)

    def _options(self, plan: Plan) -> Call:
        settings = self.settings()
        sources = sources_for(plan, settings)
        as_configured = (sources.indexes, sources.some_down) == (settings.indexes, False)
        if as_configured and settings.indexes and not self._left_out:
            pages = [page for page in sources.find_links if page not in settings.find_links]
            call = _listed("--find-links", [*pages, *sources.pages])
            call += _listed("--extra-index-url", sources.beyond_pages)
        else:
            # uv takes a name from the first index that has it, and asks its default one last.
            main = with_rules(settings, plan.rules).indexes[:1]
            own = sorted(sources.indexes, key=lambda index: index in main)
            indexes = list(dict.fromkeys([*sources.beyond_pages, *own, *sources.added_indexes]))
            call = self._only_from(indexes, [*sources.find_links, *sources.pages])
        call += rule_options(plan.rules)
        if self.request.snapshots:
            call += Call((), {"UV_CONSTRAINT": ""})
        elif plan.rules.constraints:  # the flag hides the variable
            call += repeated("--constraint", os.environ.get("UV_CONSTRAINT", "").split())
        return call + Call(("--offline",)) if plan.request.offline else call

    def _reinstall(self, names: Sequence[str]) -> Call:
        return repeated("--reinstall-package", names)


def uv_flags(plan: Plan) -> Call:
    """Return what makes uv choose wheels for the plan's machine."""
    machine, variables = plan.machine, {}
    arch = "aarch64" if machine.arch in ("aarch64", "arm64") else "x86_64"
    if machine.os == "windows":
        system = "pc-windows-msvc"
    elif machine.os == "macos":
        system, macos = "apple-darwin", machine.os_version or USUAL_MACOS
        variables["MACOSX_DEPLOYMENT_TARGET"] = macos.series  # or uv assumes 13
    else:
        glibc = (machine.glibc or USUAL_GLIBC).minor
        named = [minor for minor in _MANYLINUX if minor <= glibc]
        system = f"manylinux_2_{max(named, default=_MANYLINUX[0])}"
    words = ["--python-platform", f"{arch}-{system}"]
    if machine.python:
        words += ["--python-version", machine.python.series]
    return Call(tuple(words), variables)


def _listed(flag: str, places: Sequence[str]) -> Call:
    """A flag hides its variable and shows a login, so in either case the variable is used."""
    name = "UV_" + flag[2:].upper().replace("-", "_")
    given = [os.environ[name]] if places and os.environ.get(name) else []
    if given or has_secret(places):
        return Call((), {name: ("," if flag == "--find-links" else " ").join([*given, *places])})
    return repeated(flag, places)


def _link(package: dict[str, Any], folder: Path, plan: Plan) -> str | None:
    """The wheel for this machine among those of a pylock.toml entry, a compiled one first."""
    fitting = []
    for wheel in package.get("wheels") or filter(None, [package.get("archive")]):
        url = wheel.get("url") or (folder / wheel["path"]).resolve().as_uri()
        tag = tag_in(url)
        sha256 = wheel.get("hashes", {}).get("sha256")
        if tags.parse_wheel_name(url) and tags.fits(tag, plan.machine):
            fitting.append((not tag.endswith("-any"), f"{url}#sha256={sha256}" if sha256 else url))
    return max(fitting)[1] if fitting else None


def _source(package: dict[str, Any], direct: dict[str, str], folder: Path) -> SourcePackage:
    """Read a pylock.toml entry that has no wheel. `direct` has the addresses asked for."""
    name, archive = package["name"], package.get("sdist") or package.get("archive") or {}
    link = direct.get(name) or archive.get("url") or (folder / archive["path"]).resolve().as_uri()
    if "#" not in link and (sha256 := archive.get("hashes", {}).get("sha256")):
        link += f"#sha256={sha256}"
    return SourcePackage(name, None if direct.get(name) else package["version"], link)


def _passed_over(trace: str) -> set[SourcePackage]:
    """Return the releases that uv found it could not use.

    Kept from building, it takes older releases without a word, so only its trace shows them.
    """
    unusable = re.findall(r"Returning incompatible candidate for (package .*) after", trace)
    found = re.findall(r"Found candidate for (package (\S+) .*) after .*: (\S+) version", trace)
    return {SourcePackage(name, version) for wish, name, version in found if wish in unusable}
