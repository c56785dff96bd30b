"""Which file of a folder speaks for the project, its reader, and the reader of install lines."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator

from packaging.utils import canonicalize_name

from gpuwizard.judge.tags import markers
from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.model.snapshot import Machine
from gpuwizard.project import conda_file, locks
from gpuwizard.project.dependencies import Project
from gpuwizard.project.imports import code_cells, import_lines
from gpuwizard.project.manifests import read_pipfile, read_pipfile_lock, read_pixi, read_pyproject
from gpuwizard.project.requirements import OPTIONS, joined_lines, read_line, read_requirements
from gpuwizard.project.setuptools_files import read_setup_cfg, read_setup_py
from gpuwizard.system.files import read_text

# At the start of a command, as in `!pip3 install` and `!cd x && python -m pip -q install`.
_INSTALL = re.compile(
    r"(?:^|&&|;) ?[!%]{0,2} ?(?:\w+=\S* |sudo |uv |\S+ -m ){0,5}"
    r"(?P<tool>pip[\d.]*|conda|mamba) (?:-\S+ ){0,5}install (?=(?P<words>.*))"
)
_BEFORE_A_COMMAND = re.compile(r"^ *([-*+] |\d+[.)] )? *(\(\S+\) )?([$>] )?")  # a bullet, a prompt
_END_OF_COMMAND = re.compile(r"&&|[|;&]|\d?>")
_TAKES_A_VALUE = re.compile(
    r"-[rcefitnpC]|--(requirement|constraint|editable|find-links|(extra-)?index-url|target|prefix"
    r"|root|src|python(-version)?|platform|trusted-host|(no|only)-binary|progress-bar|cache-dir"
    r"|upgrade-strategy|use-(feature|deprecated)|config-settings|(global|install)-option|proxy"
    r"|(default-)?timeout|retries|log|root-user-action|channel|name|torch-backend|index-strategy)"
)


def read_notebook(path: Path, project: Project) -> None:
    lines = [(line, place) for cell, place in code_cells(path) for _, line in joined_lines(cell)]
    _read_commands(lines, path, project)


def read_readme(path: Path, project: Project) -> None:
    """Its commands may be meant as alternatives, so each one that was read is shown."""
    lines = []
    for number, line in joined_lines(read_text(path)):
        origin = f"{path} line {number}"
        for code in re.findall(r"`([^`]+)`", line) or [line]:
            lines.append((_BEFORE_A_COMMAND.sub("", code), origin))
        if in_prose := re.fullmatch(r"[^`]*\w: +((?:pip3?|conda) install [^`]+)", line):
            project.skip(in_prose[1][:100], origin, "in a sentence, its end is not clear")
    if shown := _read_commands(lines, path, project):
        summary = f"These lines of {path} are followed. Of two versions, the later one counts."
        project.notes.append(Problem("project-file", summary, "", "note", tuple(shown)))


def _read_commands(lines: list[tuple[str, str]], path: Path, project: Project) -> list[str]:
    """`lines` have their origins. Returns those that held a command."""
    read = []
    for line, origin in lines:
        line = " ".join(line.split())
        commands = list(_INSTALL.finditer(line[:5000]))
        for command in commands:
            place = _after_cd(line[: command.start()], path)
            _read_command(command["tool"], command["words"], origin, place, project)
        if commands:
            read.append(f"{origin}: {line[:300]}")
    for address, role in project.roles.items():  # --index-url holds for one command only
        project.roles[address] = "extra" if role == "main" else role
    # The commands run in turn, so a later version of a package replaces an earlier one.
    versioned_last = sorted(project.asked, key=lambda dependency: bool(dependency.clauses))
    latest = {dependency.name: dependency for dependency in versioned_last}
    constraints = [dependency for dependency in project.dependencies if dependency.constraint]
    project.dependencies = [*latest.values(), *constraints]
    return read


def _after_cd(before: str, path: Path) -> Path:
    """Return `path` as if it lay where the line has moved to. A clone's folder is the project."""
    moved = re.search(r"\bcd ([\w./-]+)", before)
    if moved and "clone" not in before and (path.parent / moved[1]).is_dir():
        return path.parent / moved[1] / path.name
    return path


