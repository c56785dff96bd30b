"""Faults from public reports, with the real packages from the real index."""

import os

import pytest

from tests.conftest import OUTSIDE


@pytest.fixture(autouse=True)
def real_index(monkeypatch, index):
    """It comes after the stand-in, which stays PyTorch's index."""
    use_real_index(monkeypatch)


def use_real_index(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name, value in OUTSIDE.items():
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.setenv(name, value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "code", "cure"),
    [
        ("flask==2.0.3 werkzeug==3.0.1", "import flask", {"werkzeug": "2.3.8"}),
        ("tensorboardX==2.1 protobuf==4.21.12", "import tensorboardX", {"protobuf": "3.20.3"}),
        ("pillow==10.4.0", "from PIL import Image; Image.ANTIALIAS", {"pillow": "9.5.0"}),
    ],
)
def test_a_real_fault_is_cured_and_undone(clinic, broken, code, cure):
    clinic.installer = "pip"
    clinic.venv.pip("install", "--no-compile", *broken.split())
    before = clinic.packages
    found = clinic.fix(code, "--yes")
    assert found["changes"] == cure and found["cure"]["tried"], found["said"]
    clinic.venv.run("-c", code)
    clinic.undo()
    assert clinic.packages == before


@pytest.mark.heavy
def test_gpu_packages_beside_a_cuda_13_torch_are_cured_without_moving_it(clinic, driver):
    """ctranslate2 opens CUDA 12's cuBLAS by name, and onnxruntime overwrites onnxruntime-gpu."""
    clinic.installer = "pip"
    install = ("install", "--no-compile")
    clinic.venv.pip(*install, "torch==2.14.1", "ctranslate2==4.9.5", "onnxruntime-gpu==1.32.0")
    clinic.venv.pip(*install, "onnxruntime==1.32.0")
    driver([("NVIDIA A100", "8.0")], "580.95", "13.0")
    found = clinic.fix(None, "--yes")
    assert found["changes"].keys() >= {"nvidia-cublas-cu12", "onnxruntime", "onnxruntime-gpu"}
    assert "torch" not in found["changes"] and "import torch" in found["said"]
    clinic.venv.run("-c", "import torch, ctranslate2, ctypes; ctypes.CDLL('libcublas.so.12')")
    providers = "import onnxruntime; print(onnxruntime.get_available_providers())"
    assert "CUDAExecutionProvider" in clinic.venv.run("-c", providers)
