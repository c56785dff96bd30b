"""Notebooks for other people's machines: an onboarding notebook, or a lab handout.

Each is a text file in cells/, with `# %%` before a cell. `# %% markdown` begins text, and
`# %% folded` begins code of which a reader sees the first line.
"""

from __future__ import annotations

import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any, Iterator

from packaging.specifiers import SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.ranking import is_asked_for
from gpuwizard.model.plan import FromFiles
from gpuwizard.model.problem import BadInput, Problem, redact
from gpuwizard.model.request import Limit, Request
from gpuwizard.model.snapshot import Machine
from gpuwizard.probe.python.records import ORIGIN_FILE, parse_origin
from gpuwizard.project.policy import NAME, with_policy
from gpuwizard.system.files import write_whole
from gpuwizard.wheels.local_wheels import own_wheel

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# For Jupyter, and for Colab, which also wants the cell to begin with "# @title".
_FOLDED = {"jupyter": {"source_hidden": True}, "cellView": "form"}
_PUBLIC = re.compile(r"https://(?!localhost|[\d.]+[:/]|\[)[\w-]+(\.[\w-]+)+/[^?@]*")
# Where the first cell puts gpuwizard. The lab keeps to its own folder. Other notebooks take the
# environment or the user site and, where both are closed, a folder in the user's home.
_LAB_PLACES = {"spare": 'pathlib.Path("gpu-lab", "tools").absolute()', "places": "[spare]"}
_PLACES = {
    "spare": 'pathlib.Path.home().joinpath(".gpuwizard", *pathlib.Path(sys.prefix).parts[1:])',
    "places": "[sys.prefix, spare]",
}


def course_policy(asked: Request, folder: Path) -> tuple[Request, FromFiles]:
    """Complete `asked` from the policy at or above `folder`, else from the current folder's.

    Its index needs no consent: it is the author's own, and is only passed on, never asked.
    """
    prefix, here = Path(sys.prefix), Path.cwd().resolve()
    has_own = any((place / NAME).is_file() for place in (folder, *folder.parents))
    with_none = with_policy(Request(), Path(folder.anchor), prefix)
    if not (
        has_own or folder in here.parents or with_policy(Request(), folder, prefix) != with_none
    ):
        folder = here
    awaiting = with_policy(asked, folder, prefix)[1].unapproved
    request, files = with_policy(replace(asked, approved=tuple(awaiting)), folder, prefix)
    return replace(request, approved=()), files


def write_template(
    kind: str, path: str | Path, asked: Request, source: str | None = None
) -> tuple[str, list[Problem]]:
    """Write a notebook whose first cell installs gpuwizard from `source`. Says what it did."""
    path = Path(path).expanduser().absolute()
    path = path / f"{kind}.ipynb" if path.is_dir() else path
    path = path if path.suffix == ".ipynb" else path.with_name(f"{path.name}.ipynb")
    if path.exists():
        raise BadInput(f"{path} exists, and was left alone.", "Delete it, or give another name.")
    request, files = course_policy(asked, path.parent.resolve())
    for address in filter(None, [source, request.index]):
        if redact(address) != address and not address.startswith("git+ssh://git@"):
            summary = f"{address} holds a login, which every reader of the notebook would see."
            raise BadInput(summary, "Leave the login out; pip finds it in each user's ~/.netrc.")
    lines = [f"Wrote {path}.", *(note.summary for note in files.notes)]
    if request.index and "://" not in request.index and Path(request.index).is_dir():
        request = replace(request, index=_checked(request.index, path.parent))
    if request.index:
        lines.append(f"Its readers take torch from {request.index}. --index names another place.")
    if not (source := _checked(source, path.parent) if source else _public_source()):
        source = f"./{own_wheel(path.parent).name}"
        lines.append("Its first cell installs the gpuwizard wheel beside it: hand out both.")
    write_whole(path, json.dumps(notebook(kind, request, source, files.help), indent=1) + "\n")
    return "\n".join(lines), _unknown_release(request)


