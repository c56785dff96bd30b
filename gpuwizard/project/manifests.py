"""pyproject.toml, pixi.toml and Pipfile, whose tools write a dependency as a table."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Mapping

from packaging.utils import canonicalize_name

from gpuwizard.judge.known_packages import is_known_to_need_torch
from gpuwizard.judge.requires import name_in
from gpuwizard.model.build import VARIANT
from gpuwizard.model.plan import Unbuilt
from gpuwizard.model.problem import Problem
from gpuwizard.project.conda_file import CONDAS_TORCH, read_spec
from gpuwizard.project.dependencies import (
    Document,
    Project,
    Role,
    alternatives,
    at,
    table,
    tables,
    text,
    texts,
)
from gpuwizard.project.requirements import INDEX_OPTIONS, add_index, place, read_line

_PIPENV_MARKERS = ("os_name", "sys_platform", "platform_system", "platform_machine")
# uv heeds these in the folder where it runs. pip has nothing like them.
_UVS_OWN = ("override-dependencies", "exclude-dependencies", "exclude-newer", "resolution")
Indexes = Mapping[str, str]  # a file's own name for an index: its address


def read_entries(
    entries: Mapping[str, Any], document: Document, project: Project, indexes: Indexes
) -> None:
    """Each value is a version, a table, or a list of tables for different machines."""
    for name, value in entries.items():
        for entry in value if isinstance(value, list) else [value]:
            entry = entry if isinstance(entry, dict) else {"version": str(entry)}
            index = text(entry, "source") or text(entry, "index")
            entry = {**entry, "index": index if "://" in index else indexes.get(index, "")}
            read_entry(name, entry, document.origin(f"{name} ="), document, project)


def read_entry(
    name: str, entry: Mapping[str, Any], origin: str, document: Document, project: Project
) -> None:
    """Take in one dependency. Its `index` is an address."""
    if not all(project.applies(marker, origin) for marker in _markers(entry)):
        project.elsewhere.add(canonicalize_name(name))
        return
    folder = document.path.parent
    if index := text(entry, "index"):
        index = add_index(index, origin, folder, project, "explicit")
        last_folder = index.rstrip("/").rpartition("/")[2]
        if name == "torch" and VARIANT.fullmatch(last_folder):
            project.variant = (last_folder, project.indexes[index])
    if text(entry, "git"):
        project.unbuilt.append(Unbuilt(f"{name} @ {_git_address(entry)}", origin))
    elif where := text(entry, "url") or text(entry, "file") or text(entry, "path"):
        if where.endswith(".whl") or ".whl#" in where:
            read_line(where, origin, (document.path,), project)
        else:
            editable = entry.get("editable") is True or entry.get("develop") is True
            project.unbuilt.append(Unbuilt(place(where, folder), origin, editable))
    else:
        extras = f"[{','.join(listed)}]" if (listed := texts(entry, "extras")) else ""
        parts = [as_specifier(part) for part in re.split(r"\|+", text(entry, "version"))]
        either = alternatives(parts, origin) if len(parts) > 1 else ()
        line = name + extras + str(either[-1] if either else parts[0])
        hashes = frozenset(texts(entry, "hashes"))
        project.add(line, origin, own_index=index, either=either, hashes=hashes)


def _git_address(entry: Mapping[str, Any]) -> str:
    address = re.sub(r"^(git\+)?", "git+", text(entry, "git"))
    revisions = (text(entry, key) for key in ("rev", "ref", "tag", "branch"))
    if revision := next(filter(None, revisions), None):
        address += f"@{revision}"
    if folder := text(entry, "subdirectory"):
        address += f"#subdirectory={folder}"
    return address


def _markers(entry: Mapping[str, Any]) -> list[str]:
    markers = [text(entry, "markers"), text(entry, "env-markers")]
    markers += [f"{key} {text(entry, key)}" for key in _PIPENV_MARKERS if key in entry]
    if platform := text(entry, "platform"):
        markers.append(f"sys_platform == {platform!r}")
    pythons = []
    for part in re.split(r"\|+", text(entry, "python")):
        clauses = re.findall(r"([<>=!~]+) ?([^, ]+)", as_specifier(part))
        pythons.append(" and ".join(f"python_full_version {op} '{v}'" for op, v in clauses))
    markers.append(" or ".join(pythons) if all(pythons) else "")
    return markers


def as_specifier(written: str) -> str:
    """`^1.11` is `>=1.11,<2`, `~1.11` is `>=1.11,<1.12`, and a bare version is exact."""
    written = " ".join(written.split())
    caret = re.fullmatch(r"([\^~]) ?((\d{1,9}(?:\.\d{1,9}){0,9})\w*)(\+\S+)?", written)
    if caret:
        numbers = [int(number) for number in caret[3].split(".")]
        first_nonzero = next((n for n, number in enumerate(numbers) if number), len(numbers) - 1)
        last_kept = first_nonzero if caret[1] == "^" else min(1, len(numbers) - 1)
        ceiling = [*numbers[:last_kept], numbers[last_kept] + 1]
        return f">={caret[2]},<{'.'.join(map(str, ceiling))}"
    if written == "*" or "|" in written:  # a standard specifier has no "or"
        return ""
    return re.sub(r"(?<=[\d*]) (?=[<>!])", ",", re.sub(r"^=?(?=\d)", "==", written))


def group_with_torch(main: Iterable[str], groups: Mapping[str, Iterable[str]]) -> str | None:
    """The extra or the group to read as well, where the main dependencies lack torch.

    All are lists of names or requirements. One for the CPU is taken last.
    """

    def names(requirements: Iterable[str]) -> list[str]:
        return list(map(name_in, requirements))

    if "torch" in names(main):
        return None
    order = sorted(groups, key=lambda group: "cpu" in group)
    found = [group for group in order if "torch" in names(groups[group])]
    if not any(map(is_known_to_need_torch, names(main))):
        found += [g for g in order if any(map(is_known_to_need_torch, names(groups[g])))]
    return next(iter(found), None)


def read_pyproject(path: Path, project: Project) -> None:
    document = Document(path)
    tools = table(document.data, "tool")
    indexes = {}
    for index in (*tables(tools, "uv", "index"), *tables(tools, "poetry", "source")):
        if address := text(index, "url"):
            indexes[text(index, "name") or address] = address
            add_index(address, document.origin(address), path.parent, project, _role(index))
    _read_standard(document, indexes, project)
    _read_uv_settings(document, project)
    _read_poetry(document, indexes, project)
    read_pixi_tables(table(tools, "pixi"), document, project)
    for name in texts(tools, "setuptools", "dynamic", "dependencies", "file"):
        read_line(f"-r {name}", document.origin(name), (path,), project)


def _role(index: Mapping[str, Any]) -> Role:
    if index.get("explicit") is True or index.get("priority") == "explicit":
        return "explicit"
    if index.get("format") == "flat":
        return "links"
    return "main" if index.get("default") is True else "extra"


def _read_standard(document: Document, indexes: Indexes, project: Project) -> None:
    data = document.data
    project.python = text(data, "project", "requires-python") or None
    lines = texts(data, "project", "dependencies")
    listed = {**table(data, "dependency-groups"), **table(data, "project", "optional-dependencies")}
    groups = {name: texts(listed, name) for name in listed}
    group = group_with_torch([*lines, *table(data, "tool", "poetry", "dependencies")], groups)
    declared = replace(project, dependencies=[])
    for line in [*lines, *groups.get(group or "", [])]:
        read_line(line, document.origin(line), (document.path,), declared)

    # uv keeps where a package comes from apart from its name.
    sources = table(data, "tool", "uv", "sources")
    sources = {canonicalize_name(name): source for name, source in sources.items()}
    for dependency in declared.dependencies:
        fitting = (
            source
            for source in tables(sources, dependency.name)
            if (source.get("extra") or source.get("group")) in (None, group)
            and project.applies(text(source, "marker"), dependency.origin)
        )
        source = next(fitting, {})
        if source.keys() & {"git", "url", "path"}:
            read_entry(dependency.name, source, dependency.origin, document, project)
        elif source.get("workspace"):
            project.skip(dependency.name, dependency.origin, "it is a part of this project")
        elif address := indexes.get(text(source, "index")):
            entry = {"index": address, "version": str(dependency.requirement.specifier)}
            extras = {"extras": sorted(dependency.requirement.extras)}
            read_entry(dependency.name, {**entry, **extras}, dependency.origin, document, project)
        else:
            project.dependencies.append(dependency)


def _read_uv_settings(document: Document, project: Project) -> None:
    uv, folder = table(document.data, "tool", "uv"), document.path.parent
    for line in texts(uv, "constraint-dependencies"):
        read_line(line, document.origin(line), (document.path,), project, constraint=True)
    for option, role in INDEX_OPTIONS.items():
        key = option.lstrip("-")  # uv names its settings as pip does its options
        for address in (*texts(uv, key), *texts(uv, "pip", key)):
            add_index(address, document.origin(address), folder, project, role)
    for key, option in {"no-build": "--only-binary", "no-binary": "--no-binary"}.items():
        for name in [":all:"] if uv.get(key) is True else texts(uv, f"{key}-package"):
            project.options[f"{option}={name}"] = str(document.path)
    for key in uv.keys() & _UVS_OWN:
        summary = f"{key} ({document.origin(f'{key} =')}) holds only with uv, run in that folder."
        project.notes.append(Problem("line-skipped", summary, "", "note"))


def _read_poetry(document: Document, indexes: Indexes, project: Project) -> None:
    poetry = table(document.data, "tool", "poetry")
    listed = dict(table(poetry, "dependencies"))
    python = as_specifier(str(listed.pop("python", "")))
    project.python = project.python or python or None
    main = {name: entry for name, entry in listed.items() if at(entry, "optional") is not True}
    groups = {name: table(poetry, "group", name, "dependencies") for name in table(poetry, "group")}
    groups["its extras"] = {name: entry for name, entry in listed.items() if name not in main}
    group = group_with_torch([*main, *(dependency.name for dependency in project.asked)], groups)
    read_entries({**main, **groups.get(group or "", {})}, document, project, indexes)


def read_pixi(path: Path, project: Project) -> None:
    document = Document(path)
    read_pixi_tables(document.data, document, project)


def read_pixi_tables(data: dict[str, Any], document: Document, project: Project) -> None:
    def dependencies(feature: Any, kind: str) -> dict[str, Any]:
        """Those for a platform override the general ones."""
        parts = [feature, *(table(feature, "target", name) for name in targets(project.variables))]
        return {name: value for part in parts for name, value in table(part, kind).items()}

    def names(feature: Any) -> list[str]:
        both = (*dependencies(feature, "dependencies"), *dependencies(feature, "pypi-dependencies"))
        return ["torch" if name in CONDAS_TORCH else name for name in both]

    features = table(data, "feature")
    main = [*names(data), *(dependency.name for dependency in project.asked)]
    chosen = group_with_torch(main, {name: names(feature) for name, feature in features.items()})
    for feature in (data, table(features, chosen or "")):
        for name, value in dependencies(feature, "dependencies").items():
            version = value if isinstance(value, str) else text(value, "version") or "*"
            spec = f"{name} {version} {text(value, 'build')}"
            read_spec(spec, document.origin(f"{name} ="), project)
        read_entries(dependencies(feature, "pypi-dependencies"), document, project, {})
        for settings in (feature, table(feature, "workspace"), table(feature, "project")):
            _read_pixi_sources(settings, document, project)


def _read_pixi_sources(settings: dict[str, Any], document: Document, project: Project) -> None:
    in_tables = (text(entry, "channel") for entry in tables(settings, "channels"))
    for channel in (*texts(settings, "channels"), *in_tables):
        project.channels.setdefault(channel, document.origin(channel))
    options = table(settings, "pypi-options")
    for address in (*texts(options, "index-url"), *texts(options, "extra-index-urls")):
        add_index(address, document.origin(address), document.path.parent, project)


def targets(variables: Mapping[str, str]) -> list[str]:
    """pixi's names for a machine, the most general first: unix, linux, linux-64."""
    system = {"win32": "win", "darwin": "osx"}.get(variables["sys_platform"], "linux")
    arch = variables["platform_machine"]
    platform = f"{system}-{'64' if arch in ('x86_64', 'AMD64') else arch}"
    return [*([] if system == "win" else ["unix"]), system, platform]


def read_pipfile(path: Path, project: Project) -> None:
    document = Document(path)
    _read_pipenv(document, document.data, ("packages", "dev-packages", "source"), project)


def read_pipfile_lock(path: Path, project: Project) -> None:
    document = Document(path, "JSON")
    settings = table(document.data, "_meta")
    _read_pipenv(document, settings, ("default", "develop", "sources"), project)


def _read_pipenv(
    document: Document, settings: Any, keys: tuple[str, str, str], project: Project
) -> None:
    main, development, sources = keys
    if python := text(settings, "requires", "python_version"):
        project.python = f"=={python}.*"
    indexes = {}
    for source in tables(settings, sources):
        # Pipenv writes the default index into every file, under this name.
        if text(source, "name") != "pypi" and (address := text(source, "url")):
            indexes[text(source, "name") or address] = address
            add_index(address, document.origin(address), document.path.parent, project)
    entries, more = table(document.data, main), table(document.data, development)
    if group_with_torch(entries, {development: more}):
        entries = {**more, **entries}
    read_entries(entries, document, project, indexes)
