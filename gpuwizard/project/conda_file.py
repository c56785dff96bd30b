"""conda's environment.yml, and the lists that `conda list --export` writes."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from gpuwizard.model.build import cuda_variant
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import parse_specifier
from gpuwizard.model.versions import Version, is_too_long
from gpuwizard.project.dependencies import Dependency, Project, alternatives, unreadable
from gpuwizard.project.requirements import read_line
from gpuwizard.system.files import read_text

_CLAUSE = r"[<>=!~]{0,2}[\w.*!+]+"
_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>[\w.-]+)(?![\w.-]) ?"
    rf"(?P<version>{_CLAUSE}(?:[,|]{_CLAUSE})*)?"
    r"(?:[= ](?P<build>[\w.*+]+))?(?: ?\[.*\])?"
)
_LONGEST_SPEC = 300
CONDAS_TORCH = {"pytorch", "pytorch-gpu", "pytorch-cpu"}
_TOOLKITS = ("cudatoolkit", "pytorch-cuda", "cuda-version", "cuda-toolkit", "cuda")


def read_environment(path: Path, project: Project) -> None:
    root = _document(path)
    for channel, origin in _texts(_items([root], "channels"), path):
        project.channels.setdefault(channel, origin)
    dependencies = _items([root], "dependencies")
    sections = [node for node in dependencies if isinstance(node, yaml.MappingNode)]
    specs = (node for node in dependencies if not isinstance(node, yaml.MappingNode))
    for spec, origin in _texts(specs, path):
        read_spec(spec, origin, project)
    for line, origin in _texts(_items(sections, "pip"), path):
        read_line(line, origin, (path,), project)


def read_export(path: Path, project: Project) -> None:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if spec := line.partition("#")[0].strip():
            read_spec(spec, f"{path} line {number}", project)


def is_export(text: str) -> bool:
    return bool(re.search(r"(?m)^[\w.-]+=[\w.!]+=[\w.]+[ \t\r]*$", text))


def _document(path: Path) -> yaml.Node | None:
    """As nodes, which know their lines, and in which an alias is no copy."""
    try:
        root: yaml.Node | None = yaml.compose(read_text(path).replace("\xa0", " "), yaml.SafeLoader)
        return root
    except RecursionError:
        summary = f"{path} cannot be read: it is nested too deeply."
        raise BadInput(summary, "Check that it is the right file.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path} line {mark.line + 1}" if mark else str(path)
        why = getattr(error, "problem", "it is not YAML")
        raise BadInput(f"{where} cannot be read: {why}.", "Correct that line.") from None


def _items(mappings: Iterable[yaml.Node | None], key: str) -> list[yaml.Node]:
    """What the lists under `key` hold. A node that aliases repeat is taken once."""
    lists = dict.fromkeys(
        value
        for mapping in mappings
        if isinstance(mapping, yaml.MappingNode)
        for name, value in mapping.value
        if isinstance(name.value, str) and name.value.lower() == key
        if isinstance(value, yaml.SequenceNode)
    )
    return list(dict.fromkeys(item for items in lists for item in items.value))


def _texts(nodes: Iterable[yaml.Node], path: Path) -> Iterable[tuple[str, str]]:
    """Each node's text and origin."""
    for node in nodes:
        origin = f"{path} line {node.start_mark.line + 1}"
        if not isinstance(node, yaml.ScalarNode):
            summary = f"{origin} cannot be read: it should be one name, and not a list or a table."
            raise BadInput(summary, "Correct that line.")
        if node.value.strip():
            yield node.value, origin


def read_spec(text: str, origin: str, project: Project) -> None:
    """Take in one of conda's specs, such as `pytorch::pytorch=1.11=*cuda11.3*`."""
    tidy = re.sub(r"(?<=[<>=,|]) | (?=[,|])", "", " ".join(text.split()))
    found = len(tidy) <= _LONGEST_SPEC and _SPEC.fullmatch(tidy)
    if not found or is_too_long(found["version"] or ""):
        raise unreadable(text, origin, "pytorch=2.5.1")
    name, version, build = found["name"].lower(), found["version"] or "", found["build"] or ""
    series = re.fullmatch(r"=*([0-9]+\.[0-9]+)[\d.*]*", version)
    if name == "python":
        project.python = f"=={series[1]}.*" if series else _specifier(version)
    elif name == "cpuonly":
        project.variant = ("cpu", origin)
    elif name in _TOOLKITS:
        if series and not project.variant:
            project.variant = (cuda_variant(Version(series[1])), origin)
    else:
        _add_package(found["name"], version, build, origin, project)


def _add_package(written: str, version: str, build: str, origin: str, project: Project) -> None:
    name = written.lower()
    if name in CONDAS_TORCH and (cuda := re.search(r"cu(?:da)?(1\d|[89])\.?(\d)", build)):
        project.variant = (f"cu{cuda[1]}{cuda[2]}", origin)
    conda = None if build == "pypi_0" else written + version
    parts = [_specifier(part, exact=bool(build)) for part in version.split("|")]
    is_either = len(parts) > 1 and None not in map(parse_specifier, parts)
    either = alternatives(parts, origin) if is_either else ()
    if requirement := _as_requirement(name, str(either[-1]) if either else parts[-1]):
        project.dependencies.append(Dependency(requirement, origin, conda=conda, either=either))


@lru_cache(maxsize=None)
def names_on_pypi() -> Any:
    """Return the table of conda's packages that PyPI has, under the "same" name or "renamed"."""
    return json.loads(Path(__file__).with_name("conda_names.json").read_bytes())


def on_pypi(dependency: Dependency) -> Dependency | None:
    """Return one of conda's packages as PyPI has it; None unless the table knows it.

    A package that merely has the same name there may be a stranger's.
    """
    table = names_on_pypi()
    if dependency.name in table["same"]:
        return dependency._replace(conda=None)
    if not (name := table["renamed"].get(dependency.name)):
        return None
    # opencv 4.5.5 is opencv-python 4.5.5.64.
    specifier = re.sub(r"^(==[\d.]*\d)$", r"\1.*", str(dependency.requirement.specifier))
    return dependency._replace(requirement=Requirement(name + specifier), conda=None)


def _as_requirement(name: str, specifier: str) -> Requirement | None:
    """Under its name on PyPI. None for conda's inner packages, such as _openmp_mutex."""
    if name in CONDAS_TORCH:
        name = "torch"
    name = re.sub(r"^pytorch[-_](?=s[cp]|cluster)", "torch-", name)
    for text in (name + specifier, name):  # conda allows more versions, such as 1.1.1w
        try:
            return Requirement(text)
        except InvalidRequirement:
            continue
    return None


def _specifier(version: str, exact: bool = False) -> str:
    """To conda, `=1.11` and `1.11` mean any 1.11.x, unless a build string follows."""
    loose = re.fullmatch(r"=?(\d[\w.]*?)(\.?\*)?", version)
    if loose:
        whole = exact or loose[1].count(".") > 1 or not loose[1].replace(".", "").isdigit()
        return f"=={loose[1]}" if whole and not loose[2] else f"=={loose[1]}.*"
    return "" if version.lstrip("=") == "*" else version
