"""Putting a choice into the file of a uv, Poetry or pixi project, with its comments kept."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterator, Mapping

import tomlkit
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwizard.judge.facts import is_amds_own
from gpuwizard.judge.naming import is_library_of_torch
from gpuwizard.judge.requires import name_in
from gpuwizard.judge.tags import other_kinds, same_kind
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.request import parse_specifier
from gpuwizard.model.versions import Version
from gpuwizard.project.conda_file import CONDAS_TORCH
from gpuwizard.project.dependencies import at, table, tables, text
from gpuwizard.project.manifests import as_specifier, targets


@dataclass(frozen=True)
class Pin:
    """A wheel, as it is installed on this kind of machine."""

    name: str
    version: Version | None  # with its label; None for any
    index: str | None = None  # None for the project's default one
    url: str | None = None  # the wheel itself, where it is on no index
    portable: bool = True  # other systems get the same release from their default index

    @property
    def index_name(self) -> str:
        tail = re.sub(r"\W+", "-", (self.index or "").rstrip("/").rpartition("/")[2]).strip("-")
        return f"pytorch-{'nightly-' * ('/nightly/' in (self.index or ''))}{tail}"

    @property
    def has_several_builds(self) -> bool:
        """Its index has this release for several ROCms, so only the label picks the build."""
        return bool(self.version and is_amds_own(self.version.label))

    @property
    def has_source(self) -> bool:
        return bool(self.index or self.url)


@dataclass(frozen=True)
class Chosen:
    variables: Mapping[str, str]  # this machine, as markers see it
    pythons: tuple[Version, ...]  # those that the release has wheels for, oldest first
    wheels: tuple[Pin, ...] = ()
    numpy: SpecifierSet | None = None  # None where it is among conda's packages
    conda: tuple[tuple[str, str, str], ...] = ()  # name, version, build
    cuda: int | None = None  # the major version that conda's packages need of the driver
    explicit: bool = True  # `wheels` names all that is needed from their indexes

    @property
    def here(self) -> str:
        return same_kind(self.variables)

    def holds(self, marker: str) -> bool:
        return not marker or Marker(marker).evaluate(dict(self.variables))


class NeedsAPerson(Exception):
    """The file makes a choice of its own that we must not guess at. The text says which."""


def write_uv(document: Any, chosen: Chosen) -> None:
    """Edit a uv project: one release for everybody, and its source for machines of this kind."""
    used_before = _uv_indexes_in_use(document)
    _drop_unused_rocm(document, chosen)
    require_wheels(document, chosen)
    narrow_python(document["project"], "requires-python", chosen)
    for pin in chosen.wheels:
        _write_uv_source(pin, document, chosen)
        if pin.portable and pin.has_several_builds:
            document["project"]["dependencies"].append(f"{pin.name}=={pin.version} ; {chosen.here}")
    # An index that we once opened to every package would go on hiding PyPI's torch.
    abandoned = used_before - _uv_indexes_in_use(document)
    for index in at(document, "tool", "uv", "index") or ():
        if index.get("name") in abandoned and "ignore-error-codes" in index:
            index["explicit"] = True


def _uv_indexes_in_use(document: Any) -> set[str]:
    sources = table(document, "tool", "uv", "sources")
    return {each["index"] for name in sources for each in tables(sources, name) if "index" in each}


def _drop_unused_rocm(document: Any, chosen: Chosen) -> None:
    """Take out the parts of ROCm that were written for another build, which they would hold on."""
    needed = {pin.name for pin in chosen.wheels}

    def is_unused(name: str) -> bool:
        is_of_rocm = name.startswith(("rocm", "amd-")) and is_library_of_torch(name)
        return is_of_rocm and name not in needed

    lines = at(document, "project", "dependencies") or []
    for line in [line for line in lines if line.endswith(f" ; {chosen.here}")]:
        name = name_in(line)
        if is_unused(name) or ("+rocm" in line and name in ("torch", *COMPANIONS)):
            lines.remove(line)
    for keys in (("tool", "uv", "sources"), ("tool", "poetry", "dependencies")):
        entries = table(document, *keys)
        for name in list(filter(is_unused, entries)):
            markers = {each.get("marker", each.get("markers")) for each in tables(entries, name)}
            if markers == {chosen.here}:
                del entries[name]


def _write_uv_source(pin: Pin, document: Any, chosen: Chosen) -> None:
    sources = table(document, "tool", "uv", "sources")
    key = key_of(pin.name, sources)
    old = tables(sources, key)
    if any(source.keys() & {"extra", "group"} for source in old):
        raise NeedsAPerson(f"it picks the source of {pin.name} by an extra or a group")
    # Sources for other machines stay. uv wants no two that hold for the same one.
    new = [s for s in old if not chosen.holds(str(s.get("marker", "")))]
    if pin.has_source:
        made_table(document, "tool", "uv", "sources")
        keys = ("tool", "uv", "index")
        # PyTorch's index and its mirrors say 403 for what they lack.
        how: Any = {"explicit": True} if chosen.explicit else {"ignore-error-codes": [403]}
        index = pin.index and name_of_index(pin, document, keys, **how)
        new.append(inline(index=index, url=pin.url, marker=chosen.here))
    if new == old:
        return
    sources = made_table(document, "tool", "uv", "sources")
    if new:
        sources[key] = one_a_line([inline(**source) for source in new])
    else:
        del sources[key]


def write_poetry(document: Any, chosen: Chosen) -> None:
    """Edit a Poetry project: one release for all, and its source for machines of this kind."""
    _drop_unused_rocm(document, chosen)
    # Where the standard table lists the dependencies, Poetry's own only adds their sources.
    is_standard = at(document, "project", "dependencies") is not None
    if is_standard:
        require_wheels(document, chosen)
    for pin in chosen.wheels:
        entries = _poetry_table(pin.name, document)
        key = key_of(pin.name, entries)
        if pin.has_source or key in entries or not is_standard:
            entry = _poetry_entry(pin, table(entries, key), document, chosen)
            if entries.get(key) != entry:
                _poetry_table(pin.name, document, make=True)[key] = entry
    if not is_standard:
        _write_poetry_numpy(document, chosen)

    # Unlike uv, Poetry heeds the newest Python that each package admits, too.
    newest = chosen.pythons[-1]
    more = [f"<{newest.major}.{newest.minor + 1}"]
    vision = next((pin.version for pin in chosen.wheels if pin.name == "torchvision"), None)
    more += ["!=3.14.1"] if vision and vision >= (0, 26) else []  # as its wheels say
    own = table(document, "tool", "poetry", "dependencies")
    if "python" in own or "project" not in document:
        narrow_python(own, "python", chosen, tuple(more))
    else:
        narrow_python(document["project"], "requires-python", chosen, tuple(more))


def _poetry_table(name: str, document: Any, make: bool = False) -> Any:
    """The group that lists the package, or else the main table."""
    main = ("tool", "poetry", "dependencies")
    groups = table(document, "tool", "poetry", "group").values()
    for entries in (table(document, *main), *(table(group, "dependencies") for group in groups)):
        if key_of(name, entries) in entries:
            return entries
    return made_table(document, *main) if make else table(document, *main)


def _poetry_entry(pin: Pin, old: dict[str, Any], document: Any, chosen: Chosen) -> Any:
    kept = {key: old[key] for key in ("extras", "optional") if key in old}
    release = str(pin.version.release) if pin.version else "*"
    if not pin.has_source and pin.portable:
        return inline(version=release, **kept) if kept else release
    keys = ("tool", "poetry", "source")
    priority = "explicit" if chosen.explicit else "supplemental"
    source = pin.index and name_of_index(pin, document, keys, priority=priority)
    version = None if pin.url else str(pin.version or "*")
    here = inline(version=version, source=source, url=pin.url, markers=chosen.here, **kept)
    if not pin.portable:
        return here
    # Without a source of its own, this line would be met by the build above.
    primary = (s for s in tables(document, *keys) if s.get("priority", "primary") == "primary")
    default = text(next(primary, {}), "name") or "PyPI"
    others = inline(version=release, source=default, markers=other_kinds(chosen.variables), **kept)
    return one_a_line([here, others])


def _write_poetry_numpy(document: Any, chosen: Chosen) -> None:
    entries = _poetry_table("numpy", document, make=True)
    key = key_of("numpy", entries)
    written = as_specifier(text(entries, key) or text(entries, key, "version"))
    old = [parse_specifier(written) or SpecifierSet()] if key in entries else []
    if (numpy := numpy_for(old, chosen)) is not None:
        entries[key] = numpy or "*"


def write_pixi(document: Any, chosen: Chosen) -> None:
    """Edit a pixi project: the choice goes under this platform's target, and others keep theirs."""
    root = ("tool", "pixi") if at(document, "tool", "pixi") else ()
    manifest, names = table(document, *root), targets(chosen.variables)
    general = [manifest, *(table(manifest, "target", name) for name in names)]
    _refuse_other_installer(general, document, chosen)

    def put(kind: str, name: str, value: Any) -> None:
        entries = made_table(document, *root, "target", names[-1], kind)
        if entries.get(key_of(name, entries)) != value:
            entries[key_of(name, entries)] = value

    def lists_numpy(kind: str) -> bool:
        return any("numpy" in table(part, kind) for part in general)

    for name, version, build in chosen.conda:
        if (name, version) != ("numpy", "*") or not lists_numpy("dependencies"):
            spec = version if build == "*" else inline(version=version, build=build)
            put("dependencies", name, spec)
    for pin in chosen.wheels:
        version = f"=={pin.version}" if pin.version else "*"
        spec = inline(url=pin.url) if pin.url else inline(version=version, index=pin.index)
        put("pypi-dependencies", pin.name, spec)
        # pixi adds the standard tables to its own, so they must admit the choice too.
        lines = lines_for(pin.name, document)
        if pin.version and not all(line.specifier.contains(pin.version) for *_, line in lines):
            require(pin.name, f"=={pin.version.release}", document, chosen)
    kind = "dependencies" if lists_numpy("dependencies") else "pypi-dependencies"
    if chosen.numpy or (chosen.numpy is not None and not lists_numpy(kind)):
        put(kind, "numpy", str(chosen.numpy) or "*")
    if chosen.cuda and not _declares_cuda(manifest):
        made_table(document, *root, "system-requirements")["cuda"] = str(chosen.cuda)


