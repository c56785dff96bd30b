"""The compiles' cache, and the sets of packages that are fetched into it, each in a folder."""

from __future__ import annotations

import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, ContextManager, Sequence

from packaging.requirements import Requirement

from gpuwizard.judge.requires import name_in
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import admits
from gpuwizard.model.versions import Version
from gpuwizard.system import process
from gpuwizard.system.files import cache_folder, digest, in_turn
from gpuwizard.wheels.installers.base import WheelInstaller

SCRIPT = Path(__file__).with_name("from_conda_forge.py")
# torch's headers include those of these libraries: a header of each, and the size of its download.
LIBRARIES = {
    "cublas": ("cublas_v2.h", 500_000_000),
    "cusparse": ("cusparse.h", 200_000_000),
    "cusolver": ("cusolverDn.h", 240_000_000),
    "curand": ("curand_kernel.h", 60_000_000),
}


@dataclass(frozen=True)
class Bundle:
    title: str
    folder: Path
    packages: tuple[str, ...]
    from_conda_forge: bool = False
    download: int | None = None  # roughly, in bytes
    finish: Callable[[Path], None] = lambda folder: None

    @property
    def is_ready(self) -> bool:
        return (self.folder / "ready").exists()


def in_cache(*parts: str) -> Path:
    return cache_folder("compile-1", *parts).absolute()


def lock(job: Job) -> ContextManager[None]:
    """Compiles take turns, since each is given all the free memory."""
    return in_turn(cache_folder("compile.lock"), job, "Waiting for another compile to end")


def python_tools(requirements: Sequence[str], environment: Environment) -> Bundle:
    key = digest(f"{environment.python_version} {environment.arch} {sorted(requirements)}")
    folder = in_cache("tools", key[:12])
    return Bundle(", ".join(requirements), folder, tuple(requirements), finish=_drop_torch)


