"""The plain command: how a plan's packages are named, and where the installer must look."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwizard.backend.failures import explain_os_error, explain_output
from gpuwizard.judge.cards import device_extras
from gpuwizard.judge.requires import applying
from gpuwizard.judge.tags import markers
from gpuwizard.model.build import Package, Settings
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan, Rules
from gpuwizard.model.problem import Failure, redact
from gpuwizard.model.versions import exactly
from gpuwizard.system import process
from gpuwizard.system.addresses import (
    anonymous,
    is_same,
    is_within,
    local_path,
    without_credentials,
)
from gpuwizard.system.files import cache_folder, digest, write_whole
from gpuwizard.wheels import cache

# torch's ROCm and XPU builds need these, and only PyTorch's index has them.
_INDEX_ONLY = re.compile(r"pytorch-triton|triton-(rocm|xpu)|rocm")


def index_only(package: Package, plan: Plan) -> dict[str, Requirement]:
    """Those of its dependencies that PyPI lacks, as it does every version with a label."""
    extras = device_extras(package, plan.machine)
    needs = applying(package.requires or (), markers(plan.machine), extras)
    return {need.name: need for need in needs if _is_index_only(need)}


def _is_index_only(need: Requirement) -> bool:
    is_labelled = "+" in str(need.specifier) and need.name != "torch"
    return is_labelled or bool(_INDEX_ONLY.match(need.name))


def can_name_all(plan: Plan) -> bool:
    """Return whether `index_only` is all that torch needs from its index."""
    names = index_only(plan.torch, plan) if plan.torch else {}
    return not needs_unknown(plan) and ("rocm" not in names or "rocm-sdk-core" in names)


def needs_unknown(plan: Plan) -> bool:
    """Its torch has dependencies on PyTorch's index alone, and has not been asked for them."""
    torch, own_triton = plan.torch, plan.build.vendor in ("amd", "intel")
    return bool(torch and torch.origin == "pytorch" and own_triton and torch.requires is None)


def pages(plan: Plan) -> list[str]:
    """For --find-links. As an index, PyTorch's would hide PyPI's packages from uv by old copies."""
    found = (
        f"{package.source.rstrip('/')}/{canonicalize_name(name)}/"
        for package in filter(_has_page, plan.packages)
        for name in (package.name, *index_only(package, plan))
    )
    return list(dict.fromkeys(found))


def needs_index(package: Package, plan: Plan) -> bool:
    """Whether the installer must be given the package's whole index, and not just single pages."""
    return not _has_page(package) or not can_name_all(plan)


def _has_page(package: Package) -> bool:
    """In a folder on disk, uv looks for wheels and reads no page."""
    return package.origin == "pytorch" and package.source.startswith(("http:", "https:"))


@dataclass(frozen=True)
class Call:
    """A command line, or a part of one. Credentials go in `variables`, which `ps` does not list."""

    words: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __add__(self, more: Call) -> Call:
        return Call((*self.words, *more.words), {**self.variables, **more.variables})

    def __str__(self) -> str:
        shown = {name: anonymous(value) for name, value in self.variables.items()}
        return process.show(self.words, shown)

    def run(self, tool: str, job: Job, stdin: str = "", quiet: bool = False) -> process.Result:
        on_line = None if quiet else job.log
        result = process.run(self.words, env=self.variables, stdin=stdin, job=job, on_line=on_line)
        if not result.ok:
            raise Failure(explain_output(tool, result.out + result.err))
        return result


@dataclass(frozen=True)
class PlanSources:
    """Where to look for one plan: the configured places that answer, and those that it adds."""

    indexes: tuple[str, ...] = field(repr=False)
    find_links: tuple[str, ...] = field(repr=False)
    added_indexes: tuple[str, ...] = field(repr=False)
    some_down: bool
    pages: tuple[str, ...] = field(repr=False)  # on the added indexes, for --find-links
    beyond_pages: tuple[str, ...] = field(repr=False)  # the added indexes that those do not replace


def with_rules(settings: Settings, rules: Rules) -> Settings:
    """Return the installer's settings with the sources that a project's file adds or replaces."""
    indexes = settings.indexes
    if rules.instead is not None:
        indexes = (*rules.instead, *indexes[1:]) if rules.instead else ()
    indexes += tuple(index for index in rules.indexes if not _among(index, indexes))
    links = tuple(page for page in rules.find_links if not _among(page, settings.find_links))
    return replace(settings, indexes=indexes, find_links=settings.find_links + links)


def sources_for(plan: Plan, settings: Settings) -> PlanSources:
    """Return where the installer must look, leaving out what is down or, offline, remote."""

    def answers(source: str) -> bool:
        if plan.request.offline:
            return not source.startswith(("http:", "https:"))
        return not any(is_within(source, down) for down in plan.unreachable)

    settings = with_rules(settings, plan.rules)
    needed = dict.fromkeys(
        _with_login(package.source, plan)
        for package in plan.packages
        if package.origin != "find-links" and not _among(package.source, settings.indexes)
    )
    some_down = not all(map(answers, (*settings.indexes, *settings.find_links, *needed)))
    find_links = list(filter(answers, settings.find_links))
    if some_down and cache.page().exists():
        find_links.append(cache.page().as_uri())
    folder = plan.index and local_path(plan.index)
    if folder and any(folder.glob("*.whl")) and not _among(plan.index, settings.find_links):
        find_links.append(folder.resolve().as_uri())
    added = tuple(filter(answers, needed))
    on_added = [page for page in pages(plan) if any(is_within(page, index) for index in added)]
    whole = [package.source for package in plan.packages if needs_index(package, plan)]
    return PlanSources(
        tuple(filter(answers, settings.indexes)),
        tuple(find_links),
        added,
        some_down,
        tuple(_with_login(page, plan) for page in on_added),
        tuple(index for index in added if _among(index, whole)),
    )


def _with_login(source: str, plan: Plan) -> str:
    """Give an address the credentials that the user gave for its index."""
    for given in filter(None, (plan.index, *plan.request.approved)):
        root = without_credentials(given).rstrip("/")
        if f"{source}/".startswith(f"{root}/"):
            return given.rstrip("/") + source[len(root) :]
    return source


def requirement_for(package: Package, settings: Settings) -> str:
    """The shortest requirement that no other build of the same release satisfies."""
    listed = package.origin != "find-links" or _among(package.source, settings.find_links)
    if listed and (package.version.label or package.origin == "index"):
        return exactly(package.name, package.version)
    return f"{package.name} @ {package.url}"


def repeated(flag: str, values: Iterable[str]) -> Call:
    return Call(tuple(word for value in values for word in (flag, value)))


def has_secret(sources: Iterable[str]) -> bool:
    return any(source.startswith("http") and redact(source) != source for source in sources)


def rule_options(rules: Rules) -> Call:
    """Return the flags that pass a project's constraints and options on."""
    text = "\n".join(["# Copied from a project's files.", *rules.constraints, ""])
    files = [stored("constraints.txt", text)] if rules.constraints else []
    return Call(rules.options) + repeated("--constraint", files)


def stored(name: str, text: str) -> str:
    """Write a file for the installer into the cache, and return its path. It holds no secret."""
    path = cache_folder("settings-1").absolute() / digest(text)[:16] / name
    try:
        write_whole(path, text)
    except OSError as error:
        raise Failure(explain_os_error(error)) from None
    return str(path)


def _among(source: str, sources: Iterable[str]) -> bool:
    return any(is_same(source, other) for other in sources)