def _refuse_other_installer(general: list[Any], document: Any, chosen: Chosen) -> None:
    """Raise if the file takes torch from conda and the choice is a wheel, or the reverse."""
    from_conda = any(CONDAS_TORCH & table(part, "dependencies").keys() for part in general)
    from_wheels = any("torch" in table(part, "pypi-dependencies") for part in general)
    from_wheels = from_wheels or any(lines_for("torch", document))
    if from_conda and any(pin.name == "torch" for pin in chosen.wheels):
        raise NeedsAPerson("it takes torch from conda, and a wheel was chosen (see --installer)")
    if from_wheels and any(name == "pytorch" for name, *_ in chosen.conda):
        raise NeedsAPerson("it takes torch as a wheel, and conda's was chosen (see --installer)")


def _declares_cuda(manifest: dict[str, Any]) -> bool:
    """In `system-requirements` or, as newer pixis have it, with a platform."""
    places = (table(manifest, "system-requirements"), *tables(manifest, "workspace", "platforms"))
    return any("cuda" in place for place in places)


def inline(**keys: Any) -> Any:
    """An inline table of the keys that have a value."""
    pairs = (f"{key} = {tomlkit.item(value).as_string()}" for key, value in keys.items() if value)
    return tomlkit.value(f"{{ {', '.join(pairs)} }}")


