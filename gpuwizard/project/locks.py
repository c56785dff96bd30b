"""uv.lock, poetry.lock and pylock.toml. Each lists the packages of every machine and extra."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator

from packaging.utils import canonicalize_name

from gpuwizard.judge.tags import file_name
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import admits, parse_specifier
from gpuwizard.model.versions import Version
from gpuwizard.project.dependencies import Document, Project, at, table, tables, text, texts
from gpuwizard.project.manifests import as_specifier, group_with_torch, read_entry

Table = Dict[str, Any]


def read_pylock(path: Path, project: Project) -> None:
    document = Document(path)
    project.python = text(document.data, "requires-python") or None
    groups = frozenset(texts(document.data, "default-groups"))
    entries = [
        {
            "name": text(package, "name"),
            "version": text(package, "version"),
            "registry": text(package, "index"),
            "git": text(package, "vcs", "url"),
            "rev": text(package, "vcs", "commit-id"),
            "url": text(package, "archive", "url"),
            "path": text(package, "directory", "path") or text(package, "archive", "path"),
        }
        for package in tables(document.data, "packages")
        if project.applies(
            text(package, "marker"), str(path), extras=frozenset(), dependency_groups=groups
        )
    ]
    _add(entries, document, project, names_its_default=True)


def read_uv_lock(path: Path, project: Project) -> None:
    document = Document(path)
    project.python = text(document.data, "requires-python") or None
    graph = _UvGraph(tables(document.data, "package"), project, str(path))
    main = graph.needed_with(None)
    groups = {group: graph.needed_with(group) for group in graph.groups}
    group = group_with_torch(_names(main), {name: _names(needs) for name, needs in groups.items()})
    entries = [_uv_entry(package) for package in groups.get(group or "", main)]
    _add(entries, document, project, names_its_default=True)


class _UvGraph:
    """uv puts markers on the edges, so what a machine needs is found by walking them."""

    def __init__(self, packages: list[Table], project: Project, origin: str) -> None:
        self.packages, self.project, self.origin = packages, project, origin
        self.by_name: dict[str, list[Table]] = {}
        for package in packages:
            self.by_name.setdefault(text(package, "name"), []).append(package)
        self.roots = [p for p in packages if table(p, "source").keys() & {"virtual", "editable"}]
        self.groups = [group for root in self.roots for group in self._groups_of(root)]

    def needed_with(self, group: str | None) -> list[Table]:
        """The packages for this machine, with one of the project's extras or groups if given."""
        if not self.roots:
            return self.packages
        # Where extras exclude each other, the markers name them in this way.
        owner = next((text(r, "name") for r in self.roots if group in self._groups_of(r)), "")
        extra = f"extra-{len(owner)}-{owner}-{group}" if group else ""
        edges = [edge for root in self.roots for edge in tables(root, "dependencies")]
        edges += [e for root in self.roots for e in tables(self._groups_of(root), group or "")]
        reached: dict[int, Table] = {}
        walked: set[tuple[int, str | None]] = set()
        while edges:
            edge = edges.pop()
            if not self.project.applies(text(edge, "marker"), self.origin, extra=extra):
                continue
            for package in self._meant_by(edge):
                reached[id(package)] = package
                for part in (None, *texts(edge, "extra")):
                    if (id(package), part) not in walked:
                        walked.add((id(package), part))
                        keys = ("optional-dependencies", part) if part else ("dependencies",)
                        edges += tables(package, *keys)
        return [
            p for p in self.packages if id(p) in reached and "virtual" not in table(p, "source")
        ]

    def _meant_by(self, edge: Table) -> Iterator[Table]:
        """An edge names a version and a source only where the lock has several."""
        for package in self.by_name.get(text(edge, "name"), ()):
            if all(edge[key] == package.get(key) for key in edge.keys() & {"version", "source"}):
                yield package

    @staticmethod
    def _groups_of(root: Table) -> Table:
        return {**table(root, "optional-dependencies"), **table(root, "dev-dependencies")}


def _uv_entry(package: Table) -> Table:
    source = table(package, "source")
    repository, _, commit = text(source, "git").partition("#")
    return {
        "name": text(package, "name"),
        "version": text(package, "version"),
        "registry": text(source, "registry"),
        "git": repository.partition("?")[0],
        "rev": commit,
        "url": text(source, "url"),
        "path": text(source, "path") or text(source, "directory") or text(source, "editable"),
    }