def _read_command(tool: str, words: str, origin: str, path: Path, project: Project) -> None:
    try:
        arguments = list(_arguments(shlex.split(words)))
    except ValueError:
        project.skip(f"{tool} install {words[:100]}", origin, "a quotation mark is not closed")
        return
    for argument in arguments:
        try:
            if re.search(r"[{$`]", argument):
                project.skip(argument, origin, "its value is known only when the notebook runs")
            elif argument in ("--no-deps", "--no-index", "--pre"):
                project.skip(argument, origin, "it would hold for the other commands' packages too")
            elif tool.startswith("pip"):
                if not argument.startswith("-") or argument.split()[0] in OPTIONS:
                    read_line(argument, origin, (path,), project)
            elif argument.startswith(("-c ", "--channel ")):
                project.channels.setdefault(argument.partition(" ")[2], origin)
            elif not argument.startswith("-"):
                conda_file.read_spec(argument, origin, project)
        except BadInput as error:  # such as a file that an earlier cell would have fetched
            project.skip(argument, origin, error.problem.summary.rstrip("."))


def _arguments(words: list[str]) -> Iterator[str]:
    """Yield the command's packages and options, each option together with its value."""
    remaining = iter(words)
    for word in remaining:
        if _END_OF_COMMAND.match(word):
            return
        option, _, value = word.partition("=")
        if _TAKES_A_VALUE.fullmatch(option):
            yield f"{option} {value or next(remaining, '')}".rstrip(";")
        elif re.fullmatch(r"-[qU]+r", word):
            yield f"-r {next(remaining, '')}"
        else:
            yield word.rstrip(";")
        if word.endswith(";"):
            return


# The first pattern that the file's name ends with decides. Any other name is a list of lines.
_READERS: dict[str, Callable[[Path, Project], None]] = {
    r"uv\.lock": locks.read_uv_lock,
    r"poetry\.lock": locks.read_poetry_lock,
    r"pylock(\..+)?\.toml": locks.read_pylock,
    r"pipfile\.lock": read_pipfile_lock,
    r"pipfile": read_pipfile,
    r"pixi\.toml": read_pixi,
    r"\.toml": read_pyproject,
    r"\.ya?ml": conda_file.read_environment,
    r"\.cfg": read_setup_cfg,
    r"setup\.py": read_setup_py,
    r"\.ipynb": read_notebook,
    r"\.md|\.rst|readme(\.txt)?": read_readme,
}
_LOCKS = ("uv.lock", "poetry.lock", "pylock.toml", "Pipfile.lock")
_CONDAS = ("environment.yml", "environment.yaml")
_BUILD_LISTS = ("setup.cfg", "setup.py")
_LISTS = ("requirements.txt", "pyproject.toml", "pixi.toml", "Pipfile", *_BUILD_LISTS)
_UNUSUAL = ("*req*.txt", "requirements/*.txt", "*env*.y*ml", "conda*.y*ml", "*.ipynb")
# The names of files that are seldom a project's main list.
_SIDE_LIST = re.compile(
    r"(?i)(?<![a-z])(dev|test|doc|lint|docker|cpu|mac|win|rocm|amd|xpu|npu|colab|demo|opt|extra)"
    r"|\.ipynb$"
)
_TOOLS = ("pip", "setuptools", "wheel", "packaging")  # a file with no others lists nothing
MOST_FILES = 30


def read_project(path: Path, machine: Machine, in_conda: bool) -> tuple[Path, Project]:
    """Return the file that was read, and what it asks of `machine`. `path` may be a folder."""
    if os.path.isdir(path):  # noqa: PTH112 (Path raises for a name that is too long)
        return _read_folder(path, machine, in_conda)
    project = _read_file(path, machine)
    if not (project.asked or project.elsewhere) and path.name in _LISTS:
        _offer(path.parent, f"{path} lists no packages.", machine, in_conda)
    return path, project


def project_files(folder: Path, in_conda: bool) -> list[Path]:
    """Return those in `folder` that may list its packages, the likeliest first."""
    names = (*_LOCKS, *_CONDAS, *_LISTS) if in_conda else (*_LOCKS, *_LISTS, *_CONDAS)
    usual = [folder / name for name in names]
    unusual = [file for pattern in _UNUSUAL for file in sorted(folder.glob(pattern))]
    files = dict.fromkeys([*usual, *sorted(unusual, key=_is_side_list)])
    return [file for file in files if file.is_file()][:MOST_FILES]


