"""Real CUDA torch, and compilers fetched from PyPI and conda-forge: gigabytes, and minutes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwizard.probe.binaries.reader import read_binary
from tests.conftest import OUTSIDE
from tests.standins.extension import write_extension

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3600)]
# The command line, on a machine whose own toolkits and, if asked, g++ are out of sight.
WITHOUT_COMPILERS = """
import sys
from gpuwizard.cli import main
from gpuwizard.compile import toolchain
toolchain.USUAL_PLACES.clear()
if sys.argv[1] == "True":
    toolchain.host_compilers = lambda environment: []
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path / "big"
    shutil.rmtree(tmp_path / "big", ignore_errors=True)


@pytest.mark.parametrize(
    "torch, cuda, fetch_gxx", [("2.14.1", 13, False), ("2.6.0", 12, True)], ids=["13", "12"]
)
def test_an_extension_is_built_with_no_nvcc_on_the_path(torch, cuda, fetch_gxx, venv, scratch):
    """REAL_CUDA13_SITE and REAL_CUDA12_SITE may name a site-packages that has that torch."""
    site = OUTSIDE.get(f"REAL_CUDA{cuda}_SITE", str(scratch / "site"))
    if not Path(site).is_dir():
        command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-cache"]
        command += ["--system-certs", "--python", venv.python, "--target", site, f"torch=={torch}"]
        subprocess.run(command, env=OUTSIDE, check=True)
    (venv.site / "torch.pth").write_text(site)
    variables = {name: value for name, value in OUTSIDE.items() if not name.startswith("CUDA")}
    folders = [folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)]
    variables.update(PATH=os.pathsep.join(folders), GPUWIZARD_CACHE=str(scratch / "cache"))

    words = ["compile", write_extension("source"), "--gpu", "l4", "--yes", "--json"]
    command = [sys.executable, "-c", WITHOUT_COMPILERS, str(fetch_gxx), *words]
    said = subprocess.run(
        [*command, "--python", venv.python], env=variables, stdout=subprocess.PIPE
    )
    done = json.loads(said.stdout)
    assert said.returncode == 0, done
    assert f"CUDA {cuda}" in done["fetches"][0]
    assert done["variables"]["CXX"].startswith(str(scratch)) == fetch_gxx
    assert [(each["name"], each["verdict"]) for each in done["packages"]] == [("add-one", "runs")]

    shutil.rmtree(scratch / "cache")
    (library,) = venv.site.glob("add_one*.so")
    binary = read_binary(str(library))
    assert list(binary.code.targets) == ["sm_89"] and f"libcudart.so.{cuda}" in binary.needed
    assert not [folder for folder in (*binary.rpath, *binary.runpath) if str(scratch) in folder]
    venv.run("-c", "import torch, add_one; torch.ops.add_one.in_place")
