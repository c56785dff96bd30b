"""A Python environment: what is in it, who looks after it, and the other Pythons beside it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Iterator

from packaging.utils import canonicalize_name

from gpuwizard.model.environment import Distribution, Environment
from gpuwizard.model.problem import BadInput, Failure
from gpuwizard.model.versions import Version
from gpuwizard.probe import host
from gpuwizard.probe.child import SCRIPTS, run_script
from gpuwizard.probe.host import read
from gpuwizard.probe.scripts import describe_python
from gpuwizard.system import process

_HOW = "Give --python the path of a Python 3.7 or newer, such as .venv/bin/python."
_CONDAS = ("conda", "mamba", "micromamba")
# As in "# cmd: /base/bin/mamba create", "…\Scripts\conda-script.py", "…/conda/__main__.py".
_MADE_BY = re.compile(
    r"^# cmd: (.*?[/\\])??(micromamba|mamba|conda)"
    r"(?:[-_]env)?(?:-script\.py|\.exe|[/\\]__main__\.py)? ",
    re.MULTILINE,
)
NEW_ENV_MARK = ".gpuwizard-env.json"  # in an environment that --new-env has made
_ASK = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"


def probe_environment(python: str | None = None) -> Environment:
    """`python` is an interpreter's path or name, or an environment's folder."""
    found = _describe(_interpreter(python) if python else sys.executable)
    prefix = Path(found["prefix"])
    is_conda = (prefix / "conda-meta").is_dir() and not found["is_venv"]
    distributions: dict[str, Distribution] = {}
    for entry in found["distributions"]:
        distribution = _distribution(entry, prefix if is_conda else None)
        distributions.setdefault(distribution.name, distribution)
    records = (record.stem.rsplit("-", 2) for record in prefix.glob("conda-meta/*-*-*.json"))
    environment = Environment(
        python=Path(found["python"]),
        prefix=prefix,
        kind="venv" if found["is_venv"] else "conda" if is_conda else "system",
        installer=_installer(prefix, is_conda, distributions),
        scheme=found["scheme"],
        markers=found["markers"],
        distributions=distributions,
        tools=find_tools(prefix),
        project=find_project(prefix),
        torch_folder=Path(found["torch"]).parent if found["torch"] else None,
        conda_packages={name: (version, build) for name, version, build in records},
        python_version=Version(found["interpreter"]["python_version"]),
        python_bits=found["interpreter"]["python_bits"],
        arch=found["interpreter"]["arch"],
    )
    return replace(environment, protected=why_protected(environment, Path(found["stdlib"])))


def distributions_in(folder: Path) -> list[Distribution]:
    """The packages in a folder that no Python has on its path, such as an unpacked wheel."""
    entries = filter(None, describe_python.distributions([str(folder)]))
    return [_distribution(entry, None) for entry in entries]


def _interpreter(given: str) -> str:
    path = os.path.expanduser(given)  # noqa: PTH111 (a Path would drop the "./" of "./python")
    inside = (Path(path, name) for name in ("bin/python", "python.exe", "Scripts/python.exe"))
    found = next(filter(None, map(shutil.which, (*map(str, inside), path))), None)
    if not found:
        raise BadInput(f"There is no Python at {given}.", _HOW)
    return os.path.abspath(found)  # noqa: PTH100 (resolving the link would leave a venv)


def _describe(python: str) -> dict[str, Any]:
    try:
        heard = run_script(python, SCRIPTS / "describe_python.py")
    except Failure as failure:
        raise BadInput(failure.problem.summary, _HOW) from None
    if not heard.messages:
        said = next(filter(str.strip, reversed(heard.output)), None)
        reason = f'it said "{said.strip()[:200]}"' if said else "it gave no answer"
        raise BadInput(f"{python} is not a Python that gpuwizard can use: {reason}.", _HOW)
    return heard.messages[-1]


def _distribution(entry: dict[str, Any], conda_prefix: Path | None) -> Distribution:
    path = Path(entry["path"])
    # pip and uv always sign their work. conda's older packages are unsigned eggs.
    unsigned = "conda" if conda_prefix in path.parents else ""
    return Distribution(
        canonicalize_name(entry["name"]),
        entry["version"],
        path,
        entry["installer"] or unsigned,
        tuple(entry["requires"]),
    )


def _installer(prefix: Path, is_conda: bool, distributions: dict[str, Distribution]) -> str:
    torch = distributions.get("torch")
    if is_conda and (not torch or torch.installer == "conda"):
        return "conda"
    made_by_uv = re.search(r"^uv *=", read(prefix / "pyvenv.cfg"), re.MULTILINE)
    return "uv" if made_by_uv and "pip" not in distributions else "pip"


def find_tools(prefix: Path) -> dict[str, Path]:
    """Return the uv and conda that made an environment, which need not be the first on PATH."""
    found = {"uv": _first(_uvs(prefix)), "conda": _first(_condas(prefix))}
    return {name: path for name, path in found.items() if path}


def _first(candidates: Iterable[str | Path | None]) -> Path | None:
    # Before Python 3.12, `which` adds no suffix to a path.
    names = (f"{name}{suffix}" for name in candidates if name for suffix in ("", ".exe"))
    programs = map(shutil.which, map(os.path.expanduser, names))
    return next((Path(program).absolute() for program in programs if program), None)


def _inside(prefix: Path, name: str) -> list[Path]:
    return [prefix / folder / name for folder in ("bin", "Scripts", "Library/bin")]


def _uvs(prefix: Path) -> Iterator[str | Path | None]:
    yield from _inside(prefix, "uv")
    yield os.environ.get("UV")  # set by `uv run`
    yield "uv"
    yield from _inside(Path(sys.prefix), "uv")
    # A kernel started from a desktop often lacks these on its PATH.
    yield from (f"~/{folder}/bin/uv" for folder in (".local", ".cargo"))


def _condas(prefix: Path) -> Iterator[str | Path | None]:
    made = _MADE_BY.search(read(prefix / "conda-meta/history"))
    names = sorted(_CONDAS, key=lambda name: not made or name != made[2])
    bases = [prefix.parent.parent] if prefix.parent.name == "envs" else [prefix]
    if made and made[1] and Path(made[1]).is_absolute():
        yield Path(made[1], made[2])
        bases[:0] = [base for base in Path(made[1]).parents if (base / "conda-meta").is_dir()]
    announced = [os.environ.get(name, "") for name in ("CONDA_EXE", "MAMBA_EXE")]
    yield from (path for base in bases for name in names for path in _inside(base, name))
    # An environment is best left to the kind of tool that made it, wherever that is found.
    for name in names if made else ():
        yield from (path for path in announced if Path(path).stem == name)
        yield name
    yield from (*announced, *names)


def find_project(prefix: Path) -> tuple[str, Path] | None:
    """The project whose next sync would revert an install into `prefix`."""
    if prefix.parent.parent.name == ".pixi":
        manifests = (prefix.parents[2] / name for name in ("pixi.toml", "pyproject.toml"))
        return next((("pixi", path) for path in manifests if path.is_file()), None)
    if not (prefix / "pyvenv.cfg").is_file():
        return None
    folders = [prefix.parent] if prefix.name == ".venv" else []
    named_for_uv = Path(os.environ.get("UV_PROJECT_ENVIRONMENT", "")).name == prefix.name
    if named_for_uv or "pypoetry" in prefix.parts:  # kept away from the project that we are in
        folders += [Path.cwd(), *Path.cwd().parents]
    for folder in folders:
        for tool in ("uv", "poetry"):
            if (folder / f"{tool}.lock").is_file() and (folder / "pyproject.toml").is_file():
                return tool, folder / "pyproject.toml"
    return None


def why_protected(environment: Environment, stdlib: Path, root: Path = host.ROOT) -> str | None:
    """Return why the environment must not be changed, if it must not."""
    prefix, site = environment.prefix, Path(environment.scheme["purelib"])
    if not _writable(next(folder for folder in (site, *site.parents) if folder.exists())):
        return "it is read-only"
    marked = environment.kind != "venv" and (stdlib / "EXTERNALLY-MANAGED").is_file()
    if marked and not _pip_may_break_it(environment):
        return "it is externally managed, by the system or the tool that installed it"
    if _came_with_the_image(environment, root):
        return None
    if environment.kind == "conda" and _is_base(prefix):
        return "it is conda's base environment"
    if "JUPYTERHUB_USER" in os.environ and _is_anothers(prefix):
        return "it is shared by everyone on this JupyterHub"
    return None


def _writable(folder: Path) -> bool:
    if sys.platform != "win32":
        # root may write anywhere, but `chmod a-w` still says that it should not.
        return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)
    trial = folder / f".gpuwizard-{os.getpid()}"  # os.access knows nothing of Windows's ACLs
    try:
        trial.touch()
        trial.unlink()
    except OSError:
        return False
    return True


def _pip_may_break_it(environment: Environment) -> bool:
    """PEP 668 lets the owner of a machine or an image allow it, in pip's files or variables."""
    settings = process.run([environment.python, "-m", "pip", "config", "list"], timeout=30).out
    return bool(re.search(r"(?i)\.break-system-packages='(1|y|yes|t|true|on)'", settings))


