"""uv's configuration, read as its manual describes: `--show-settings` is no stable format."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any, Collection, Iterator, Sequence
from urllib.parse import quote

from gpuwizard.model.build import Settings
from gpuwizard.model.problem import BadInput, Failure, redact
from gpuwizard.system import process
from gpuwizard.system.addresses import anonymous
from gpuwizard.system.files import read_text
from gpuwizard.wheels.installers.commands import stored

_PYPROJECT = "pyproject.toml"
_SOURCES = {"index", "index-url", "extra-index-url", "find-links", "no-index"}
# uv refuses these in a uv.toml.
_PROJECT_ONLY = {
    *("build-backend", "conflicts", "default-groups", "dependency-groups", "dev-dependencies"),
    *("environments", "managed", "package", "required-environments", "sources", "workspace"),
}


_PROXIES = ("https-proxy", "http-proxy")
_WITH_ADDRESSES = (
    "constraint-dependencies",
    "override-dependencies",
    "build-constraint-dependencies",
)


def project_sources() -> dict[str, str]:
    """Return each source in the settings that uv finds in this folder or above, and that file.

    Unlike the user's and the system's settings, these may have come with a clone.
    """
    with contextlib.suppress(BadInput):  # reading the settings tells of that
        if path := project_file():
            table = _table(path)
            settings = [*table.items(), *table.get("pip", {}).items()]
            items = [(key, item) for key, value in settings for item in _listed(value)]
            sources = (_source_in(key, item, path.parent) for key, item in items)
            return dict.fromkeys(filter(None, sources), str(path))
    return {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _source_in(key: str, item: Any, folder: Path) -> str | None:
    """`uv pip` never asks an explicit index."""
    if key == "index" and isinstance(item, dict):
        item = None if item.get("explicit") else item.get("url")
    if not isinstance(item, str):
        return None
    if key in _WITH_ADDRESSES:
        address = re.search(r"@ *(\S+)", item)
        return address[1] if address else None
    if key in _SOURCES or key in _PROXIES:
        return item if "://" in item else str(folder / item)
    return None


def _tables(left_out: Collection[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each file's settings. Those of a project lose the sources in `left_out`."""

    def without(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in layer.items():
            items = [i for i in _listed(value) if _source_in(key, i, folder) not in left_out]
            if key == "pip":
                kept[key] = without(value, folder)
            elif items:
                kept[key] = items if isinstance(value, list) else value
        return kept

    for path in _files():
        is_projects = left_out and path == project_file()
        yield path, without(_table(path), path.parent) if is_projects else _table(path)


def read_settings(uv: str, left_out: Collection[str] = ()) -> Settings:
    """Lists are joined, and of single values the first counts: variables, project, user, system."""
    layers = [_variables()]
    for path, table in _tables(left_out):
        layers += [_anchored(table.get("pip", {}), path.parent), _anchored(table, path.parent)]

    def every(*keys: str) -> list[Any]:
        return [value for layer in layers for key in keys for value in layer.get(key, ())]

    listed = [index for index in every("index") if not index.get("explicit")]
    flat = [_address(index) for index in listed if index.get("format") == "flat"]
    extra = [_address(index) for index in listed if not index.get("default")]
    main = next(filter(None, map(_main_index, layers)), None)
    built_in = None if main else _default_index(uv)
    indexes = [
        i for i in (main or built_in, *extra, *every("extra-index-url")) if i and i not in flat
    ]
    return Settings(
        indexes=() if any(layer.get("no-index") for layer in layers) else tuple(indexes),
        find_links=(*every("find-links"), *flat),
        constraints=_constraint_files(every("constraint-dependencies")),
        proxy=next((layer[key] for layer in layers for key in _PROXIES if key in layer), None),
        built_in_index=built_in,
        cert=os.environ.get("SSL_CERT_FILE"),
        client_cert=os.environ.get("SSL_CLIENT_CERT"),
        trusted_hosts=tuple(host.split("://")[-1] for host in every("allow-insecure-host")),
    )


def _constraint_files(inline: Sequence[str]) -> tuple[str, ...]:
    """Return the files of UV_CONSTRAINT, and one more with the lines in uv's settings."""
    files = os.environ.get("UV_CONSTRAINT", "").split()
    if inline:
        with contextlib.suppress(Failure):  # uv itself still holds to them
            text = "\n".join(["# Copied from uv's settings.", *map(str, inline), ""])
            files.append(stored("constraint-dependencies.txt", redact(text)))
    return tuple(files)


def only_from(
    indexes: Sequence[str], find_links: Sequence[str], left_out: Collection[str]
) -> dict[str, str]:
    """Return the variables that give uv these sources alone, the main index last.

    Nothing takes a single source out of uv's files, so one file without any takes their place.
    That file is stored, so all that may hold a password goes into a variable.
    """
    import tomlkit

    variables = {name: "" for name in ("UV_INDEX", "UV_INDEX_URL") if name in os.environ}
    variables["UV_DEFAULT_INDEX"] = "".join(indexes[-1:])
    variables["UV_EXTRA_INDEX_URL"] = " ".join(indexes[:-1])
    variables["UV_FIND_LINKS"] = ",".join(find_links)
    merged = _merged([table for _, table in _tables(left_out)])
    for key in merged.keys() & _PROXIES:
        variables[key.upper().replace("-", "_")] = str(merged.pop(key))
    if not indexes:
        merged["no-index"] = True
    variables["UV_CONFIG_FILE"] = stored("uv.toml", anonymous(tomlkit.dumps(merged)))
    return variables


def prefers_source(left_out: Collection[str]) -> bool:
    """Tell whether a setting has uv build some package, whatever its command line says."""
    merged = _merged([table for _, table in _tables(left_out)])
    values = [os.environ.get(name) for name in ("UV_NO_BINARY", "UV_NO_BINARY_PACKAGE")]
    for table in (merged, merged.get("pip", {})):
        values += [table.get("no-binary"), table.get("no-binary-package")]
    return any(values)


def _merged(tables: list[dict[str, Any]], omit: bool = True) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for table in tables for key in table):
        if omit and key in _SOURCES | _PROJECT_ONLY:
            continue
        values = [table[key] for table in tables if key in table]
        if all(isinstance(value, dict) for value in values):
            merged[key] = _merged(values, omit=key == "pip")
        elif all(isinstance(value, list) for value in values):
            merged[key] = [item for value in values for item in value]
        else:
            merged[key] = values[0]
    return merged