def toolkit(cuda: Version, arch: str, libraries: Sequence[str]) -> tuple[Path, Bundle]:
    """Return its home and its bundle. NVIDIA's wheels hold nvcc only from CUDA 13 on."""
    folder = in_cache("tools", "-".join(["cuda", cuda, arch, *libraries]))
    title = f"the CUDA {cuda} compiler"
    more = sum(LIBRARIES[name][1] for name in libraries)
    if cuda >= (13,):
        wheels = (f"cuda-toolkit[{','.join(['nvcc', 'cccl', *libraries])}]=={cuda}.*",)
        bundle = Bundle(title, folder, wheels, False, 110_000_000 + more, _lay_out_wheels)
        return folder / "nvidia" / f"cu{cuda.major}", bundle
    specs = [f"cuda-version={cuda}", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl"]
    specs += ["cuda-profiler-api", "cuda-driver-dev", *(f"lib{name}-dev" for name in libraries)]
    # Not the whole prefix, whose lib/ has a libstdc++ that the extension must not be linked to.
    home = folder / "targets" / ("sbsa-linux" if arch == "aarch64" else "x86_64-linux")
    return home, Bundle(title, folder, tuple(specs), True, 70_000_000 + more, _lead_to_nvcc)


def host_compiler(major: int, arch: str) -> Bundle:
    folder = in_cache("tools", f"gcc-{major}-{arch}")
    platform = "linux-aarch64" if arch == "aarch64" else "linux-64"
    specs = (f"gxx_impl_{platform}={major}", f"sysroot_{platform}<=2.28")
    return Bundle(f"g++ {major}", folder, specs, True, 140_000_000, _untie_gcc)


def fetch(bundle: Bundle, installer: WheelInstaller, job: Job) -> None:
    """Call it with the cache locked. What an interrupted fetch left is thrown away."""
    if bundle.is_ready:
        return
    shutil.rmtree(bundle.folder, ignore_errors=True)
    bundle.folder.mkdir(parents=True)
    try:
        if bundle.from_conda_forge:
            _from_conda_forge(bundle, installer, job)
        else:
            job.step(f"Fetching {bundle.title} into the cache")
            installer.install_into(bundle.folder, bundle.packages, job)
    except Failure as failure:
        summary = f"Could not fetch {bundle.title}."
        evidence = (failure.problem.summary, *failure.problem.evidence)
        fix = "Check the network and the proxy, or install that yourself. Then try again."
        raise Failure(
            replace(failure.problem, summary=summary, evidence=evidence, fix=fix)
        ) from None
    bundle.finish(bundle.folder)
    (bundle.folder / "ready").touch()


def _from_conda_forge(bundle: Bundle, installer: WheelInstaller, job: Job) -> None:
    """A pip user has no conda, so a client for it goes into the cache first."""
    client = python_tools(["py-rattler>=0.9"], installer.environment)
    fetch(client, installer, job)
    job.step(f"Fetching {bundle.title} from conda-forge into the cache")
    command = [str(installer.environment.python), str(SCRIPT), str(bundle.folder), *bundle.packages]
    result = process.run(command, env={"PYTHONPATH": str(client.folder)}, job=job, on_line=job.log)
    if not result.ok:
        last_words = tuple(result.err.strip().splitlines()[-3:])
        raise Failure(Problem("unreachable", "conda-forge did not supply it.", evidence=last_words))


def link_libraries(folders: Sequence[Path], into: Path) -> None:
    """NVIDIA's wheels have libcublas.so.12, but not the libcublas.so that a linker looks for."""
    into.mkdir(parents=True, exist_ok=True)
    for library in [path for folder in folders for path in sorted(folder.glob("lib*.so.*"))]:
        link = into / f"{library.name.partition('.so.')[0]}.so"
        link.unlink(missing_ok=True)
        link.symlink_to(library)


def _drop_torch(folder: Path) -> None:
    """One that came along with a tool would hide the torch that is to be compiled for."""
    for part in (folder / "torch", *folder.glob("torch-*.dist-info")):
        shutil.rmtree(part, ignore_errors=True)


def _lay_out_wheels(folder: Path) -> None:
    """Give them the shape of an installed toolkit, which CMake and older build scripts expect."""
    for libraries in folder.glob("nvidia/cu*/lib"):
        link_libraries([libraries], libraries)
        libraries.with_name("lib64").symlink_to("lib")


def _lead_to_nvcc(folder: Path) -> None:
    """Started through conda's link, nvcc looks for its settings and its parts beside that link."""
    for target in folder.glob("targets/*"):
        nvcc = target / "bin" / "nvcc"
        nvcc.parent.mkdir(exist_ok=True)
        nvcc.unlink(missing_ok=True)
        nvcc.write_text(f'#!/bin/sh\nexec {shlex.quote(str(folder / "bin" / "nvcc"))} "$@"\n')
        nvcc.chmod(0o755)


def _untie_gcc(folder: Path) -> None:
    """conda's gcc writes its own folder into what it links, which would then need the cache.

    It also sees no headers of the system, where Debian keeps a part of Python's.
    """
    for specs in folder.glob("lib/gcc/*/*/specs"):
        text = re.sub(rf"-rpath {re.escape(str(folder))}/lib", "", specs.read_text())
        specs.unlink()  # it may be a hard link
        specs.write_text(text.replace("*cpp:\n", "*cpp:\n-idirafter /usr/include "))


# Many build scripts import these without declaring them. Without ninja, torch runs one job.
_USUAL = ("pip>=22.1", "ninja", "wheel", "packaging", "psutil")
# Some import these. No other module is looked up by its name, which could be a stranger's package.
_PACKAGE_OF = {
    "pkg_resources": "setuptools<80",
    "numpy": "numpy",
    "Cython": "cython",
    "pybind11": "pybind11",
    "cmake": "cmake",
    "setuptools_scm": "setuptools-scm",
    "jinja2": "jinja2",
}


def lacking_tools(environment: Environment, needs_pkg_resources: bool) -> tuple[str, ...]:
    def is_met(requirement: Requirement) -> bool:
        found = environment.distributions.get(requirement.name)
        return bool(found and admits(requirement.specifier, Version.parse(found.version)))

    setuptools = "setuptools>=65.4" + ",<70" * needs_pkg_resources
    return tuple(text for text in (*_USUAL, setuptools) if not is_met(Requirement(text)))


def declared_but_unmet(output: str) -> list[str]:
    """From pip's complaint that some are missing, or that those installed are of other releases."""
    found = re.search(r"Some build dependencies for .* (are missing|dependencies): (.*)", output)
    if not found:
        return []
    if found[1] == "are missing":
        return [text for _, text in re.findall(r"""(['"])(.*?)\1(?:, |\.$)""", found[2])]
    return re.findall(r"is incompatible with (.*?)(?:, \S+==\S+ (?=is incompat)|\.$)", found[2])


def undeclared(output: str) -> list[str]:
    missed = re.findall(r"ModuleNotFoundError: No module named '(\w+)", output)
    return [package for module, package in _PACKAGE_OF.items() if module in missed]


def is_never_fetched(requirement: str) -> bool:
    """The build must see the very copies that the extension will be loaded beside."""
    return name_in(requirement) in ("torch", "torchvision", "torchaudio", "triton")
