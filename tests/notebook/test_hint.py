"""The hint under a failing cell, in kernels that never ran %load_ext."""

import shutil
from pathlib import Path

import pytest

from gpuwizard.cli import main
from tests.notebook.kernels import PASCAL, put_torch
from tests.standins.wheels import make_wheel

CPU_BUILD = "raise AssertionError('Torch not compiled with CUDA enabled')"
LOADED = "import sys; print('gpuwizard' in sys.modules)"
PATIENT = "import gpuwizard.doctor.examine as d; d._LOOK_LIMIT = 60\n"  # the machine may be loaded


@pytest.fixture
def fresh(start, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    assert main(["enable"]) == 0
    return lambda: start(load=False)


def hint(page, cell):
    assert page.run(cell) == "error"
    return "\n".join(output["data"]["text/plain"] for output in page.outputs[1:])


def test_an_ordinary_error_loads_nothing_and_no_gpu_is_not_cured_by_an_install(fresh, kernel_venv):
    put_torch(kernel_venv, "2.6.0", "cpu")
    page = fresh()
    assert hint(page, "str = type = None; 1 / 0") == ""
    page.run(LOADED)
    assert page.plain.strip() == "False"
    for _ in range(2):  # from the start-up file, and then from the extension
        said = hint(page, PATIENT + CPU_BUILD)
        assert len(said.splitlines()) == 2 and "has none" in said and "%gpu_setup" not in said
    assert "`%pip install soundfile`" in hint(
        page, "raise OSError('No audio backend is available')"
    )


def test_it_names_the_magic_that_cures_this_machine(fresh, kernel_venv, driver):
    driver(**PASCAL)
    put_torch(kernel_venv, "2.6.0", "cpu")
    said = hint(fresh(), PATIENT + CPU_BUILD)
    assert "GTX 1080 Ti" in said and "%gpu_setup --yes --torch 2.6.0 --variant cu" in said


def test_it_can_be_switched_off_before_it_is_loaded_and_the_cell_magic_needs_no_loading(fresh):
    page = fresh()
    page.run("%config GpuWizard.hints = False")
    assert hint(page, CPU_BUILD) == ""
    page = fresh()
    assert page.run("%%gpu_doctor\n{x} $y on my RTX 3060:\n  CUDA out of memory.") == "ok"
    assert "RTX 3060" in page.html and "smaller batch" in page.plain
    assert "before you post it" in page.html


def put_package(venv, name, version, **modules):
    """Lay a made-up package over the one that is there, as an install does."""
    for old in [*venv.site.glob(f"{name}-*.dist-info"), venv.site / name]:
        shutil.rmtree(old, ignore_errors=True)
    files = {f"{name}/{module}.py": source for module, source in modules.items()}
    shutil.unpack_archive(make_wheel("wheels", name, version, files), venv.site, "zip")


def test_real_torchs_errors_get_the_hint_that_fits_and_typing_mistakes_get_none(
    fresh, kernel_venv, real_torch
):
    (kernel_venv.site / "real.pth").write_text(str(real_torch.site))
    page = fresh()
    assert page.run(PATIENT + "import torch") == "ok"
    assert "shapes or types" in hint(page, "torch.ones(2, 3) @ torch.ones(2, 3)")
    assert "has none" in hint(page, "torch.ones(1).cuda()")
    for mistake in (
        "oops + 1  # CUDA is not available",
        "torch.ones(1, dtpye=int)",
        "torch.nn.linear(3, 2)",
    ):
        assert "install" not in hint(page, mistake).lower().replace("no fault of the install", "")
    assert page.run("%gpu_doctor") == "ok"
    assert "No problem was found" in page.plain


@pytest.mark.parametrize("version_line", ["", "__version__ = '{}'"])
def test_any_package_that_was_replaced_under_the_kernel_needs_a_restart(
    fresh, kernel_venv, version_line
):
    put_torch(kernel_venv, "2.6.0", "cpu")
    put_package(kernel_venv, "paint", "1.0", __init__=version_line.format("1.0"), util="")
    page = fresh()
    page.run("import paint.util")
    new = {"util": "is_path = 1", "font": "from paint.util import is_path"}
    put_package(kernel_venv, "paint", "2.0", __init__=version_line.format("2.0"), **new)
    assert "Restart the kernel" in hint(page, "import paint.font")
    page.run("%gpu_doctor")
    assert "still holds what it loaded of paint" in page.plain


def test_a_package_that_came_after_a_library_had_looked_for_it_needs_a_restart(fresh, kernel_venv):
    looks = "import importlib.util\nFOUND = importlib.util.find_spec('speedup')\n"
    needs = "def train():\n    if not FOUND:\n        raise ImportError('This requires speedup.')"
    put_package(kernel_venv, "trainer", "1.0", __init__=looks + needs)
    page = fresh()
    assert "Restart" not in hint(page, "import trainer; trainer.train()")
    put_package(kernel_venv, "speedup", "1.0", __init__="")
    assert "speedup was installed after trainer had looked" in hint(page, "trainer.train()")


def test_an_extension_that_is_imported_before_torch_is_told_so(fresh, kernel_venv):
    put_torch(kernel_venv, "2.6.0", "cpu")
    put_package(kernel_venv, "fastops", "1.0", __init__="import ctypes; ctypes.CDLL('libc10.so')")
    assert "Import torch first" in hint(fresh(), "import fastops")


def test_a_file_of_our_name_in_the_working_folder_is_not_run(fresh, kernel_venv):
    put_torch(kernel_venv, "2.6.0", "cpu")
    Path("gpuwizard.py").write_text("open('ran', 'w')")
    page = fresh()
    page.run("import os; print(os.path.exists('gpuwizard.py'))")
    assert page.plain.strip() == "True"
    assert "smaller batch" in hint(page, "raise RuntimeError('CUDA out of memory.')")
    page = fresh()
    assert page.run("%%gpu_doctor\nCUDA out of memory.") == "ok"
    assert not Path("ran").exists()
