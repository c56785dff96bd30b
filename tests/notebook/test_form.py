"""The form in a real kernel, worked through its widgets' comms."""

import json
import os
import re
from pathlib import Path

import pytest

from gpuwizard.model.job import Job
from gpuwizard.wheels import cache
from tests.notebook.kernels import PASCAL, put_torch
from tests.notebook.page import WIDGET
from tests.standins.binaries import Site, library
from tests.standins.installs import noise
from tests.standins.wheels import torch_wheel

QUICK = "%gpu_setup --no-verify"


@pytest.fixture
def pascal(driver, full_index):
    driver(**PASCAL)


def test_one_sentence_and_one_button_repair_a_wrong_build(start, kernel_venv, pascal):
    put_torch(kernel_venv, "2.14.1", "cu130")
    page = start()
    page.run(QUICK)
    page.control("Install torch")
    page.wait(lambda: page.buttons == ["Install torch 2.14.1 (CUDA 12.6)", "Options"])
    assert "+cu1" not in page.unfolded and "variables" not in page.text
    assert "torch 2.14.1 (CUDA 13.0) cannot run here: your GPU is too old" in page.unfolded
    assert page.headlines == 1
    assert "supports compute capability" in page.text and "supports" not in page.unfolded
    page.click("Install")
    page.wait("Restart the kernel")  # this kernel has no server
    assert kernel_venv.torch_version() == "2.14.1+cu126"
    page.wait(lambda: not page.widgets)
    assert not any(WIDGET in output["data"] for output in page.outputs)
    assert "✓ 2.14.1 (CUDA 12.6)" in page.text

    page.run(QUICK)
    assert "has not been restarted" in page.text
    page = start()
    page.run(QUICK)
    assert "Before the restart: torch 2.14.1 (CUDA 12.6) is installed" in page.text
    page.run(QUICK)
    assert "Before the restart" not in page.text


def test_a_fitting_torch_asks_no_index_until_the_options_are_opened(
    start, kernel_venv, pascal, full_index
):
    put_torch(kernel_venv, "2.6.0", "cu124")
    page = start()
    page.run(QUICK)
    page.wait("is installed and fits")
    assert page.buttons == ["Options"] and not full_index.hits
    page.set("Options", True)
    page.set("Release", "2.7.1")
    page.control("Install torch 2.7.1 (CUDA 12.6)")
    page.set("Built for", "CUDA 11.8")
    page.set("Nightly builds", True)  # the pick stays
    page.set("Nightly builds", False)
    page.set("torchvision", True)
    page.wait("torchvision==0.22.1+cu118")
    page.set("Show builds that fail", True)
    page.set("Built for", "CUDA 12.8")
    page.control("Show one that works")
    assert "✗ torch 2.7.1 (CUDA 12.8) cannot run here: your GPU is too old" in page.unfolded


def test_cancel_leaves_the_old_torch_and_the_kernel_stays_free(start, kernel_venv, index):
    put_torch(kernel_venv, "2.5.1", "cpu")
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cpu", files={"torch/big": os.urandom(9_000_000)})
    page = start()
    page.run(f"{QUICK} --torch 2.6.0")
    page.control("Install")
    index.rate = 600_000
    page.click("Install")
    page.wait("s left")
    assert "of 9.0 MB" in page.text and "kB/s" in page.text
    assert page.client.execute("1", reply=True, timeout=60)["content"]["status"] == "ok"
    page.set("Log", True)
    page.wait("== ")
    page.click("Cancel")
    page.wait("Cancelled.")
    page.control("Install")
    assert kernel_venv.torch_version() == "2.5.1+cpu"


@pytest.mark.slow
def test_a_plan_or_an_install_that_fails_says_why_and_can_be_tried_again(start, kernel_venv, index):
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cpu", requires=["latecomer"])
    page = start()
    page.run(QUICK)
    page.control("Try again")
    assert "latecomer" in page.text and "Traceback" not in page.text and "[0m" not in page.text
    assert page.buttons == ["Try again", "Options"]
    late = index.add("latecomer", "1.0", files={"late.bin": noise(2_000_000)})
    page.click("Try again")
    page.wait("3 packages change")
    late.rename(late.with_suffix(".away"))
    page.click("Install")
    page.control("Try again")
    late.with_suffix(".away").rename(late)
    page.click("Try again")
    page.wait("Restart the kernel")
    assert kernel_venv.torch_version() == "2.6.0+cpu"