def _came_with_the_image(environment: Environment, root: Path) -> bool:
    """In a container or on a hosted platform, the Python on PATH is there to be installed into."""
    disposable = host.in_container(root) or host.platform_name(root)
    return bool(disposable) and environment.scheme["scripts"] in os.get_exec_path()


def _is_base(prefix: Path) -> bool:
    return prefix.parent.name != "envs" and any(
        (prefix / folder).is_dir() for folder in ("condabin", "pkgs")
    )


def _is_anothers(prefix: Path) -> bool:
    return sys.platform != "win32" and prefix.stat().st_uid != os.geteuid()


def find_python(version: Version, uv: Path | None = None) -> Path | None:
    """An interpreter of this minor version. Each is tried: pyenv's shims exist and do not run."""
    for command in _candidates(version.series, uv):
        if shutil.which(command[0]):
            found, _, path = process.run([*command, "-c", _ASK], timeout=10).out.partition(" ")
            if path and found == version.series:
                return Path(path.strip())
    return None


def _candidates(version: Version, uv: Path | None) -> Iterator[list[str]]:
    if sys.version_info[:2] == version.numbers:
        yield [sys.executable]
    yield [f"python{version}"]
    yield ["py", f"-{version}"]
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    for folder in (pyenv, Path(sys.base_prefix).parent):  # the second serves asdf and mise too
        versions = sorted(folder.glob(f"{version}.*"), key=lambda each: Version(each.name))
        yield from ([str(each / "bin" / "python")] for each in reversed(versions))
    if uv:
        found = process.run([uv, "python", "find", "--no-project", version], timeout=10)
        yield [found.out.strip()]