def _unknown_release(request: Request) -> list[Problem]:
    """Warn of a slip, which would fail on every machine. It may also be newer than our table."""
    builds = facts.known_builds(Machine())
    if not request.torch or any(is_asked_for(it, Request(torch=request.torch)) for it in builds):
        return []
    known, digits = sorted({it.release for it in builds}), re.sub(r"\D", "", str(request.torch))
    alike = [release for release in known if release.replace(".", "") == digits]
    guess = f"Did you mean {alike[-1]}?" if alike else f"The newest that it knows is {known[-1]}."
    summary = f"gpuwizard knows no release of torch that meets {request.torch.spec}. {guess}"
    fix = "If that is a slip, delete the notebook and write it again."
    return [Problem("unknown-release", summary, fix, "warning")]


def notebook(name: str, request: Request, source: str, help: str | None = None) -> Any:
    """Make a notebook. The same arguments always give the same one."""
    import nbformat

    v4: Any = nbformat.v4
    document = v4.new_notebook(metadata={"kernelspec": _KERNEL})
    for number, (kind, text) in enumerate(cells(name, request, source, help)):
        make = v4.new_markdown_cell if kind == "markdown" else v4.new_code_cell
        folding = _FOLDED if kind == "folded" else {}
        document.cells.append(make(text, id=f"{name}-{number}", metadata=folding))
    return document


def cells(
    name: str, request: Request, source: str, help: str | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each cell's kind and text. The first code cell installs gpuwizard from `source`."""
    sources = replace(request, variant=None, companions=(), require_gpu=False, force=False)
    if request.torch and "+" in str(request.torch):  # the lab also installs another variant
        sources = replace(
            sources, torch=Limit(SpecifierSet(re.sub(r"\+[\w.]+", "", str(request.torch.spec))))
        )
    first_cell = Template(_text("first_cell")).substitute(
        _LAB_PLACES if name == "lab" else _PLACES,
        source=json.dumps(source, ensure_ascii=False),
        asked=json.dumps(["snapshot", "--line", *Request(companions=request.companions).words()]),
    )
    help = " ".join((help or "your teacher or administrator").split())
    values = {
        "first_cell": first_cell,
        "answer": "**Your answer:** *double-click here, and write it in place of these words.*",
        "sources": as_line(replace(sources, verify=True).words()),
        "options": as_line(request.words()),
        "help": re.sub(r"[\\`*_\[\]<>$&]", lambda mark: f"&#{ord(mark[0])};", help),
    }
    _, *parts = re.split(r"(?m)^# %% ?(\w*)\n", _text(name))
    for kind, text in zip(parts[::2], parts[1::2]):
        yield kind or "code", re.sub(r"(?m) +$", "", Template(text).substitute(values).strip())


def _text(name: str) -> str:
    return Path(__file__).with_name("cells").joinpath(f"{name}.txt").read_text("utf-8").strip()


def as_line(words: list[str]) -> str:
    """Join options for a magic, and for any system's shell: all of them take double quotes."""
    quoted = []
    for word in words:
        if re.search(r"[\x00-\x1f{}$]", word) or ('"' in word and "'" in word):  # IPython's own
            raise BadInput(f"{word!r} cannot stand in a notebook's line.", "Give a plainer value.")
        word = re.sub(r"^(\d+\.\d+)\.\*$", r"\1", word)
        mark = "" if re.fullmatch(r"[\w.:/+=@-]+", word) else "'" if '"' in word else '"'
        quoted.append(f"{mark}{word}{mark}")
    return " ".join(quoted)


def _checked(source: str, folder: Path) -> str:
    """An address, or a path as the notebook must spell it. It need not exist on this machine."""
    if "://" in source:
        return f"git+{source}" if re.match(r"(https?|ssh|file)://.*\.git(@|$)", source) else source
    path = Path(source).expanduser()
    if path.exists():
        with suppress(ValueError):
            return f"./{path.resolve().relative_to(folder.resolve()).as_posix()}"
        return str(path.resolve())
    if path.is_absolute():
        return str(path)
    raise BadInput(
        f"There is no file or folder {source}.",
        "Give a wheel, a clone or a git URL. gpuwizard is not on PyPI, so a name will not do.",
    )


def _public_source() -> str | None:
    """Where this gpuwizard came from, unless that is of no use on other machines."""
    with suppress(metadata.PackageNotFoundError):
        found = parse_origin(metadata.distribution("gpuwizard").read_text(ORIGIN_FILE) or "")
        if found and _PUBLIC.fullmatch(found.url):
            return found.address
    return None