def one_a_line(items: list[Any]) -> Any:
    array = tomlkit.array()
    array.extend(items)
    return array.multiline(True)


def made_table(document: Any, *keys: str) -> Any:
    """The table under these keys, which is made if it is missing."""
    for depth, key in enumerate(keys, 1):
        if key not in document:
            document[key] = tomlkit.table(is_super_table=depth < len(keys))
        document = document[key]
    return document


def key_of(name: str, entries: Mapping[str, Any]) -> str:
    """The package's name as this table spells it, if it has it."""
    return next((key for key in entries if canonicalize_name(key) == name), name)


def name_of_index(pin: Pin, document: Any, keys: tuple[str, ...], **more: Any) -> str:
    """The name that the list of indexes under `keys` has for the pin's. It is added if missing."""
    listed = at(document, *keys) or []
    for index in listed:
        if str(index.get("url", "")).rstrip("/") == pin.index and "name" in index:
            return str(index["name"])
    name = pin.index_name
    while name in [index.get("name") for index in listed]:
        name += "-2"
    if isinstance(listed, tomlkit.items.Array):  # written inline
        listed.append(inline(name=name, url=pin.index, **more))
        return name
    entry = tomlkit.item({"name": name, "url": pin.index, **more})
    entry.add(tomlkit.nl())
    if listed:
        listed.append(entry)
        return name
    listed = tomlkit.aot()
    listed.append(entry)
    if keys[-2] not in made_table(document, *keys[:-2]):
        at(document, *keys[:-2])[keys[-2]] = tomlkit.table(is_super_table=True)
    at(document, *keys[:-1])[keys[-1]] = listed
    return name


