"""What a site, a user or a project wants unless a flag says otherwise."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import platformdirs
from packaging.requirements import Requirement

from gpuwizard.model.build import Settings
from gpuwizard.model.plan import FromFiles
from gpuwizard.model.problem import BadInput, Problem, redact
from gpuwizard.model.request import Limit, Request, parse_release
from gpuwizard.model.versions import is_too_long
from gpuwizard.project.consent import with_sources
from gpuwizard.system.addresses import checked_address
from gpuwizard.system.files import SAVE_AS_UTF8, is_garbled, read_text, user_path

NAME = "gpuwizard.toml"
FORMAT = 1
_OUR_HEADING = re.compile(r"(?im)^[^\w\n]*tool\W+gpuwizard")


def with_policy(request: Request, folder: Path, prefix: Path) -> tuple[Request, FromFiles]:
    """`request`, completed from the files for the environment at `prefix` and work in `folder`."""
    own = [path for path in _own_files(prefix) if os.path.isfile(path)]  # noqa: PTH113 (no EACCES)
    settings = {name: setting for path in own for name, setting in _read(path).items()}
    project = _project_settings(folder, own)
    files, index = FromFiles(), project.get("index")
    if index and not request.index:
        own_index = Settings((settings["index"].value,) if "index" in settings else ())
        named = {index.value: index.origin}
        _, files = with_sources(request, files, named, request.approved, own_index)
        if files.unapproved:
            del project["index"]
    if guard := project.pop("guard", None):  # a pin outlasts the project, so it only proposes one
        files = replace(files, wants_guard=guard.value)
    settings.update(project)
    request, used = _giving_way_to_flags(settings, request)
    values = {name: setting.value for name, setting in used.items()}
    origins = {name: setting.origin for name, setting in used.items()}
    files = replace(files, origins=origins, help=values.pop("help", None))
    if by_project := [project[name] for name in values if name in project]:
        files = files.remarking(_named(by_project))
    return replace(request, **values), files


def _giving_way_to_flags(
    settings: dict[str, Setting], request: Request
) -> tuple[Request, dict[str, Setting]]:
    """Return the request, less what was merged into a setting, and the settings that hold."""
    if request.guard is not None:
        settings.pop("guard", None)
    if request.variant == "cpu":
        settings.pop("require_gpu", None)
    if companions := settings.get("companions"):  # --with adds to them, and has the last word
        both = tuple(dict.fromkeys((*companions.value, *request.companions)))
        settings["companions"] = companions._replace(value=both)
        request = replace(request, companions=())
    used = {name: s for name, s in settings.items() if s.value and not vars(request).get(name)}
    return request, used


def _own_files(prefix: Path) -> Iterator[Path]:
    """The files of the machine's owner and of the user, the weakest first."""
    sites = platformdirs.site_config_dir("gpuwizard", False, multipath=True).split(os.pathsep)
    yield from (Path(site, NAME) for site in reversed(sites))
    yield prefix / "etc" / NAME
    yield Path(platformdirs.user_config_dir("gpuwizard", False), NAME)


def _project_settings(folder: Path, own: list[Path]) -> dict[str, Setting]:
    """Those of the nearest folder that has any."""
    for place in (folder.absolute(), *folder.absolute().parents):
        settings: dict[str, Setting] = {}
        for path in (place / "pyproject.toml", place / NAME):
            if os.path.isfile(path) and path not in own:  # noqa: PTH113
                settings.update(_read(path))
        if settings:
            return settings
    return {}


def _read(path: Path) -> dict[str, Setting]:
    text = read_text(path)
    if path.name != NAME and not _OUR_HEADING.search(text):
        return {}  # somebody else's pyproject.toml, whose faults are not ours to report
    return parse_policy(text, path)


def _named(settings: list[Setting]) -> Problem:
    """A project's policy may lie in a parent folder, where nobody would look for it."""
    listed = "; ".join(f"{setting.written} ({setting.origin})" for setting in settings)
    return Problem("policy", f"A project's policy applies: {listed}.", "", "note")


class Setting(NamedTuple):
    value: Any
    origin: str  # the file and the line
    written: str = ""  # as in `plain = true`


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value.strip()


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


def _release(value: object) -> object:
    from tomlkit.items import Float, Integer

    written = value.as_string() if isinstance(value, (Float, Integer)) else value  # 2.10, not 2.1
    if (spec := parse_release(_text(written))) is None:
        raise ValueError
    return spec


def _companions(value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list) else re.split(r",\s*(?=[a-zA-Z])", _text(value))
    listed = [Requirement(_text(name)) for name in names]
    # An address would be a source with no consent.
    if any(each.url or is_too_long(str(each.specifier)) for each in listed):
        raise ValueError
    return tuple(map(str, listed))


def _installer(value: object) -> str:
    if (name := _text(value).lower()) not in ("pip", "uv", "conda"):
        raise ValueError
    return name


