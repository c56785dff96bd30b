"""What to compile (a package's name, a folder, an archive or a git address), and its record."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import zipfile
from copy import copy as copy_of
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence
from urllib.parse import parse_qsl

from packaging.requirements import Requirement

from gpuwizard.judge.cards import GpuTarget
from gpuwizard.judge.requires import exact_pin
from gpuwizard.judge.tags import file_name
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, redact
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.records import ORIGIN_FILE, parse_origin, record_hash
from gpuwizard.project.imports import BUILD_FILES
from gpuwizard.system import process
from gpuwizard.system.addresses import local_path, without_credentials
from gpuwizard.system.files import user_path

_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_NAMED = r"^([\w.-]+)(?:\[(.*?)\])? *@ *(?=[a-z+]+://)"  # as in "name[extra] @ https://…"
# What a browser's address bar holds on GitHub and GitLab: a branch, and perhaps a folder.
_PAGE_OF_A_BRANCH = r"(https://[^/]+/[^/]+/[^@#]+?)(?:/-)?/tree/([^/#]+)/?(.*)"
_EXAMPLES = "Give a package's name, a folder with a setup.py, or a git address."


@dataclass(frozen=True)
class Source:
    name: str  # the package's if that is known, else the folder's or the repository's
    for_pip: str  # it may hold credentials
    path: Path | None = None  # if it is on this machine
    on_index: bool = False
    version: Version | None = None  # where it is pinned
    extras: tuple[str, ...] = ()

    @property
    def may_have_moved(self) -> bool:
        """The same words could name other code by now: a branch, or the newest release."""
        return not (self.path or self.version or re.search(r"@[0-9a-f]{40}\b", self.for_pip))

    def is_still_at(self, wheel: Path, job: Job) -> bool:
        """Tell whether a branch or a tag still names the commit that `wheel` was compiled from."""
        address = re.sub(_NAMED, "", self.for_pip).partition("#")[0]
        repository = re.fullmatch(r"git\+(\w+://[^/]*/[^@]*)(?:@(.+))?", address)
        with zipfile.ZipFile(wheel) as archive:
            records = [name for name in archive.namelist() if name.endswith("-info/" + ORIGIN_FILE)]
            origin = parse_origin(archive.read(records[0]).decode()) if records else None
        if not (repository and origin and origin.commit):
            return False
        name = repository[2] or "HEAD"
        if re.fullmatch(r"[0-9a-f]{7,}", name) and origin.commit.startswith(name):
            return True
        command = ["git", "ls-remote", "--", repository[1], name, name + "^{}"]
        listed = process.run(command, env={"GIT_TERMINAL_PROMPT": "0"}, timeout=60, job=job).out
        refs = (name, f"refs/heads/{name}", f"refs/tags/{name}", f"refs/tags/{name}^{{}}")
        return any(f"{origin.commit}\t{ref}" in listed.splitlines() for ref in refs)

    def origin(self, pips_output: str) -> dict[str, Any] | None:
        """Where it came from, in the form of PEP 610. A package of an index has none."""
        if self.on_index:
            return None
        if self.path:
            kind = "dir_info" if self.path.is_dir() else "archive_info"
            return {"url": self.path.as_uri(), kind: {}}
        address, _, fragment = re.sub(_NAMED, "", self.for_pip).partition("#")
        inside = {key: value for key, value in parse_qsl(fragment) if key == "subdirectory"}
        address = address if "://git@" in address else without_credentials(address)
        repository = re.fullmatch(r"(\w+)\+(\w+://[^/]*/[^@]*)(?:@(.+))?", address)
        if not repository:
            return {"url": address, "archive_info": {}, **inside}
        resolved = re.search(r"Resolved \S+ to commit (\w+)", pips_output)
        commit = resolved[1] if resolved else repository[3] or "HEAD"
        return {
            "url": repository[2],
            "vcs_info": {"vcs": repository[1], "commit_id": commit},
            **inside,
        }

    def fingerprint(self) -> str:
        """It changes when a file of a local source does."""
        whole = hashlib.sha256(self.for_pip.encode())
        for file in _files(self.path) if self.path else ():
            status = file.stat()
            small = status.st_size < 1_000_000 and os.access(file, os.R_OK)
            whole.update(os.fsencode(file))
            whole.update(file.read_bytes() if small else str(status.st_mtime_ns).encode())
        return whole.hexdigest()


def read_source(text: str) -> Source:
    try:
        return _read(text.strip())
    except (OSError, ValueError):  # too long for a path, or a malformed name or address
        summary = f"{redact(text)[:100]!r} is not something that can be compiled."
        raise BadInput(summary, _EXAMPLES) from None


def _read(text: str) -> Source:
    if re.search(r"\.whl($|[#?])", text):
        summary = f"{file_name(text)} is compiled already."
        raise BadInput(summary, f"Install it with pip, or name its source. {_EXAMPLES}")
    if text.startswith("file:") and (path := local_path(text)):
        return _on_disk(path)
    if re.match(rf"{_NAMED}|[a-z+]+://|git@[\w.-]+:", text):
        return _at_address(text)
    path = user_path(text)
    is_project = any((path / name).exists() for name in BUILD_FILES)
    if text and (is_project or re.search(r"[/\\]|^[.~]", text) or text.endswith(_ARCHIVES)):
        return _on_disk(path)
    requirement = Requirement(text)
    if path.is_dir() and not any(path.iterdir()):
        return _on_disk(path)
    if requirement.marker or requirement.url:
        raise BadInput(f"{text!r} has more than a name and a release.", _EXAMPLES)
    pin, extras = exact_pin(requirement.specifier), tuple(sorted(requirement.extras))
    return Source(requirement.name, text, on_index=True, version=pin, extras=extras)


def _at_address(text: str) -> Source:
    """pip wants git+ in front of a repository's address; people copy it without."""
    named = re.match(_NAMED, text)
    address = re.sub(r"^git@([\w.-]+):", r"ssh://git@\1/", text[named.end() if named else 0 :])
    if page := re.fullmatch(_PAGE_OF_A_BRANCH, address.rstrip("/")):
        address = f"{page[1]}@{page[2]}" + (page[3] and f"#subdirectory={page[3]}")
    last_part = file_name(address.partition("#")[0].rstrip("/"))
    if not (re.match(r"\w+\+", address) or last_part.endswith(_ARCHIVES)):
        address = f"git+{address}"
    repository = re.sub(r"@.*", "", re.sub(r"^[^/]*//[^/]*", "", address.partition("#")[0]))
    name = named[1] if named else re.sub(r"\.git$", "", file_name(repository.rstrip("/")))
    extras = tuple(re.findall(r"[\w.-]+", named[2] or "")) if named else ()
    return Source(name, f"{named[0]}{address}" if named else address, extras=extras)