def read_poetry_lock(path: Path, project: Project) -> None:
    document = Document(path)
    project.python = as_specifier(text(document.data, "metadata", "python-versions")) or None
    packages = tables(document.data, "package")
    main = [p for p in packages if "main" in (texts(p, "groups") or [p.get("category", "main")])]
    packages = main if "torch" in _names(main) else packages
    extras = table(document.data, "extras")
    required = [package for package in packages if not package.get("optional")]
    extra = group_with_torch(_names(required), {name: texts(extras, name) for name in extras})
    unneeded = _only_for_other_machines(packages, project, str(path))
    here = []
    for package in packages if extra else required:
        markers = at(package, "markers")  # one text, or one for each group
        markers = list(markers.values()) if isinstance(markers, dict) else [markers]
        markers = texts(markers) or [""]
        applies = any(project.applies(m, str(path), extra=extra or "") for m in markers)
        if applies and text(package, "name") not in unneeded:
            here.append(package)
    entries = list(map(_poetry_entry, _one_release_each(here, project, str(path))))
    _add(entries, document, project, names_its_default=False)


def _one_release_each(packages: list[Table], project: Project, origin: str) -> list[Table]:
    """Before Poetry 2, a lock does not say which of a package's releases is for which machine."""

    def rank(package: Table) -> tuple[bool, Version]:
        pythons = parse_specifier(as_specifier(text(package, "python-versions")))
        python = Version.parse(project.variables.get("python_full_version"))
        version = Version.parse(text(package, "version")) or Version("0")
        return not pythons or admits(pythons, python), version.release

    best = {text(package, "name"): rank(package) for package in sorted(packages, key=rank)}
    kept = [package for package in packages if rank(package) == best[text(package, "name")]]
    if several := sorted(Counter(_names(packages)) - Counter(_names(kept))):
        names = ", ".join(several)
        summary = f"{origin} has several releases of {names}: the newest for this Python is taken."
        project.notes.append(Problem("line-skipped", summary, "", "note"))
    return kept


def _only_for_other_machines(packages: list[Table], project: Project, origin: str) -> set[str]:
    """Before Poetry 2, a package's marker stood only with the packages that need it."""
    here: set[str] = set()
    elsewhere: set[str] = set()
    for package in packages:
        if "groups" in package:
            return set()
        for name, needs in table(package, "dependencies").items():
            for marker in [text(need, "markers") for need in tables(needs)] or [""]:
                applies = "extra" in marker or project.applies(marker, origin)
                (here if applies else elsewhere).add(re.sub(r"[_.]", "-", name.lower()))
    return elsewhere - here


def _poetry_entry(package: Table) -> Table:
    kinds = {"legacy": "registry", "git": "git", "url": "url", "directory": "path", "file": "path"}
    source = table(package, "source")
    return {
        "name": text(package, "name"),
        "version": text(package, "version"),
        kinds.get(text(source, "type"), "registry"): text(source, "url"),
        "rev": text(source, "resolved_reference"),
    }


def _names(packages: Iterable[Table]) -> list[str]:
    return [text(package, "name") for package in packages]


def _add(
    entries: list[Table], document: Document, project: Project, names_its_default: bool
) -> None:
    """The user's own index stands in for a lock's commonest one, where hashes expose a namesake."""
    _add_hashes(document, project)
    others = (entry for entry in entries if entry["name"] not in ("torch", *COMPANIONS))
    registries = Counter(filter(None, (text(entry, "registry") for entry in others)))
    default = registries.most_common(1)[0][0] if registries and names_its_default else None
    if default and project.locked_files:
        summary = (
            f"{document.path} was locked against {default}; "
            "your own index is used instead for the packages that have hashes."
        )
        project.notes.append(Problem("lock-index", summary, "", "note"))
    for entry in entries:
        name, registry = entry["name"], text(entry, "registry")
        is_held = name in ("torch", *COMPANIONS) or canonicalize_name(name) in project.locked_files
        entry["index"] = "" if registry == default and is_held else registry
        read_entry(name, entry, document.origin(f'name = "{name}"'), document, project)


def _add_hashes(document: Document, project: Project) -> None:
    """Keep each under its package's name too, so that no file gets by under another name."""
    for package in (*tables(document.data, "package"), *tables(document.data, "packages")):
        files = (*tables(package, "wheels"), *tables(package, "files"), table(package, "sdist"))
        for file in files:
            name = text(file, "file") or text(file, "name") or file_name(text(file, "url"))
            stated = text(file, "hashes", "sha256") or text(file, "hash").partition("sha256:")[2]
            for key in (name, canonicalize_name(text(package, "name"))) if stated else ():
                known = project.locked_files.get(key, frozenset())
                project.locked_files[key] = known | {f"sha256:{stated}"}
