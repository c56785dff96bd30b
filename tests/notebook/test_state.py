"""What a job leaves on the screen and in the saved notebook, in a real kernel."""

import os
import re
import shutil
from pathlib import Path

import pytest

from gpuwizard.model.job import Job, Progress, Step
from gpuwizard.notebook.jobs import Work
from gpuwizard.wheels import cache
from tests.notebook.kernels import PASCAL, put_torch
from tests.standins.wheels import torch_wheel

QUICK = "%gpu_setup --no-verify --torch 2.6.0"


@pytest.fixture
def page(start, kernel_venv, index):
    put_torch(kernel_venv, "2.5.1", "cpu")
    index.add("numpy", "2.2.0")
    index.add_torch("2.6.0", "cpu", files={"torch/big": os.urandom(2_000_000)})
    return start()


def test_a_failed_test_is_remembered_after_the_restart_with_a_cure_and_undo(
    page, start, kernel_venv
):
    page.run("%gpu_setup --torch 2.6.0")
    page.click("Install")  # the stand-in cannot compute
    page.wait(lambda: page.buttons == ["Find a fix", "Undo the install", "Keep it"])
    page.click("Keep it")
    page.wait(lambda: not page.widgets)
    assert "torch 2.6.0 (CPU) is installed, but it failed its test" in page.saved

    page = start()
    page.run("%gpu_setup")
    page.wait(lambda: page.buttons == ["Find a fix", "Undo the install", "Options"])
    assert "it failed its test" in page.unfolded and "✓" not in page.unfolded
    assert "torch   ✗ torch 2.6.0 (CPU) failed its last test." in page.plain
    assert "Undo brings back torch 2.5.1 (CPU)." in page.unfolded and page.headlines == 1
    page.click("Find a fix")  # nothing mends a stand-in, and that is no all-clear
    page.control("Cancel")
    page.wait(lambda: "Cancel" not in page.buttons and "Looking" not in page.unfolded)
    assert "✓" not in page.unfolded, page.text
    page.run("%gpu_setup")
    page.click("Undo")
    page.wait("was taken back")
    assert kernel_venv.torch_version() == "2.5.1+cpu"


def test_undo_says_which_build_comes_back_and_that_it_cannot_run(
    start, kernel_venv, driver, full_index
):
    driver(**PASCAL)
    from_pypi = torch_wheel("wheels", "2.13.0", "cu130", "sm_75 sm_80", label="")
    shutil.unpack_archive(from_pypi, kernel_venv.site, "zip")
    page = start()
    assert page.run("%gpu_setup --yes --no-verify") == "ok", page.text
    page.run("%gpu_undo")
    page.wait("Undo brings back torch 2.13.0 (CUDA 13.0), which cannot run here.")
    page.click("Undo")
    page.wait("was taken back")
    assert "It cannot run here." in page.unfolded and "✓" not in page.unfolded


def test_the_stop_button_cancels_a_forms_job(page, kernel_venv):
    page.run(QUICK)
    page.wait("packages change")
    with cache.lock(Job()):  # the install waits for it
        page.click("Install")
        page.control("Cancel")
        page.manager.interrupt_kernel()
        page.wait("Cancelled. Your torch is unchanged.")
    assert kernel_venv.torch_version() == "2.5.1+cpu"
    assert page.run("1") == "ok"


def test_a_failed_download_is_one_headline_that_is_saved_and_can_be_tried_again(
    page, index, kernel_venv
):
    page.run(f"from gpuwizard.system import download; download.PAUSES = (0,)\n{QUICK}")
    page.wait("packages change")
    index.drops = {"torch-2.6.0": [0] * 99}
    page.click("Install")
    page.wait(lambda: page.buttons == ["Try again", "Options"])
    for text in (page.unfolded, page.saved):
        assert "The download stopped. Your torch is unchanged." in text
    assert page.headlines == 1 and ".whl" not in page.unfolded and ".whl" in page.saved
    index.drops = {}
    page.click("Try again")
    page.wait("Restart the kernel")
    assert kernel_venv.torch_version() == "2.6.0+cpu"


def test_a_fault_of_ours_ends_the_job_with_the_disk_and_a_log(page):
    page.faults_expected = True
    page.run(f"from gpuwizard.notebook import setup_form; setup_form.install = None\n{QUICK}")
    page.click("Install")
    page.control("Try again")
    assert "has torch 2.5.1+cpu" in page.unfolded and "Traceback" not in page.text
    assert "Traceback" in Path(re.search(r"/\S+\.log", page.unfolded)[0]).read_text()


def test_a_finished_download_gives_way_to_the_step_that_goes_on():
    work = Work()
    for event in (Step("Downloading 27 MB"), Progress(9_000_000, 27_000_000, 1e6)):
        work.job.emit(event)
    assert "9.0 MB of 27 MB" in work.meter.text
    work.job.emit(Progress(27_000_000, 27_000_000, 1e6))
    assert work.present_step == "Unpacking the files" and "27 MB" not in work.meter.text


def test_the_pin_is_set_only_by_its_tick(page, kernel_venv):
    pin = kernel_venv.prefix / "gpuwizard-constraints.txt"
    page.run(QUICK)
    page.set("Options", True)
    assert page.control("Stop other pip installs")[1]["value"] is False
    page.set("Stop other pip installs", True)
    page.click("Install torch")
    page.wait("Restart the kernel")
    assert "torch==2.6.0+cpu" in pin.read_text()


def test_the_tick_also_pins_a_torch_that_stays(page, kernel_venv):
    page.run("%gpu_setup --no-verify")
    page.set("Options", True)
    page.wait("is installed and fits")
    page.set("Stop other pip installs", True)
    page.click("Protect this torch")
    page.wait(lambda: "pinned" in page.unfolded and page.buttons == ["Options"])
    assert "torch==2.5.1+cpu" in (kernel_venv.prefix / "gpuwizard-constraints.txt").read_text()


def test_a_projects_wish_for_the_pin_and_its_own_install_are_ticks_in_the_open(page, index):
    names = [f"package{number}" for number in range(10)]
    for name in names:
        index.add(name, "1.0")
    Path("gpuwizard.toml").write_text("guard = true\n")
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = []\n[project]\nname = "paper"\nversion = "1"\n'
        f"dependencies = {['torch==2.6.0', *names]}\n"
    )
    page.run("%gpu_setup --from . --rest")
    page.wait("12 packages change")
    assert page.control("Stop other pip installs")[1]["value"] is True
    assert page.control("Install the project itself")[1]["value"] is False
    assert "11 other packages" in page.text and "package3" not in page.unfolded
    assert page.headlines == 1 and "asks for torch==2.6.0" in page.unfolded
