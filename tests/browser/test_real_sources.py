"""Whole jobs from PyPI and conda-forge themselves. They download gigabytes."""

import os
import subprocess
import sys

import pytest
from jupyter_client.manager import run_kernel

from gpuwizard.choose.chooser import resolve
from gpuwizard.model.job import Job
from tests.browser.jupyter import Notebook, jupyter_server, write_notebook
from tests.conftest import OUTSIDE, ROOT, Venv
from tests.machines import chooser
from tests.notebook.kernels import register_kernel
from tests.standins.conda import program

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(autouse=True)
def real_sources(isolated, monkeypatch):
    """The installers' usual settings. PyTorch's index stays out of it."""
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "XDG_CONFIG_DIRS"):
        monkeypatch.delenv(name)
    for name in [name for name in OUTSIDE if name.startswith(("PIP_", "CONDA", "MAMBA"))]:
        monkeypatch.setenv(name, OUTSIDE[name])
    monkeypatch.setattr("tests.browser.jupyter.MILLISECONDS", 900_000)


def as_default_kernel(environment, tmp_path, monkeypatch):
    environment.pip("install", "-q", ROOT)
    register_kernel(environment.python, tmp_path / "jupyter")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))


@pytest.mark.heavy
def test_a_project_with_an_old_torch_gets_a_kernel_with_an_older_python(
    browser, venv, driver, tmp_path, monkeypatch
):
    as_default_kernel(venv, tmp_path, monkeypatch)
    driver()
    (tmp_path / "requirements.txt").write_text("torch==1.11.0\nnumpy\ntqdm\n")
    line = "%gpu_setup --from requirements.txt --rest --no-verify"  # the stand-in cannot compute
    path = write_notebook(tmp_path / "n.ipynb", line)
    with jupyter_server(tmp_path) as server, Notebook.open(browser, server, path.name) as notebook:
        notebook.run(0)
        notebook.expect("No build of torch==1.11.0")
        notebook.button("Use a new environment").click()
        notebook.button("Install torch 1.11.0").click()
        notebook.expect("Change Kernel")
        notebook.page.screenshot(path=tmp_path / "new-kernel.png")
    code = """import numpy, sys, torch, tqdm
assert torch.__version__.startswith("1.11.0") and sys.version_info < (3, 11)
assert (torch.from_numpy(numpy.arange(3)) * 2).numpy().tolist() == [0, 2, 4]"""
    with run_kernel(kernel_name="torch-env") as client:
        assert client.execute_interactive(code, timeout=120)["content"]["status"] == "ok"


@pytest.mark.heavy
def test_xformers_gets_the_torch_that_it_was_built_for(cli, venv, driver):
    driver([("NVIDIA A100", "8.0")], "580.65.06", "13.0")
    done = cli("install", "--yes", "--no-verify", "--with", "xformers", "--python", venv.python)
    assert done.returncode == 0, done.stderr
    loaded = "import xformers._cpp_lib as lib; print(lib._cpp_library_load_exception)"
    assert venv.run("-c", loaded, env={**os.environ, "LD_LIBRARY_PATH": ""}) == "None"
    venv.pip("check")


@pytest.mark.slow
def test_conda_forge_from_the_form_to_the_smoke_cell(
    browser, driver, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("CONDA_CHANNELS", "conda-forge")
    environment = Venv(tmp_path / "env")
    create = [program("micromamba", tmp_path_factory), "create", "-qyp", environment.prefix]
    subprocess.run([*create, "python={}.{}".format(*sys.version_info), "pip"], check=True)
    as_default_kernel(environment, tmp_path, monkeypatch)
    path = write_notebook(tmp_path / "n.ipynb", "%gpu_setup")
    serving = jupyter_server(tmp_path, extension=True)
    with serving as server, Notebook.open(browser, server, path.name) as notebook:
        notebook.run(0)
        notebook.button("Install").click()
        notebook.expect("The kernel was restarted.")
        monkeypatch.setattr("tests.browser.jupyter.MILLISECONDS", 300_000)  # all is downloaded
        notebook.expect("on cpu: 250")
        notebook.page.screenshot(path=tmp_path / "done.png")
    assert list(environment.prefix.glob("conda-meta/pytorch-*-cpu*.json"))

    driver([("NVIDIA GeForce GTX 1080 Ti", "6.1")], "580.65.06", "13.0")
    made = chooser("--python", environment.python)
    plan = made.plan(made.choice().selected)
    resolve(made, plan, Job())  # solves, and refuses a CPU build
    assert "=cuda12" in made.command(plan) and "cudnn<9.11" in made.command(plan)