def _variables() -> dict[str, Any]:
    def index(text: str) -> dict[str, str]:
        named = re.fullmatch(r"([\w.-]+)=(.*)", text)
        return {"name": named[1], "url": named[2]} if named else {"url": text}

    get = os.environ.get
    defaults = [{**index(text), "default": True} for text in get("UV_DEFAULT_INDEX", "").split()]
    return {
        "index": [*map(index, get("UV_INDEX", "").split()), *defaults],
        "index-url": get("UV_INDEX_URL"),
        "extra-index-url": get("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": list(filter(None, get("UV_FIND_LINKS", "").split(","))),
        "allow-insecure-host": get("UV_INSECURE_HOST", "").split(),
    }


def _files() -> list[Path]:
    get = os.environ.get
    if chosen := get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _is_set("UV_NO_CONFIG"):
        return []
    if sys.platform == "win32":
        user, system = get("APPDATA", ""), [get("PROGRAMDATA", "")]
    else:
        user = get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
        system = [*(get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    systems = [] if _is_set("UV_NO_SYSTEM_CONFIG") else system
    levels = ([Path(user, "uv", "uv.toml")], [Path(folder, "uv", "uv.toml") for folder in systems])
    firsts = [next(filter(_applies, level), None) for level in levels]
    return list(filter(None, [project_file(), *firsts]))


def project_file() -> Path | None:
    """Return the file of settings that uv finds in the working folder or above it."""
    if os.environ.get("UV_CONFIG_FILE") or _is_set("UV_NO_CONFIG"):
        return None
    start = Path(os.environ.get("UV_WORKING_DIR", ""), os.environ.get("UV_PROJECT", "")).resolve()
    root = _workspace_root(start) or start
    paths = (folder / name for folder in (root, *root.parents) for name in ("uv.toml", _PYPROJECT))
    return next(filter(_applies, paths), None)


def _is_set(switch: str) -> bool:
    return os.environ.get(switch, "").lower() in ("1", "y", "yes", "t", "true", "on")


def _workspace_root(start: Path) -> Path | None:
    """Inside a project, uv looks for settings from its root up, or from its workspace's root."""
    projects = [folder for folder in (start, *start.parents) if (folder / _PYPROJECT).is_file()]
    try:
        if not projects or "project" not in _document(projects[0] / _PYPROJECT):
            return None
        for outer in projects[1:2]:
            workspace = _table(outer / _PYPROJECT).get("workspace", {})
            members, excluded = (
                any(projects[0] in outer.glob(pattern) for pattern in workspace.get(key, ()))
                for key in ("members", "exclude")
            )
            if members and not excluded:
                return outer
    except (BadInput, OSError, ValueError, IndexError, NotImplementedError):  # the last three: glob
        return None
    return projects[0]


def _applies(path: Path) -> bool:
    try:
        return path.is_file() and (path.name == "uv.toml" or bool(_table(path)))
    except (BadInput, OSError):  # uv too passes over a pyproject.toml that it cannot read
        return False


def _table(path: Path) -> dict[str, Any]:
    document = _document(path)
    return document.get("tool", {}).get("uv", {}) if path.name == _PYPROJECT else document


def _document(path: Path) -> dict[str, Any]:
    import tomlkit

    try:
        return tomlkit.parse(read_text(path)).unwrap()
    except tomlkit.exceptions.TOMLKitError as error:
        raise BadInput(
            f"uv's settings in {path} are not valid: {error}.", "Correct them."
        ) from None


def _anchored(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A path in a file is relative to that file."""

    def anchor(place: str) -> str:
        return place if "://" in place else str(folder / place)

    try:
        return {
            **layer,
            "index": [{**index, "url": anchor(index["url"])} for index in layer.get("index", ())],
            "find-links": [anchor(place) for place in layer.get("find-links", ())],
        }
    except (KeyError, TypeError):
        summary = f"uv's settings in {folder} name an index or find-links without an address."
        raise BadInput(summary, "Run `uv pip list` there, and correct what it names.") from None


def _main_index(layer: dict[str, Any]) -> str | None:
    defaults = (_address(index) for index in layer["index"] if index.get("default"))
    return next(defaults, layer.get("index-url"))


def _address(index: dict[str, Any]) -> str:
    """With the login that UV_INDEX_<NAME>_USERNAME and _PASSWORD hold."""
    name = re.sub(r"[^A-Z0-9]", "_", index.get("name", "").upper())
    login = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    url: str = index["url"]
    joined = ":".join(quote(part, safe="") for part in login)
    return url.replace("://", f"://{joined}@", 1) if any(login) and "@" not in url else url


def _default_index(uv: str) -> str | None:
    manual = process.run([uv, "pip", "install", "--help"], timeout=30).out
    found = re.search(r"by\s+default:\s+<(\S+)>", manual)
    return found[1] if found else None