def available_python(candidates: Iterable[Version], like: Environment) -> Version | None:
    """The newest that is on this machine, else the newest if uv or conda can fetch one."""
    tools = like.tools
    newest_first = sorted(candidates, reverse=True)
    here = (version for version in newest_first if find_python(version, tools.get("uv")))
    return next(here, newest_first[0] if newest_first and tools else None)


def made_earlier(path: str | Path) -> Environment | None:
    """Our environment at `path`, or None if the place is free. Refuses one with other files."""
    prefix = Path(path).expanduser().resolve()
    try:
        if (prefix / NEW_ENV_MARK).is_file():
            return probe_environment(str(prefix))
        if not prefix.exists() or not any(prefix.iterdir()):
            return None
        summary = f"{prefix} already holds other files."
    except OSError as error:
        summary = f"Cannot make an environment at {prefix}: {error.strerror}."
    fix = "Give --new-env a new or empty folder, or name an existing environment with --python."
    raise BadInput(summary, fix)


def torches_elsewhere(environment: Environment) -> dict[str, str]:
    """Return the torch of each other Jupyter kernel and Python on PATH. None of them is run."""
    on_path = (
        shutil.which(name, path=folder)
        for folder in os.get_exec_path()
        for name in ("python3", "python")
    )
    pythons = [*_kernels(), *((python, python) for python in on_path if python)]
    seen = {Path(environment.scheme["platlib"]).resolve()}
    found = {}
    for title, python in pythons:
        folder = Path(python).parent  # not resolved: a venv's interpreter is a link out of it
        places = (
            "../lib/python3*/*-packages",
            "../local/lib/python3*/*-packages",
            "Lib/site-packages",
            "../Lib/site-packages",
        )
        for site in (path.resolve() for place in places for path in folder.glob(place)):
            if site not in seen and (version := torch_in(site)):
                found[title] = version
            seen.add(site)
    return found


def torch_in(folder: Path) -> str | None:
    """Return the version of the torch in a folder of packages."""
    return next((path.stem.partition("-")[2] for path in folder.glob("torch-*.dist-info")), None)


def _kernels() -> Iterator[tuple[str, str]]:
    """Yield each kernel's title and its Python."""
    from jupyter_core.paths import jupyter_path

    for folder in jupyter_path("kernels"):
        for file in sorted(Path(folder).glob("*/kernel.json")):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                spec = json.loads(file.read_bytes())
                if Path(spec["argv"][0]).is_absolute():
                    yield f'The kernel "{spec["display_name"]}"', spec["argv"][0]
