"""Real kernels in real virtual environments, for tests that install torch into them."""

import contextlib
import json
import os
import shutil
import warnings
from importlib import metadata
from pathlib import Path

import pytest
import tomlkit
from packaging.requirements import Requirement

from gpuwizard.judge import facts
from tests.conftest import ROOT
from tests.notebook.page import open_page
from tests.standins.wheels import make_wheel, torch_wheel
from tests.values import Machine

PASCAL = {
    "gpus": [("NVIDIA GeForce GTX 1080 Ti", "6.1", 11264)],
    "version": "580.95",
    "cuda": "13.0",
}


def dependencies(*more):
    """The installed distributions that gpuwizard needs, directly or not."""
    wanted = list(tomlkit.parse((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    wanted += more
    found = {}
    while wanted:
        requirement = Requirement(wanted.pop())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        try:
            distribution = metadata.distribution(requirement.name)
        except metadata.PackageNotFoundError:  # only the tests that need it are to fail
            warnings.warn(f"{requirement.name} is missing: run `pip install -e .`", stacklevel=1)
            continue
        if found.setdefault(distribution.metadata["Name"], distribution) is distribution:
            wanted += distribution.requires or ()
    return found.values()


def _link(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def gather_dependencies(folder, *more):
    """Put them in `folder`, so that a kernel sees them and not the whole test environment."""
    folder.mkdir(parents=True, exist_ok=True)
    for distribution in dependencies(*more):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            source = Path(distribution.locate_file(top))
            if source.is_file():
                _link(source, folder / top)
            elif not (folder / top).exists():
                shutil.copytree(source, folder / top, copy_function=_link)
    return folder


def register_kernel(python, data_folder):
    """Make `python` the default kernel of a Jupyter that has `data_folder` in JUPYTER_PATH."""
    spec = data_folder / "kernels" / "python3" / "kernel.json"
    spec.parent.mkdir(parents=True, exist_ok=True)
    argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "Python 3", "language": "python"}))


@pytest.fixture(scope="session")
def kernel_packages(tmp_path_factory):
    return gather_dependencies(tmp_path_factory.mktemp("kernel-packages"))


@pytest.fixture
def kernel_venv(venv, kernel_packages, tmp_path, monkeypatch):
    """A virtual environment with the checkout on its path, registered as the default kernel."""
    (venv.site / "checkout.pth").write_text(f"{kernel_packages}\n{ROOT}\n")
    register_kernel(venv.python, tmp_path / "jupyter")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.delenv("JPY_PARENT_PID", raising=False)
    return venv


@pytest.fixture
def start(kernel_venv):
    """Starts a kernel in `kernel_venv`, with the extension loaded. Set the stand-ins up first."""
    with contextlib.ExitStack() as stack:

        def start(load=True):
            page = stack.enter_context(open_page())
            assert not load or page.run("%load_ext gpuwizard") == "ok", page.text
            return page

        yield start


def put_torch(venv, release, variant):
    """Unpack a stand-in torch into `venv`, as an installer would."""
    archs = " ".join(facts.known_build(release, variant, Machine()).archs or ())
    wheel = torch_wheel(venv.prefix / "wheels", release, variant, archs)
    shutil.unpack_archive(wheel, venv.site, "zip")


def write_project(folder, code, needs):
    """A project named paper, whose tiny build backend leaves the file `built` when it has run."""
    make_wheel(folder / "dist", "paper", "1.0", {"paper.pth": str(folder)}, needs)
    (folder / "paper.py").write_text(code)
    (folder / "backend.py").write_text(
        "import glob, shutil\nopen('built', 'w')\n"
        "def build_editable(folder, *more, **named):\n"
        "    return shutil.copy(glob.glob('dist/*.whl')[0], folder).rpartition('/')[2]\n"
        "build_wheel = build_editable"
    )
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "paper"\nversion = "1.0"\ndependencies = {json.dumps(needs)}\n'
    )