def _on_disk(path: Path) -> Source:
    path = Path(os.path.abspath(path.parent if path.name in BUILD_FILES else path))  # noqa: PTH100
    if not path.exists():
        raise BadInput(f"There is no {path}.", f"Check the path. {_EXAMPLES}")
    if path.is_dir() and not any(path.iterdir()):
        fix = "If it is a git submodule, run `git submodule update --init --recursive` first."
        raise BadInput(f"The folder {path} is empty.", fix)
    if not (path.name.endswith(_ARCHIVES) or any((path / n).exists() for n in BUILD_FILES)):
        inside = sorted([*path.glob("*/setup.py"), *path.glob("*/*/setup.py")])[:5]
        fix = f"Name one of these: {', '.join(str(file.parent) for file in inside)}."
        raise BadInput(f"{path} has no setup.py or pyproject.toml.", fix if inside else _EXAMPLES)
    return Source(path.name, str(path), path)


def _files(path: Path) -> Iterator[Path]:
    """Without hidden folders, environments and what builds leave behind."""
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path):
        left_out = re.compile(r"\..*|build|dist|__pycache__|.*\.egg-info|site-packages")
        folders[:] = sorted(name for name in folders if not left_out.fullmatch(name))
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def write_with_origin(wheel: Path, origin: dict[str, Any], folder: Path) -> Path:
    """A copy with the direct_url.json that pip would install beside it (PEP 610).

    Without that, `pip freeze` and the doctor would take it for the index's package of that name.
    """
    data, copy = json.dumps(origin).encode(), folder / wheel.name
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.infolist():
            info, _, name = member.filename.partition("/")
            if info.endswith(".dist-info") and name == "RECORD":
                row = f"{info}/direct_url.json,{record_hash([data])},{len(data)}\n"
                new.writestr(f"{info}/direct_url.json", data)
                new.writestr(copy_of(member), row.encode() + old.read(member))
            else:
                with old.open(member) as source, new.open(copy_of(member), "w") as target:
                    shutil.copyfileobj(source, target)
    return copy


@dataclass(frozen=True)
class Habits:
    """What a well-known extension's build script reads. Each fact is from its setup.py."""

    # In a value, {capabilities} stands for "86;90", and {generations} for "80;90".
    variables: Mapping[str, str] = field(default_factory=dict)
    memory_per_job: int = 3_500_000_000  # one file that includes torch's headers takes 3 GB
    package: str | None = None  # its name in judge/data/packages.json


# Without FORCE_BUILD these download a wheel for the nearest torch, which is not what was asked.
_KNOWN = {
    r"flash[-_]att(n|ention)": Habits(
        {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTN_CUDA_ARCHS": "{generations}"},
        memory_per_job=10_000_000_000,
        package="flash-attn",
    ),
    r"mamba": Habits({"MAMBA_FORCE_BUILD": "TRUE"}),
    r"causal[-_]conv1d": Habits({"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}),
    r"tiny-?cuda-?nn": Habits({"TCNN_CUDA_ARCHITECTURES": "{capabilities}"}),
}


def habits_of(name: str) -> Habits:
    """`name` is a package's, a repository's or a folder's."""
    return next((h for pattern, h in _KNOWN.items() if re.match(pattern, name.lower())), Habits())


def variables_for(habits: Habits, targets: Sequence[GpuTarget]) -> dict[str, str]:
    """With CMake's way to name the targets, and the usual switch for a build with no card."""
    capabilities = dict.fromkeys(target.capability.replace(".", "") for target in targets)
    generations = dict.fromkeys(f"{target.capability.major}0" for target in targets)
    templates = {"FORCE_CUDA": "1", "CUDAARCHS": "{capabilities}", **habits.variables}
    return {
        name: value.format(capabilities=";".join(capabilities), generations=";".join(generations))
        for name, value in templates.items()
    }
