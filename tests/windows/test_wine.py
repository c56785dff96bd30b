"""The main job on Windows' own Python and torch. Wine is no proof of NTFS or of a GPU."""

import json
import shutil
import subprocess
import sys

import pytest
from jupyter_client import KernelManager

from gpuwizard.system.windows import command_line
from tests.conftest import OUTSIDE
from tests.notebook.kernels import PASCAL
from tests.notebook.page import Page
from tests.standins.driver import driver_variables
from tests.windows import wine

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not all(map(shutil.which, wine.PROGRAMS)), reason=wine.__doc__),
]
ENV = "C:\\Zoë O'Neil\\env"
TORCH_NEEDS = ("numpy", "sympy", "networkx", "jinja2", "fsspec", "setuptools")
MATMUL = "import torch; print(torch.__version__, int((torch.ones(4, 4) @ torch.ones(4, 4)).sum()))"


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    with wine.started(folder) as started:
        yield started
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def python(windows):
    return windows.make_venv(ENV, "ipykernel", *TORCH_NEEDS)


@pytest.fixture
def card(monkeypatch):
    """Call it as `driver_variables`."""

    def plug_in(**driver):
        for name, value in driver_variables(**driver).items():
            if name.startswith("STANDIN_"):
                monkeypatch.setenv(name, value)

    return plug_in


@pytest.fixture
def fresh_kernel(windows, python, tmp_path, monkeypatch):
    """Each call ends the kernel before it, as a restart does."""
    windows.register_kernel(python, tmp_path / "jupyter")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    pages = []

    def end():
        while pages:
            page = pages.pop()
            page.client.stop_channels()
            page.manager.shutdown_kernel()

    def start():
        end()
        manager = KernelManager(kernel_name="python3", shutdown_wait_time=60)
        manager.start_kernel()
        pages.append(page := Page(manager))
        assert page.run("%load_ext gpuwizard") == "ok", page.text
        return page

    yield start
    end()


def test_a_loaded_torch_is_replaced_after_a_restart_and_comes_back_by_undo(
    windows, python, index, card, fresh_kernel
):
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "torch==2.14.1"]
    download += ["--platform", "win_amd64", "--python-version", "3.11", "-d", index.folder / "pypi"]
    subprocess.run(download, env=OUTSIDE, check=True)
    index.add_torch("2.14.1", "cu126", tag="cp311-cp311-win_amd64")
    index.add_torch("2.14.1", "cu130", tag="cp311-cp311-win_amd64")
    card(**PASCAL)
    first = windows.run(python, "-m", "gpuwizard", "install", "--yes", "--variant", "cpu")
    assert first.returncode == 0, first.stdout + first.stderr
    assert "OK matrix product" in first.stdout

    page, switch = fresh_kernel(), "%gpu_setup --yes --no-verify"  # a stand-in computes nothing
    assert page.run(MATMUL) == "ok" and "2.14.1+cpu 64" in page.text
    page.run("%gpu_doctor")
    assert "GTX 1080 Ti" in page.text and "cannot use your" in page.text
    assert page.run(switch) == "error"
    assert "Windows cannot replace" in page.text and "this kernel" in page.text
    assert windows.run(python, "-c", MATMUL).stdout == "2.14.1+cpu 64\n"

    page = fresh_kernel()
    assert page.run(switch) == "ok", page.text
    assert page.run("import torch; torch.__version__") == "ok" and "2.14.1+cu126" in page.text
    assert not list(windows.site(ENV).glob("torch/lib/*.dll"))

    page = fresh_kernel()
    assert page.run("%gpu_undo --yes") == "ok", page.text
    assert page.run(MATMUL) == "ok" and "2.14.1+cpu 64" in page.text
    assert windows.run(rf"{ENV}\Scripts\torchrun.exe", "--help").stdout.startswith("usage:")
    assert windows.run(python, "-m", "pip", "check").returncode == 0


def test_the_doctor_judges_real_windows_packages(windows, card):
    python = windows.make_venv(prefix := r"C:\stack", "torch==2.14.1", "torchvision==0.29.1")
    windows.add(prefix, "--no-deps", "torchaudio==2.6.0", "bitsandbytes==0.51.0")
    card(gpus=[("NVIDIA GeForce RTX 4060", "8.9")], version="591.86", cuda="13.1")
    said = windows.run(python, "-m", "gpuwizard", "doctor", "--json")
    assert {each["name"]: each["verdict"] for each in json.loads(said.stdout)["packages"]} == {
        "torch": "limited",
        "torchvision": "runs",
        "torchaudio": "fails",
        "bitsandbytes": "limited",
    }
    assert windows.run(python, "-c", "import torchvision.ops").returncode == 0
    assert windows.run(python, "-c", "import torchaudio").returncode != 0


def test_a_leftover_driver_gets_the_cpu_build_and_is_named(windows, index, card):
    python = windows.make_venv(r"C:\leftover")
    index.add_torch("2.14.1", "cpu"), index.add_torch("2.14.1", "cu130"), index.add("numpy", "2.2")
    card(gpus=[], faults={"nvmlInit": 4, "cuInit": 100})
    done = windows.run(python, "-m", "gpuwizard", "install", "--yes", "--no-verify")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no NVIDIA card is" in done.stdout + done.stderr
    assert "2.14.1+cpu" in windows.run(python, "-m", "pip", "list").stdout


def test_a_file_that_is_held_for_a_moment_is_renamed_after_it(windows, python):
    script = (
        "import threading; from pathlib import Path; from gpuwizard.system.files import rename\n"
        "fresh = Path('C:/fresh.dll'); scanner = fresh.open('w')\n"
        "try: fresh.rename('C:/moved.dll')\n"
        "except PermissionError: print('held')\n"
        "threading.Timer(0.3, scanner.close).start(); rename(fresh, Path('C:/moved.dll'))"
    )
    assert windows.run(python, "-c", script).stdout == "held\n"
    assert (windows.drive / "moved.dll").exists()


@pytest.mark.parametrize("variables", [{}, {"PIP_CONSTRAINT": " "}])
def test_a_printed_command_runs_in_cmd(windows, python, variables):
    words = ["numpy<2", ">=2.4,<2.8", "a b;c", "C:\\a b\\", "a&b"]
    (windows.drive / "say.py").write_text(
        "import json, os, sys; print(json.dumps([os.getenv('PIP_CONSTRAINT'), *sys.argv[1:]]))"
    )
    line = command_line([python, r"C:\say.py", *words], variables, for_cmd=True)
    typed = f"import subprocess; subprocess.run({line!r}, shell=True)"
    said = windows.run(python, "-c", typed)
    assert json.loads(said.stdout) == [variables.get("PIP_CONSTRAINT"), *words]