def lines_for(name: str, document: Any) -> Iterator[tuple[Any, int, Requirement]]:
    """Each line for the package in the standard tables: its list, its place there, its meaning."""
    extras = table(document, "project", "optional-dependencies")
    main = at(document, "project", "dependencies") or []
    for lines in (main, *extras.values(), *table(document, "dependency-groups").values()):
        for place, line in enumerate(lines):
            if isinstance(line, str) and canonicalize_name(Requirement(line).name) == name:
                yield lines, place, Requirement(line)


def require(name: str, specifier: str, document: Any, chosen: Chosen, marker: str = "") -> None:
    """Give the package this specifier in each line that holds here, or else in a new line."""
    found = list(lines_for(name, document))
    ours = [line for line in found if chosen.holds(str(line[2].marker or ""))]
    for lines, place, old in ours:
        extras = f"[{','.join(sorted(old.extras))}]" if old.extras else ""
        condition = str(old.marker or marker).replace('"', "'")
        if old.url or old.specifier != SpecifierSet(specifier):
            lines[place] = f"{old.name}{extras}{specifier}" + f" ; {condition}" * bool(condition)
    if not ours:
        marker = chosen.here if found else marker
        project = made_table(document, "project")
        if not project.get("dependencies"):
            project["dependencies"] = one_a_line([])
        project["dependencies"].append(name + specifier + f" ; {marker}" * bool(marker))


def require_wheels(document: Any, chosen: Chosen) -> None:
    """The same release for everybody. Its variant is a matter of each tool's own sources."""
    for pin in chosen.wheels:
        specifier = f"=={pin.version.release}" if pin.version else ""
        if pin.has_several_builds and not pin.portable:
            specifier = f"=={pin.version}"
        require(pin.name, specifier, document, chosen, "" if pin.portable else chosen.here)
    lines = lines_for("numpy", document)
    if (numpy := numpy_for([line.specifier for *_, line in lines], chosen)) is not None:
        require("numpy", numpy, document, chosen)


def numpy_for(written: list[SpecifierSet], chosen: Chosen) -> str | None:
    """NumPy's new specifier; None if what the project has written will do."""
    needed = chosen.numpy
    if needed is None or (written and not needed):
        return None
    pins = [clause.version for spec in written for clause in spec if clause.operator == "=="]
    if any("*" not in pin and needed.contains(pin) for pin in pins):
        return None
    # What the project says stays, as long as the last NumPy 1 meets it.
    kept = [spec for spec in written if spec.contains("1.26.4") and needed.contains("1.26.4")]
    if kept and not kept[0].contains("2.0.0") and needed == SpecifierSet("<2"):
        return None
    return str(kept[0] & needed if kept else needed)


def narrow_python(holder: Any, key: str, chosen: Chosen, more: tuple[str, ...] = ()) -> None:
    """A project is locked for every Python that it admits, so it may admit only torch's.

    `more` are further clauses. Each is added only if it rules something out.
    """
    old = parse_specifier(as_specifier(str(holder.get(key, ""))))
    if old is None:
        return
    clauses = sorted(map(str, old), key=lambda clause: clause[0] != ">")
    oldest = chosen.pythons[0]
    if old.contains(f"{oldest.major}.{oldest.minor - 1}.99"):
        clauses = [f">={oldest.series}", *(clause for clause in clauses if clause[0] != ">")]
    for clause in more:
        if old.contains(clause.lstrip("<!=")):
            clauses = [*(c for c in clauses if not c[0] == clause[0] == "<"), clause]
    if SpecifierSet(",".join(clauses)) != old:
        holder[key] = ",".join(clauses)