def test_a_failed_smoke_test_offers_undo_instead_of_restarting(start, kernel_venv, full_index):
    put_torch(kernel_venv, "2.5.1", "cpu")
    page = start()
    page.run("import torch\n%gpu_setup --torch 2.6.0")
    page.click("Install")
    page.control("Undo")
    assert "failed its test" in page.saved and "Undo brings back torch 2.5.1 (CPU)." in page.saved
    page.click("Undo")
    page.client.is_complete("x")  # as keystrokes send them; VS Code drops an update that answers it
    page.wait(lambda: "was taken back" in page.text and not page.widgets)
    assert kernel_venv.torch_version() == "2.5.1+cpu"
    assert set(page.parents) == {"execute_request", "comm_msg"}
    assert "estart" not in page.text  # the torch that is loaded is the one on disk again
    page.run(QUICK)
    assert "estart" not in page.text


def test_a_preview_cannot_install_and_html_in_a_name_stays_text(start, full_index, tmp_path):
    gpu = {"vendor": "nvidia", "name": "<img src=x onerror=alert(1)>", "capability": "7.5"}
    machine = {"os": "linux", "arch": "x86_64", "python": "3.11", "driver": "470.57", "gpus": [gpu]}
    (tmp_path / "lab pc.json").write_text(json.dumps({"machine": machine}))
    page = start()
    page.run('%gpu_setup --snapshot "lab pc.json"')
    page.wait("torch 2.7.1 (CUDA 11.8) fits that machine")
    page.set("Options", True)
    page.control("✗ driver")
    page.wait(lambda: page.buttons == ["Options"])
    assert "<img" not in page.html and gpu["name"] in page.text


def test_project_files_are_offered_and_their_index_needs_a_tick(start, full_index, tmp_path):
    theirs = full_index.url.replace("//", "//ann:hunter2@").replace("127.0.0.1", "localhost")
    (tmp_path / "requirements.txt").write_text("torch==2.5.1\n")
    (tmp_path / "gpuwizard.toml").write_text(f'torch = "<2.7"\nindex = "{theirs}"\n')
    page = start()
    page.run(QUICK)
    page.control("Install torch 2.6.0")
    page.set("Take the versions", "requirements.txt")
    page.control("Install torch 2.5.1")
    page.set("Options", True)
    page.wait("gpuwizard.toml line 1 and requirements.txt line 1")
    assert "localhost" not in page.html.partition("plain command")[2]
    page.set("Allow packages from", True)
    page.wait(lambda: "localhost" in page.html.partition("plain command")[2])
    assert "index: set by" in page.text and "gpuwizard.toml" in page.text
    assert "hunter2" not in json.dumps([page.widgets, page.outputs])


def test_a_password_in_a_packages_address_is_not_shown(start, kernel_venv, index):
    put_torch(kernel_venv, "2.6.0", "cpu")
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cpu")
    wheel = index.add("own", "1.0")
    address = f"{index.root}/pypi/{wheel.name}".replace("//", "//ann:hunter2@")
    Path("requirements.txt").write_text(f"torch\nown @ {address}\n")
    page = start()
    page.run(f"{QUICK} --from requirements.txt --rest")
    page.set("Allow packages from", True)
    page.wait(lambda: "own" in page.unfolded.partition("To install beside it")[2])
    assert "hunter2" not in json.dumps([page.widgets, page.outputs])


def test_the_plan_fills_in_and_a_warning_that_comes_after_the_click_stops_it(
    start, kernel_venv, index
):
    index.add("numpy", "2.2.0")
    index.add("sympy", "1.14", files={"sympy.bin": noise(3_000_000)})
    index.add_torch("2.6.0", "cpu", requires=["sympy>=1.13"])
    Site(kernel_venv.site).add("sympy", {}, "1.12").add("algebra", {}, requires=["sympy<1.13"])
    page = start()
    with cache.lock(Job()):  # the resolver waits for it
        page.run(QUICK)
        page.click("Install")
        page.control("Cancel")
    page.wait(
        lambda: "a warning came up after your click" in page.text and "3 packages" in page.text
    )
    assert "<td>sympy</td><td>1.12</td><td>1.14</td>" in page.html
    assert "algebra 1.0" in page.text and "MB." in page.text
    assert index.sent("sympy-1.14") < 3_000_000 and not (kernel_venv.site / "torch").exists()
    page.click("Install")
    page.wait("Restart the kernel")


def test_the_card_has_a_line_for_each_gpu_package(start, kernel_venv, pascal):
    site = Site(kernel_venv.site).add_torch("2.8.0", "cu126")
    site.add("good", {"good/_C.so": library("sm_60")}).add("new", {"new/_C.so": library("sm_80")})
    page = start()
    page.run(QUICK)
    page.wait("is installed and fits")
    assert "! new 1.0 has no code for your" in page.unfolded and "gw-fix" in page.html
    assert "✓ good 1.0" in page.text
    page.set("Options", True)
    page.set("Upgrade to the newest", True)
    page.control("Install torch 2.14.1 (CUDA 12.6)")


