"""Reading a line by commands.toml, for the command line and the magics alike.

An option that `Request` has a field for fills that field. Any other is read from the arguments.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, NoReturn, Sequence

from gpuwizard.model.build import spelled_variant
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import Limit, Request, parse_release, parse_specifier
from gpuwizard.model.versions import Version
from gpuwizard.system.addresses import checked_address
from gpuwizard.system.files import read_data, user_path


def _path(text: str) -> str:
    user_path(text)  # raises BadInput
    return text


def _release(text: str) -> Limit:
    if (spec := parse_release(text)) is None:
        fix = "Write it like 2.5.1, or like '>=2.4,<2.8'."
        raise BadInput(f"{text!r} is not a torch release.", fix)
    return Limit(spec)


def _variant(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9._]*", text.lower()):
        raise BadInput(f"{text!r} is not a value for --variant.", "Write it like cu126 or cpu.")
    return spelled_variant(text.lower())


def _cuda(text: str) -> Version | None:
    if not re.fullmatch(r"\d{1,2}(\.\d{1,2}){0,2}", text):
        raise BadInput(f"{text!r} is not a value for --cuda.", "Write it like 12.4.")
    return Version.parse(text)


def _companion(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    with contextlib.suppress(InvalidRequirement, SyntaxError, RecursionError):
        requirement = Requirement(text)
        if parse_specifier(str(requirement.specifier)) is not None:
            return str(requirement)
    fix = "Write it like --with torchvision, once for each package."
    raise BadInput(f"{text!r} is not a package's name.", fix)


_READERS: dict[str, Callable[[str], object]] = {
    "release": _release,
    "variant": _variant,
    "companion": _companion,
    "cuda": _cuda,
    "index": partial(checked_address, source="--index"),
    "address": str.strip,
}
_TABLE = read_data(Path(__file__).with_name("commands.toml"))
COMMANDS = _TABLE["commands"]


def flags_in(options: str) -> Iterator[str]:
    """Yield the flags that a command's row lists, with each shared set spelled out."""
    for word in options.split():
        yield from flags_in(_TABLE["sets"][word]) if word in _TABLE["sets"] else [word]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{self.prog}: {message}.", "--help lists the options.")


def parser_for(command: str) -> argparse.ArgumentParser:
    """Return a command's parser. It raises BadInput where argparse would exit."""
    summary, flags = COMMANDS[command]["help"], list(flags_in(COMMANDS[command]["options"]))
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = _Parser(f"gpuwizard {command}", description=description, allow_abbrev=False)
    rare = parser.add_argument_group("more options") if len(flags) > 10 else parser
    for flag in flags:
        option = dict(_TABLE["options"][flag])
        option.pop("read", None)
        names = [option.pop("short"), flag] if "short" in option else [flag]
        is_common = option.pop("common", False) or not flag.startswith("-")
        if "metavar" not in option:
            option["action"] = "store_true"
        elif option["metavar"] in ("PATH", "FILE", "FOLDER", "WHERE"):
            option["type"] = _path
        elif "choices" in option:
            option["type"] = str.lower
        (parser if is_common else rare).add_argument(*names, **option)
    return parser


def parse(command: str, argv: Sequence[str]) -> argparse.Namespace:
    return parser_for(command).parse_args(argv)


def request_from(arguments: argparse.Namespace) -> Request:
    """Return what the arguments ask for. An empty value counts as none."""
    given = {f"--{key.replace('_', '-')}": value for key, value in vars(arguments).items() if value}
    for one, other in (("--guard", "--no-guard"), ("--on", "--off")):
        if one in given and other in given:
            raise BadInput(f"{one} and {other} contradict each other.", "Give one of them.")
    values: dict[str, Any] = {"extension": given.get("--extension")}
    if "python" in arguments and not given.keys() & {"--paste", "--cell"}:
        values["python"] = os.environ.get("GPUWIZARD_PYTHON") or None
    if "--no-guard" in given:
        values["guard"] = False
    for field in fields(Request):
        flag = field.metadata.get("flag", "")
        if flag not in given:
            continue
        read = _READERS.get(_TABLE["options"][flag].get("read"), str)
        if given[flag] is True:
            values[field.name] = not field.default
        elif isinstance(given[flag], list):
            values[field.name] = tuple(map(read, given[flag]))
        else:
            values[field.name] = read(given[flag])
    return Request(**values)