def names_on_index(folder: Path, machine: Machine) -> set[str]:
    """Return the packages that any of its lists, or its README, takes from the usual index."""
    names = set()
    for file in (*project_files(folder, in_conda=False), *_readme(folder)):
        with contextlib.suppress(BadInput):
            for listed in _read_file(file, machine).asked:
                dependency = conda_file.on_pypi(listed) if listed.conda else listed
                if dependency and not (dependency.own_index or dependency.requirement.url):
                    names.add(dependency.name)
    return names


def _readme(folder: Path) -> list[Path]:
    return sorted(folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*"))[:1]


def _read_folder(folder: Path, machine: Machine, in_conda: bool) -> tuple[Path, Project]:
    """With no file to read, the folder itself is returned: its code may still import torch."""
    files = project_files(folder, in_conda)
    read = _read_until_torch(files, machine)

    def likelihood(file: Path) -> tuple[bool, ...]:
        project = read[file]
        return _is_main_list(file, project), bool(project.users_of_torch), _lists_any(project)

    best = max(read, key=likelihood, default=None)
    if not best or not _is_main_list(best, read[best]):
        for readme in _readme(folder):
            summary = f"{folder} has no list of its packages, but {readme} has install lines."
            _offer(readme, summary, machine, in_conda)
    if not best or not (_lists_any(read[best]) or read[best].elsewhere):
        return folder, Project(markers(machine))
    if best.name in _BUILD_LISTS:
        for file in files:
            if file.name in _CONDAS and _is_fuller(file, read[best], machine):
                best, read[file] = file, _read_file(file, machine)
    read[best].notes.insert(0, _why_this_file(best, files, read))
    return best, read[best]


def _read_until_torch(files: list[Path], machine: Machine) -> dict[Path, Project]:
    """Read them in turn, up to a main list that needs torch. Only a usual one must be readable."""
    read = {}
    for file in files:
        try:
            read[file] = _read_file(file, machine)
        except BadInput:
            if file.name in (*_LOCKS, *_CONDAS, *_LISTS):
                raise
            continue
        if _is_main_list(file, read[file]) and read[file].users_of_torch:
            break
    return read


def _why_this_file(best: Path, files: list[Path], read: dict[Path, Project]) -> Problem:
    others = [file for file in files if file != best and file.suffix != ".ipynb"]
    passed = [file for file in others if file in read and not read[file].users_of_torch]
    evidence = [f"{file} does not mention torch." for file in passed]
    if unread := [str(file) for file in others if file not in passed]:
        evidence.append(f"--from can name another: {', '.join(unread)}.")
    return Problem("project-file", f"Reading {best}.", "", "note", tuple(evidence), file=str(best))


def _is_fuller(file: Path, than: Project, machine: Machine) -> bool:
    """Tell whether it lists far more of what the code imports. Many a setup.py is only a stub."""
    imported = {canonicalize_name(line.module) for line in import_lines(file.parent)}

    def coverage(project: Project) -> int:
        return len(imported & {dependency.name for dependency in project.asked})

    with contextlib.suppress(BadInput):
        return coverage(_read_file(file, machine)) > 2 * coverage(than)
    return False


def _offer(other: Path, summary: str, machine: Machine, in_conda: bool) -> None:
    """Raise BadInput with `other` as the next step, if that lists any packages."""
    try:
        file, project = read_project(other, machine, in_conda)
    except BadInput:
        return
    if _lists_any(project):
        error = BadInput(summary, f"Follow {file}:")
        error.problem = replace(error.problem, remedy=Remedy(from_file=str(file), fix=True))
        raise error


def _lists_any(project: Project) -> bool:
    return any(dependency.name not in _TOOLS for dependency in project.asked)


def _is_main_list(file: Path, project: Project) -> bool:
    return _lists_any(project) and not _is_side_list(file)


def _is_side_list(file: Path) -> bool:
    return bool(_SIDE_LIST.search(file.name))


def _read_file(path: Path, machine: Machine) -> Project:
    project, name = Project(markers(machine)), path.name.lower()
    if (name.endswith(".py") and name != "setup.py") or name == "pixi.lock":
        fix = "Name the project's folder, or give the release with --torch."
        raise BadInput(f"{path} is not a kind of file that gpuwizard reads.", fix)
    reader = next((read for end, read in _READERS.items() if re.search(f"{end}$", name)), None)
    if reader:
        reader(path, project)
    elif conda_file.is_export(read_text(path)):
        conda_file.read_export(path, project)
    else:
        read_requirements(path, project)
    return project
