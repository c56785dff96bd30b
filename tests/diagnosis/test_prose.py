"""Facts that stand anywhere in a paste, and fixes that work where the fault is."""

import pytest

from gpuwizard.diagnosis.paste import interpreter_in, parse_paste
from gpuwizard.diagnosis.privacy import report
from gpuwizard.doctor.examine import doctor, read_paste
from gpuwizard.model.problem import all_clear
from gpuwizard.model.request import Request
from tests.diagnosis.asking import first
from tests.pastes import SMI

NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."
NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
EMBEDDED = r"C:\Users\Ana Lima\Comfy\python_embeded"


@pytest.mark.parametrize(
    ("said", "targets"),
    [
        ("I have a 5070 Ti.", ["12.0"]),
        ("GPU: rtx3060ti", ["8.6"]),
        ("It works on my RTX 3090, but fails on the Tesla K80.", ["3.7"]),
        ("We train on 8x A100.", ["8.0"]),
        ("Radeon RX 6700XT here", ["gfx1031"]),
        ("The model requires an H100.", []),
        ("I use a 1080x720 image, with 4090 steps.", []),
    ],
)
def test_a_card_is_read_from_a_sentence_about_this_machine(said, targets):
    assert [gpu.target for gpu in parse_paste(f"{said}\n{NO_KERNEL}").machine.gpus or ()] == targets


@pytest.mark.parametrize(
    ("said", "error", "code", "advice"),
    [
        ("My card is a Radeon RX 7800 XT, on Ubuntu.", NO_DRIVER, "wrong-vendor", "/rocm"),
        ("I run it in Docker.", NO_DRIVER, "gpu-hidden", "--gpus all"),
        ("It runs on Kubernetes.", NO_DRIVER, "gpu-hidden", "`nvidia.com/gpu: 1`"),
        ("It runs on Kubernetes.", "RuntimeError: No HIP GPUs are available", "gpu-hidden", "`amd.com/gpu: 1`"),
        ("I run it with Apptainer.", NO_DRIVER, "gpu-hidden", "add --nv."),
        ("I am on Google Colab.", NO_DRIVER, "gpu-hidden", "Change runtime type"),
        ("I don't have a GPU.", NO_CUDA, "no-gpu", "Use the CPU"),
        ("MacBook Air M2", NO_CUDA, "wrong-vendor", '"mps"'),
        ("", NO_DRIVER, "no-driver", "lspci"),
        ("", "RuntimeError: Torch is not able to use GPU", "gpu-hidden", "torch.version.cuda"),
        ("RX 6650 XT on Linux", "RuntimeError: HIP error: invalid device function", "arch-too-new", "=10.3.0"),
        ("Radeon 780M on Linux", "RuntimeError: HIP error: invalid device function", "arch-too-new", "=11.0.0"),
        ("GTX 1060, torch 2.8.0+cu128", NO_KERNEL, "arch-too-old", "torch==2.8.0+cu126"),
        ("Intel Arc B580, torch 2.8.0+xpu", "UserWarning: XPU device count is zero!", "gpu-hidden", "compute runtime"),
        ("RTX 3060, Windows 11, torch 2.5.1", "RuntimeError: CUDA out of memory.", "out-of-memory", "batch"),
    ],
)  # fmt: skip
def test_what_was_said_decides_the_cause_and_the_fix(said, error, code, advice):
    found = first(f"{said}\n{error}")
    assert (found.code, advice in found.fix) == (code, True), found


def test_what_a_tool_printed_outranks_what_a_person_said():
    gpus = parse_paste(f"My friend has an RTX 5090.\n{SMI}").machine.gpus
    assert [gpu.capability for gpu in gpus] == ["8.0", "6.1"]


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        (rf"{EMBEDDED}\Lib\site-packages\torch", rf'"{EMBEDDED}\python.exe"'),
        (r"D:\app\venv\lib\site-packages\torch", r"D:\app\venv\Scripts\python.exe"),
        (r"D:\conda\envs\lab\lib\site-packages\torch", r"D:\conda\envs\lab\python.exe"),
        ("/data/ana/env/lib/python3.11/site-packages/torch", "/data/ana/env/bin/python"),
        ("/home/ana/.local/lib/python3.10/site-packages/torch", "python3.10"),
        ("/tmp/$(odd)/lib/python3.11/site-packages/torch", "python"),
    ],
)
def test_the_python_is_the_one_in_the_traceback(folder, command):
    assert interpreter_in(f'File "{folder}/cuda.py", line 1').command == command


def test_the_fix_is_aimed_at_that_python_on_screen_and_at_none_in_the_report():
    text = f'My RTX 5080.\nFile "{EMBEDDED}\\Lib\\site-packages\\torch\\cuda.py", line 1\n{NO_CUDA}'
    diagnosis = doctor(Request(), paste=text)
    found = diagnosis.findings[0]
    assert rf'"{EMBEDDED}\python.exe" -m pip install torch==' in found.fix
    assert found.remedy.python == rf"{EMBEDDED}\python.exe"
    shared = report(diagnosis.snapshot, diagnosis.findings)
    assert "`python -m pip install torch==" in shared and "Lima" not in shared
    assert "Lima" not in str(read_paste(text).to_json())


def test_two_copies_of_nccl_as_on_colab_are_no_fault():
    listing = "nvidia-nccl-cu12==2.28.9\nnvidia-nccl-cu13==2.31.2\ntorch==2.11.0+cu128\n"
    smi = "GPU 0: Tesla T4 (UUID: GPU-1)\nDriver Version: 580.82.07"
    assert all_clear(doctor(Request(), paste=f"{listing}\n{smi}").findings)


def test_missing_libraries_get_a_command_that_reinstalls_and_no_plain_install():
    found = first("torch 2.6.0+cu124\nImportError: libcudnn.so.9: cannot open shared object file")
    assert (found.remedy, "--force-reinstall torch==2.6.0+cu124" in found.command) == (None, True)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("GTX 1070. I ran pip install torch and got 2.11.0+cu130.", ["arch-too-old"]),
        ("2.9.1+cu130 13.0 False\nRTX 3060, driver 535", ["driver-too-old"]),
        ("I switched from a GTX 1080 to an RTX 5080, torch 2.7.1+cu128. I used to get no kernel image is available. Now:\nRuntimeError: mat1 and mat2 shapes cannot be multiplied", ["program-error"]),
        ("Failed to initialize NVML: Driver/library version mismatch\n$ sudo reboot\nImportError: libGL.so.1: cannot open", ["driver-mismatch", "unsettled"]),
    ],
)  # fmt: skip
def test_what_holds_now_is_read_and_the_last_error_is_never_passed_over(text, codes):
    findings = doctor(Request(), paste=text).findings
    assert [each.code for each in findings if each.severity != "note"] == codes


def test_a_fault_that_the_judge_and_the_error_both_show_is_told_once():
    found = first(
        "RuntimeError: operator torchvision::nms does not exist\ntorch 2.8.0\ntorchvision 0.21.0"
    )
    assert "torchvision 0.21.0" in found.summary and len(found.evidence) == 2
