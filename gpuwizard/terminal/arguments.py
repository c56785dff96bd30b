"""The commands and their options, for the command line and the magics alike.

An option that `Request` has a field for fills that field. Any other is read from the arguments.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from dataclasses import fields
from typing import Any, Callable, NamedTuple, NoReturn, Sequence

from gpuwizard.model.build import spelled_variant
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import Limit, Request, parse_release, parse_specifier
from gpuwizard.model.versions import Version
from gpuwizard.system.addresses import checked_address
from gpuwizard.system.files import user_path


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


def _index(text: str) -> str:
    return checked_address(text, "--index")


def _companion(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    with contextlib.suppress(InvalidRequirement, SyntaxError, RecursionError):
        requirement = Requirement(text)
        if parse_specifier(str(requirement.specifier)) is not None:
            return str(requirement)
    fix = "Write it like --with torchvision, once for each package."
    raise BadInput(f"{text!r} is not a package's name.", fix)


class _Option(NamedTuple):
    help: str
    metavar: str | None = None  # a switch has none
    read: Callable[[str], object] = str  # from the text to the request's value


_OPTIONS = {
    "--yes": _Option("ask nothing"),
    "--dry-run": _Option("show what would change, and stop"),
    "--json": _Option("print one JSON document and nothing else"),
    "--all": _Option("builds: every build, with its reason; export: every installed package"),
    "--upgrade": _Option("take the newest set that runs here, even if the installed one works"),
    "--nightly": _Option("also consider PyTorch's nightly builds"),
    "--write": _Option("put the choice into the uv, Poetry or pixi project's own file"),
    "--deep": _Option("also test half precision, attention, torch.compile, workers, all-reduce"),
    "--report": _Option("give Markdown to copy to a teacher or a forum"),
    "--paste": _Option("read nvidia-smi, collect_env, pip list or a traceback", "FILE"),
    "--here": _Option("the pasted text is from this machine: look at it too"),
    "--try": _Option("run this Python code, and diagnose it", "CODE"),
    "--fix": _Option("find a cure by trying other releases, show it, and install it"),
    "--python": _Option("the environment's Python (default: the running one)", "PATH"),
    "--snapshot": _Option(
        "answer for that machine and install nothing; repeated or a folder: for them all", "FILE"
    ),
    "--torch": _Option("a release, such as 2.5.1 or '>=2.4,<2.8'", "SPEC", _release),
    "--variant": _Option("a variant, such as cu126 or cpu", "NAME", _variant),
    "--with": _Option("add a companion, such as torchvision; may be repeated", "NAME", _companion),
    "--from": _Option("follow a project: its folder, its list of packages or a notebook", "PATH"),
    "--rest": _Option("with --from: install the file's other packages too, with torch held"),
    "--editable": _Option("with --from: install the project itself too; it runs its build code"),
    "--allow-source": _Option(
        "use this index, channel or wheel that a project's file names; may be repeated",
        "ADDRESS",
        str.strip,
    ),
    "--partition": _Option("use the cards of this Slurm partition, by srun", "NAME"),
    "--cuda": _Option("the CUDA version that the driver supports", "VERSION", _cuda),
    "--gpu": _Option("choose for a card that is not here, such as a100 or 8.0", "NAME"),
    "--require-gpu": _Option("fail rather than take a CPU build"),
    "--new-env": _Option("install into a new environment, with its own kernel", "PATH"),
    "--index": _Option("the root of a PyTorch-style index, or a wheel folder", "URL", _index),
    "--installer": _Option("pip, uv or conda (default: what manages the environment)", "NAME"),
    "--offline": _Option("use only the cache and local wheels"),
    "--force": _Option("install a build judged to fail, or replace a vendor's"),
    "--plain": _Option("run just the printed command"),
    "--no-verify": _Option("skip the smoke test"),
    "--guard": _Option("pin torch in pip's settings, so that later installs leave it alone"),
    "--no-guard": _Option("leave torch unpinned, for conda too, whatever a policy says"),
    "--line": _Option("print it as one line, to hand in"),
    "--name": _Option("whose hand-in it is", "NAME"),
    "--lab": _Option("write a lab handout, not an onboarding notebook"),
    "--source": _Option("gpuwizard's path, wheel or git URL, for the readers", "WHERE"),
    "--out": _Option("where to write", "PATH"),
    "--on": _Option("switch it on"),
    "--off": _Option("switch it off"),
    "kind": _Option("requirements, conda, pyproject or dockerfile", "KIND"),
    "extension": _Option("a package's name, a folder or a git address", "SOURCE"),
    "folder": _Option("the folder", "FOLDER"),
    "file": _Option("the notebook to write", "FILE"),
}
_FOR_ARGPARSE: dict[str, dict[str, Any]] = {
    "--snapshot": {"action": "append"},
    "--with": {"action": "append"},
    "--allow-source": {"action": "append"},
    "--installer": {"choices": ("pip", "uv", "conda"), "type": str.lower},
    "kind": {"choices": ("requirements", "conda", "pyproject", "dockerfile")},
    "file": {"nargs": "?"},
}
_MACHINE = "--python --snapshot"
_WHICH_TORCH = "--torch --variant --with --require-gpu --index"
_CHOICE = (
    f"{_MACHINE} {_WHICH_TORCH} --from --rest --gpu --cuda --partition --new-env --installer "
    "--offline --force --upgrade --nightly --allow-source"
)
_INSTALL = f"--yes --dry-run --json {_CHOICE} --editable --write --plain --no-verify"
_INSTALL += " --guard --no-guard"

# command: what it does, and its options
COMMANDS = {
    "setup": ("choose a build from a menu and install it (the default)", _INSTALL),
    "install": ("choose, install and verify; change nothing if a fitting build is there", _INSTALL),
    "builds": ("list the builds that run here", f"--json --all {_CHOICE}"),
    "doctor": (
        "say why the GPU does not work",
        f"--json --paste --here --try --from --fix --yes --dry-run --report {_MACHINE} "
        "--require-gpu --index --installer",
    ),
    "smoke": (
        "prove that torch works",
        "--json --deep --python --require-gpu --variant --with --from --partition",
    ),
    "compile": (
        "build an extension for this torch and card, and install it",
        "extension --yes --dry-run --json --python --gpu --partition --force --no-verify",
    ),
    "undo": ("take the last install back", "--yes --python"),
    "guard": (
        "show the pin that keeps other installs from replacing torch; set or lift it",
        "--on --off --python",
    ),
    "snapshot": (
        "describe this machine, or the pasted one, as JSON",
        "--json --line --name --paste --python --with",
    ),
    "export": ("print the choice, for plain pip, conda, uv or Docker", f"kind --all {_CHOICE}"),
    "clean": ("show and free the cache and the undo copy", "--yes --dry-run --python"),
    "template": (
        "write an onboarding notebook or a lab handout",
        f"file --lab --out --source {_WHICH_TORCH} --installer --plain --force",
    ),
    "report": (
        "sum up a class's snapshots as HTML and CSV",
        "folder --out --torch --with --require-gpu",
    ),
    "wheelhouse": (
        "download all that these machines need, for a room with no internet",
        f"folder {_MACHINE} {_WHICH_TORCH} --from --allow-source --gpu --cuda --offline",
    ),
    "refresh": ("compare the built-in table of builds with the wheels", "--out --index"),
    "enable": ("make the magics work without %load_ext after a user-site install", "--off"),
}
_COMMON = "--yes --dry-run --python --torch --with --from --upgrade --new-env --lab --source --out"
_COMMON += " --paste --try --fix"
_SHORT = {"--yes": "-y", "--out": "-o"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{self.prog}: {message}.", "--help lists the options.")


def parser_for(command: str) -> argparse.ArgumentParser:
    """Return a command's parser. It raises BadInput where argparse would exit."""
    summary, flags = COMMANDS[command]
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = _Parser(f"gpuwizard {command}", description=description, allow_abbrev=False)
    rare = parser.add_argument_group("more options") if len(flags.split()) > 10 else parser
    for flag in flags.split():
        option = _OPTIONS[flag]
        details: dict[str, Any] = {"metavar": option.metavar, **_FOR_ARGPARSE.get(flag, {})}
        if not option.metavar:
            details = {"action": "store_true"}
        elif option.metavar in ("PATH", "FILE", "FOLDER", "WHERE"):
            details["type"] = _path
        names = (_SHORT[flag], flag) if flag in _SHORT else (flag,)
        group = parser if flag in _COMMON.split() or not flag.startswith("-") else rare
        group.add_argument(*names, help=option.help, **details)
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
        if given.get(flag) is True:
            values[field.name] = not field.default
        elif isinstance(given.get(flag), list):
            values[field.name] = tuple(map(_OPTIONS[flag].read, given[flag]))
        elif flag in given:
            values[field.name] = _OPTIONS[flag].read(given[flag])
    return Request(**values)