@pytest.mark.slow
def test_a_projects_packages_and_its_file_have_controls(
    start, kernel_venv, index, tmp_path, monkeypatch
):
    for name in ("numpy", "tqdm", "timm"):
        index.add(name, "2.2.0")
    index.add_torch("2.6.0", "cpu")
    put_torch(kernel_venv, "2.6.0", "cpu")
    project = tmp_path / "pyproject.toml"
    project.write_text('[project]\nname = "p"\nversion = "1"\n[tool.uv]\n')
    (tmp_path / "uv.lock").touch()
    (tmp_path / "requirements.txt").write_text("timm\ntqdm\nown @ git+https://example.org/own\n")
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(kernel_venv.prefix))
    page = start()
    page.run(QUICK)
    page.set("Write the choice", True)
    page.control("Write it")
    assert "torch==2.6.0" in page.html.partition("gw-difference")[2] and "--" not in page.html
    page.click("Write it")
    page.wait("The choice was written")
    assert "torch==2.6.0" in project.read_text()

    page.run(QUICK)
    page.set("Take the versions", "requirements.txt")
    page.wait("lists other packages (3)")
    page.set("Install the project's other", True)
    page.wait(lambda: "<td>tqdm</td>" in page.html)
    assert "line 3 was left out" in page.text


@pytest.mark.slow
def test_a_card_that_is_too_new_is_offered_a_nightly_build(start, index, driver):
    driver([("NVIDIA GeForce RTX 7090", "14.0")], "580.95", "13.0")
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cu124")
    torch_wheel(index.folder / "whl/nightly/cu130", "2.17.0.dev20261201", "cu130", "sm_140")
    page = start()
    page.run(QUICK)
    page.click("Use a nightly build")
    page.control("Install torch 2.17.0.dev20261201")


def test_a_protected_environment_leads_to_a_new_one(start, kernel_venv, full_index):
    for path in (kernel_venv.site, kernel_venv.prefix):
        path.chmod(0o555)
    page = start()
    page.run("import os; os.access = lambda *a, **k: False; x = 1")
    for folder in ("torch-env", "torch-env-2"):  # the second project leaves the first one's alone
        page.run(QUICK)
        page.click("Use a new environment")
        page.wait(f"It goes into ~/{folder}.")
        assert "variables" not in page.text
        (Path.home() / folder).mkdir()


def test_colab_draws_in_the_cell_and_gets_its_own_restart_button(start, pascal):
    page = start()
    page.run("type(get_ipython()).__module__ = 'google.colab._shell'")
    page.run(f"{QUICK} --torch 2.6.0")
    assert page.buttons == ["Install torch 2.6.0 (CUDA 12.4)", "Options"]
    page.click("Install")
    shown = page.wait(
        lambda: page.outputs[-1]["data"].get("application/vnd.colab-display-data+json")
    )
    assert "torch" in shown["pip_warning"]["packages"] and shown["id"] and not page.comms


@pytest.mark.slow
def test_a_button_looks_at_the_disk_again_before_it_acts(start, kernel_venv, index):
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cpu")
    put_torch(kernel_venv, "2.5.1", "cpu")
    index.add_torch("2.7.1", "cpu")
    page, elsewhere = start(), start()
    page.run("type(get_ipython()).__module__ = 'google.colab._shell'")  # no form follows the disk
    page.run(f"{QUICK} --torch 2.6.0 --variant cpu")
    assert elsewhere.run(f"{QUICK} --torch 2.6.0 --yes") == "ok"
    page.click("Install")
    page.wait(lambda: "the click did nothing" in page.text and "✓ 2.6.0 (CPU)" in page.text)

    page.run("%gpu_undo")
    page.wait("brings back torch 2.5.1")
    assert elsewhere.run(f"{QUICK} --torch 2.7.1 --yes") == "ok"
    page.click("Undo")
    page.wait(lambda: "the click did nothing" in page.text and "back torch 2.6.0" in page.text)
    assert kernel_venv.torch_version() == "2.7.1+cpu"


def test_files_that_windows_locks_are_replaced_after_the_restart(start, kernel_venv, full_index):
    put_torch(kernel_venv, "2.5.1", "cpu")
    page = start()
    page.run(
        "import torch, pathlib\n"
        "from gpuwizard.backend import transaction as swap\n"
        "swap.LOCKS_LOADED_FILES = True\n"
        "swap.in_use = lambda files: [pathlib.Path('torch_cpu.dll')]"
    )
    page.run(f"{QUICK} --torch 2.6.0")
    page.click("Install")
    page.wait("Restart the kernel, then run %gpu_setup --yes")
    assert kernel_venv.torch_version() == "2.5.1+cpu"
    line = re.search(r"`(%gpu_setup .*?)`", page.plain)[1]
    assert start().run(line) == "ok"
    assert kernel_venv.torch_version() == "2.6.0+cpu"