# key: the option that it sets, its reader, and what it should look like
_KEYS: dict[str, tuple[str, Callable[[object], Any], str]] = {
    "torch": ("torch", _release, 'a release such as "2.5.1", or a range such as ">=2.4,<2.8"'),
    "with": ("companions", _companions, 'a list of package names, such as ["torchvision"]'),
    "index": ("index", _text, "an address or a folder, in quotes"),
    "installer": ("installer", _installer, '"pip", "uv" or "conda"'),
    "require-gpu": ("require_gpu", _switch, "true or false, without quotes"),
    "plain": ("plain", _switch, "true or false, without quotes"),
    "guard": ("guard", _switch, "true or false, without quotes"),
    "help": ("help", lambda value: redact(_text(value)), "whom to ask, in quotes"),
}
_KEYS["companions"] = _KEYS["with"]


def parse_policy(text: str, path: Path) -> dict[str, Setting]:
    """The settings in `text`, by the name of the option that each one sets."""
    import tomlkit  # it is slow to load, and most folders have no policy

    text = text.replace("\r\n", "\n").replace("\xa0", " ")  # as copied from a web page
    table, start = _our_table(_document(text, path), text, path)
    settings = {}
    for written in sorted(table, key=lambda key: key.lower() != "format"):
        key, value = written.strip().lower().replace("_", "-"), table[written]
        origin = f"{path} line {_line_of(written, text, start)}"
        if key == "format":
            if value not in (FORMAT, str(FORMAT)):
                summary = f"{origin}: {written} is {value}; this gpuwizard reads format {FORMAT}."
                raise BadInput(summary, "Update gpuwizard.")
            continue
        if key not in _KEYS:
            raise BadInput(f"{origin}: there is no key {written!r}.", _instead_of(key))
        option, read, expected = _KEYS[key]
        as_written = f"{written} = {' '.join(tomlkit.item(value).as_string().split())}"
        if is_garbled(str(value)):
            raise BadInput(f"{origin}: {written} cannot be read.", SAVE_AS_UTF8)
        try:
            value = read(value)
        except (ValueError, SyntaxError, RecursionError):
            raise BadInput(f"{origin}: {written} should be {expected}.", "Correct it.") from None
        if option == "torch":
            value = Limit(value, origin)
        elif option == "index" and "://" in value:
            value = checked_address(value, origin)
        elif option == "index":
            value = os.path.normpath(path.parent / user_path(value))
        settings[option] = Setting(value, origin, as_written)
    return settings


def _document(text: str, path: Path) -> Mapping[str, Any]:
    import tomlkit

    try:
        return tomlkit.parse(text)
    except (tomlkit.exceptions.TOMLKitError, ValueError, RecursionError) as error:
        reason = re.sub(r" at line \d+ col \d+", "", str(error)).rstrip(".")
        line = getattr(error, "line", 1)
        if twice := re.match(r'Key "(.+)" already', reason):  # tomlkit's line is a later one
            line = _line_of(twice[1], text, _line_of(twice[1], text, 0))
        faulty = "".join(text.split("\n")[line - 1 : line])
        key = re.match(r"\s*([\w-]+)\s*[=:]", faulty)
        fix = 'Write each key once, with text in quotes, as in torch = "2.5.1".'
        raise BadInput(
            f"{path} line {line}: {key[1] if key else 'this'} is not valid TOML ({reason}).",
            SAVE_AS_UTF8 if is_garbled(faulty) else fix,
        ) from None


def _our_table(document: Mapping[str, Any], text: str, path: Path) -> tuple[dict[str, Any], int]:
    """Our keys, and the number of lines above them. gpuwizard.toml needs no table's heading."""
    table = dict(document)
    for heading in ("tool", "gpuwizard"):
        name = next((key for key in table if key.lower() == heading), None)
        inner = table.pop(name) if name else {}
        if not isinstance(inner, Mapping):
            where = f"{path} line {_line_of(heading, text, 0)}"
            raise BadInput(f"{where}: {name} should be a table.", "Write [tool.gpuwizard].")
        table = dict(inner) if path.name == "pyproject.toml" else {**table, **inner}
    found = _OUR_HEADING.search(text) if path.name == "pyproject.toml" else None
    return table, text.count("\n", 0, found.end()) if found else 0


def _line_of(key: str, text: str, start: int) -> int:
    """tomlkit keeps no line numbers, so look for the key below the first `start` lines."""
    named = re.compile(
        rf"""(^[\s\[]*|^[^#=]*\.|^[^#]*[{{,]\s*)["']?{re.escape(key)}["']?\s*[=.\]]"""
    )
    lines = enumerate(text.split("\n")[start:], start + 1)
    return next((number for number, line in lines if named.match(line[:500])), start + 1)


def _instead_of(key: str) -> str:
    if key in ("variant", "cuda"):
        return "Remove it: a policy sets the release, and each machine picks its own variant."
    near = difflib.get_close_matches(key, _KEYS, 1)
    return f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(_KEYS)}."
