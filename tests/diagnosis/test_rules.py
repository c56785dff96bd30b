import re
import subprocess
import sys
from typing import get_args

import pytest

from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.obstacle import obstacle
from gpuwizard.model.codes import Code
from gpuwizard.model.snapshot import Snapshot
from tests.conftest import ROOT
from tests.diagnosis.asking import CAUSES, advice, hint_for
from tests.values import Evidence, Gpu, Installed, Machine, replace

T4 = Gpu("nvidia", "Tesla T4", "7.5")
HEALTHY = Machine("linux", arch="x86_64", python="3.11", driver="570.86.10", gpus=(T4,))
WINDOWS = {"os": "windows"}
NO_GPU = {"gpus": (), "driver": None}
TOOLKIT = {"env": {"LD_LIBRARY_PATH": "/opt/tools/lib:/usr/local/cuda-12.1/lib64"}}
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."
NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
NO_NVML = "UserWarning: Can't initialize NVML"
UNAVAILABLE = "torch.cuda.is_available() returns False"
MAC = {"os": "macos", "arch": "arm64", "driver": None, "gpus": (Gpu("apple"),)}
LINKER = "libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_4"


def card(capability, vendor="nvidia", **more):
    return {"gpus": (Gpu(vendor, None, capability),), **more}


def case(error=None, machine=(), torch="2.6.0+cu124", beside=(), seen=(), **installed):
    """A healthy machine, but for what is given."""
    packages = {**({"torch": torch} if torch != "absent" else {}), **dict(beside)}
    return Snapshot(
        replace(HEALTHY, **dict(machine)),
        Installed(packages=packages, **installed),
        error,
        Evidence(**dict(seen)),
    )


def errors(snapshot, **more):
    return [found.code for found in diagnose(snapshot, **more) if found.severity == "error"]


BROKEN = {
    "arch-too-new": [
        case(machine=card("12.0")),
        case(machine=card("12.0"), torch="2.7.0.dev20250101+cu126"),
        case(machine=card("8.6"), torch=None, torch_cuda="10.2"),
        case(machine=card("8.6"), torch="1.7.1", torch_archs=("sm_70", "compute_70")),
        case(NO_KERNEL, card("12.0"), torch=None),
        case("nvrtc: error: invalid value for --gpu-architecture", card("12.1"), "2.9.0+cu128"),
        case(machine=card("9.0"), torch="1.0.1", torch_cuda="10.0"),
        case("cuFFT error: CUFFT_INTERNAL_ERROR", card("8.9"), "1.13.1+cu117"),
        case("cublas runtime error : the GPU program failed to execute", card("8.0"), None),
        case(NO_KERNEL, card("12.0", env={"CUDA_VISIBLE_DEVICES": "3"})),
    ],
    "arch-too-old": [
        case(NO_KERNEL, {"gpus": (Gpu("nvidia", "GeForce GT 635M"),)}, None),
        case(machine=card("6.1"), torch="2.8.0+cu128"),
        case(machine=card("3.5"), torch="1.8.1", manager="conda"),
        case(NO_KERNEL, card("5.2"), torch=None),
        case("HIP error: invalid device function", card("gfx803", "amd"), "2.5.1+rocm6.2"),
    ],
    "driver-too-old": [
        case("ImportError: ext.so: undefined symbol: cuTensorMapEncodeTiled"),
        case(torch="2.12.0+cu130"),
        case("No CUDA GPUs are available", {"driver": "470.82.01"}),
        case("The NVIDIA driver on your system is too old (found version 11040)", {"driver": None}),
    ],
    "cpu-build": [
        case("AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'", torch=None),
        case(UNAVAILABLE, {"gpus": None, "driver": None}, "2.6.0+cpu"),
        case("libcudart.so.12: cannot open shared object file", torch="2.6.0+cpu"),
        case(torch="2.6.0+cpu"),
        case(machine=WINDOWS, torch="2.6.0"),
        case(NO_CUDA, {"env": {"CUDA_VISIBLE_DEVICES": "1"}}, torch="2.1.0", manager="conda"),
        case("xFormers can't load C++/CUDA extensions", torch="2.6.0+cpu"),
    ],
    "wrong-vendor": [
        case(NO_DRIVER, card("gfx1030", "amd", driver=None), None),
        case("RuntimeError: No HIP GPUs are available", torch=None),
        case("Attempting to deserialize object on a CUDA device", MAC, "2.6.0"),
        case(NO_DRIVER, card("gfx1100", "amd", driver=None)),
        case(torch="2.5.1+rocm6.2"),
        case(NO_CUDA, card(None, "apple", os="macos", arch="arm64"), "2.6.0"),
    ],
    "jetson-build": [
        case(machine=card("8.7", arch="aarch64", jetpack="6.1"), torch="2.5.1"),
        case(UNAVAILABLE, card("7.2", arch="aarch64", driver=None), None),
    ],
    "companion-mismatch": [
        case("ImportError: libtorch_cuda_cu.so: cannot open shared object file"),
        case("Failed to load image Python extension", beside={"torchvision": None}),
        case("operator torchvision::nms does not exist", WINDOWS, "2.6.0", {"torchvision": "0.19"}),
        case(beside={"torchvision": "0.19.1"}),
        case(beside={"torchvision": "0.21.0+cu118"}),
        case("RuntimeError: operator torchvision::nms does not exist"),
        case("flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorC2Ev"),
        case("OSError: libcudart.so.13: cannot open shared object file"),
        case('File "/env/site-packages/torchvision/a.py", line 1, in <module>\n' "AttributeError: module 'torch.library' has no attribute 'register_fake'"),
        case(seen={"device": "cuda", "companion_errors": {"torchaudio": "OSError: odd"}}),
    ],
    "numpy-abi": [
        case("TypeError: expected np.ndarray (got numpy.ndarray)", beside={"numpy": "1.24.0"}),
        case(torch="2.2.2+cu121", beside={"numpy": "2.0.1"}),
        case("UserWarning: Failed to initialize NumPy: _ARRAY_API not found", WINDOWS, "2.3.1"),
    ],
    "cuda-libs-mismatch": [
        case("CUDNN_STATUS_NOT_INITIALIZED", beside={"nvidia-cudnn-cu13": "9.13"}),
        case("ImportError: libcusparseLt.so.0: cannot open shared object file"),
        case("libtorch_cuda.so: undefined symbol: ncclCommSplit"),
        case(LINKER, beside={"nvidia-nvjitlink-cu12": "12.1.105"}),
        case("CUDNN_STATUS_NOT_INITIALIZED", beside={f"nvidia-cudnn-cu{n}": "9.1" for n in (11, 12)}),
    ],
    "library-shadowed": [
        case(LINKER, TOOLKIT),
        case("CUBLAS_STATUS_NOT_INITIALIZED when calling cublasCreate", TOOLKIT),
        case("/usr/local/cuda/lib64/libcudnn_ops.so.9: undefined symbol: _Zfoo"),
        case("torch/lib/libtorch_python.so: undefined symbol: _ZN3c104impl4thingEv"),
        case(r"[WinError 127] Error loading C:\e\torch\lib\cublas64_12.dll", WINDOWS),
    ],
    "host-library": [
        case(r"[WinError 126] Error loading torch\lib\shm.dll", WINDOWS, "2.3.0"),
        case("/usr/bin/ld: cannot find -lcuda"),
        case("torch/lib/libtorch_global_deps.so: cannot open shared object file"),
        case("libtorch_cpu.so: undefined symbol: iJIT_IsProfilingActive"),
        case("libstdc++.so.6: version `GLIBCXX_3.4.30' not found"),
        case("OSError: libmpi_cxx.so.40: cannot open shared object file"),
        case(r'[WinError 126] Error loading "C:\e\torch\lib\fbgemm.dll"', WINDOWS),
    ],
    "openmp-clash": [case("OMP: Error #15: Initializing libiomp5md.dll", WINDOWS, "2.6.0")],
    "msvc-runtime": [
        case(r"[WinError 1114] Error loading torch\lib\c10.dll", WINDOWS),
        case(r"Error loading torch\lib\c10.dll or one of its dependencies", WINDOWS),
    ],
    "no-gpu": [case(NO_DRIVER, NO_GPU), case(NO_CUDA, NO_GPU, "2.6.0+cpu")],
    "gpu-hidden": [
        case(NO_NVML, {"container": True}),
        case("CUDA driver initialization failed", {"container": True}),
        case("No XPU devices are available", {"gpus": (Gpu("intel", "Arc B580"),)}, "2.6.0+xpu"),
        case("| No MIG devices found |"),
        case(NO_DRIVER, {"gpus": None, "driver": None, "env": {"SLURM_JOB_ID": "7"}}),
        case(machine={"env": {"CUDA_VISIBLE_DEVICES": ""}}),
        case(machine={"container": True, "env": {"NVIDIA_DRIVER_CAPABILITIES": "utility"}}),
        case(machine={**NO_GPU, "platform": "kaggle"}),
        case(machine={**NO_GPU, "gpu_partitions": ("a100",)}),
        case(NO_DRIVER, {**NO_GPU, "container": True}),
        case("Failed to initialize NVML: Unknown Error", {"container": True}),
        case("RuntimeError: No CUDA GPUs are available"),
    ],
    "no-driver": [case(NO_DRIVER, {"driver": None}), case(machine={"driver_fault": "no-driver"})],
    "driver-mismatch": [
        case("Failed to initialize NVML: Driver/library version mismatch"),
        case(machine={"cuda_init": 803}),
    ],
    "driver-stuck": [
        case("CUDA unknown error"),
        case("Xid 79, GPU has fallen off the bus"),
        case("Unexpected error from cudaGetDeviceCount(). Error 101: invalid device ordinal"),
    ],
    "fabric-manager": [case("Error 802: system not yet initialized")],
    "wrong-environment": [
        case("ModuleNotFoundError: No module named 'torch'"),
        case(NO_CUDA),
        case(torch="absent", seen={"pip_torch": "2.6.0"}),
        case(seen={"torch_origin": "user-site", "hidden_torch": "2.8.0", "device": "cpu"}),
    ],
    "stale-kernel": [
        case("ValueError: module functions cannot set METH_CLASS or METH_STATIC"),
        case("operator torchvision::nms does not exist", imported_torch="2.5.1+cu124"),
        case(imported_torch="2.6.0+cpu"),
    ],
    "torch-replaced": [case(torch="2.6.0+cpu", previous_torch="2.6.0+cu124")],
    "no-torch": [case(torch="absent"), case("No module named 'torch'", torch="absent")],
    "no-matching-wheel": [
        case("ERROR: the file is not a supported wheel on this platform", torch="absent"),
        case("ERROR: No matching distribution found for torch==1.9.0", torch="absent"),
        case(machine={"python_bits": 32}, torch="absent"),
    ],
    "fork-after-cuda": [
        case("RuntimeError: Cannot re-initialize CUDA in forked subprocess."),
        case("Caught RuntimeError in DataLoader worker process 0.\nCUDA error: initialization error"),
    ],
    "nccl-transport": [
        case("NCCL INFO Call to connect returned No route to host"),
        case("NCCL INFO libnccl-net.so: cannot open shared object file\nncclSystemError"),
        case("NCCL WARN Call to ibv_reg_mr failed"),
        case("NCCL error: unhandled system error", {"shm_mb": 64}),
    ],
    "shared-memory": [case("DataLoader worker (pid 7) is killed by signal: Bus error.")],
    "torch-fails": [case(seen={"torch_error": "SystemError: something new"})],
}  # fmt: skip
EVERY = [(code, snapshot) for code, snapshots in BROKEN.items() for snapshot in snapshots]


@pytest.mark.parametrize(("code", "snapshot"), EVERY)
def test_the_root_cause_comes_first_with_evidence_and_a_fix(code, snapshot):
    first = diagnose(snapshot)[0]
    assert (first.code, first.severity) == (code, "error")
    assert first.evidence and first.fix


@pytest.mark.parametrize(
    ("snapshot", "remarks"),
    [
        (case(), []),
        (case(imported_torch="2.6.0"), []),
        (case(machine=card("8.9")), ["has-code"]),
        (case(machine={"driver": "535.54.03"}), ["minor-version"]),
        (case(seen={"nvcc": "11.8"}), ["nvcc-differs"]),
        (case(machine=NO_GPU, torch="2.6.0+cpu"), ["no-gpu"]),
        (case(machine=NO_GPU, seen={"device": "cpu"}), ["no-gpu"]),
        (case(previous_torch="2.5.1+cu124"), ["torch-replaced"]),
        (case(machine={"shm_mb": 64}), ["shared-memory"]),
        (case(machine={"env": {"LOADEDMODULES": "gcc/12:cuda/12.2"}}), ["environment-module"]),
        (case(seen={"device": "cuda", "shadowed": {"libnccl.so.2": "/x"}}), ["library-shadowed"]),
        (case(machine={"gpus": None, "driver": None}), ["unsettled"]),
        (case("dlerror: libcudnn.so.8: cannot open shared object file"), ["harmless-warning"]),
        (Snapshot(), ["unsettled"]),
        (case(UNAVAILABLE, MAC, "2.6.0"), ["false-warning"]),
        (case(NO_NVML, card("gfx1100", "amd", driver=None), "2.5.1+rocm6.2"), ["unsettled"]),
        (
            case("Failed to load image Python extension", beside={"torchvision": "0.21.0"}),
            ["harmless-warning"],
        ),
        (
            case(
                "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1.",
                card("12.1", arch="aarch64", driver="580.95.05"),
                "2.9.0+cu130",
            ),
            ["false-warning", "has-code"],
        ),
    ],
)
def test_what_is_unknown_or_only_looks_wrong_is_no_error(snapshot, remarks):
    assert errors(snapshot) == []
    assert [found.code for found in diagnose(snapshot)] == remarks


def test_a_required_gpu_makes_its_absence_an_error():
    assert errors(case(machine=NO_GPU, torch="2.6.0+cpu"), require_gpu=True) == ["no-gpu"]


def test_a_broken_driver_comes_before_what_an_install_would_cure():
    snapshot = case(None, {"driver_fault": "driver-stuck"}, "2.6.0+cpu", previous_torch="2.5.1")
    assert errors(snapshot) == ["driver-stuck", "cpu-build"]


def test_the_cure_names_the_smallest_change_that_runs():
    first = diagnose(case(machine=card("6.1"), torch="2.8.0+cu128"))[0]
    assert (str(first.remedy.torch), first.remedy.variant) == ("2.8.0", "cu126")
    assert "torch 2.8.0 (CUDA 12.6)" in first.fix


@pytest.mark.parametrize(
    ("system", "words"),
    [
        ({}, "ubuntu-drivers"),
        (WINDOWS, "restart Windows"),
        ({"wsl": True}, "never inside WSL"),
        ({"container": True}, "the host that runs this container"),
        ({"jetpack": "6.2"}, "nvidia-jetpack"),
    ],
)
def test_the_fix_is_for_this_system(system, words):
    assert words in advice(obstacle(replace(HEALTHY, driver_fault="no-driver", **system)))


def test_a_machine_with_a_working_gpu_or_none_has_no_obstacle():
    assert obstacle(HEALTHY) is None
    assert obstacle(replace(HEALTHY, container=True, **NO_GPU)) is None


def test_a_machine_that_is_in_order_does_not_load_the_causes():
    code = (
        "import sys\n"
        "import gpuwizard.choose.chooser\n"
        "from gpuwizard.diagnosis.obstacle import obstacle\n"
        "from gpuwizard.model.snapshot import Gpu, Machine\n"
        "assert not obstacle(Machine(gpus=())) and not obstacle(Machine(gpus=(Gpu('nvidia'),)))\n"
        "assert 'gpuwizard.diagnosis.causes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_entry_that_shadows_is_named():
    evidence = diagnose(case(LINKER, TOOLKIT))[0].evidence
    assert "LD_LIBRARY_PATH has /usr/local/cuda-12.1/lib64." in evidence


def test_text_from_a_snapshot_never_reaches_a_command():
    odd = "1.0; echo odd"
    snapshot = case(
        f"ImportError: {odd}",
        {"gpus": (Gpu("nvidia", odd, "12.0"),), "gpu_partitions": (odd,)},
        beside={"torchvision": odd},
        seen={"unmet": {f"nvidia-{odd}": odd}},
        previous_torch=odd,
    )
    findings = diagnose(snapshot)
    assert len(findings) > 1
    assert not [found for found in findings if "odd" in advice(found) + str(found.remedy)]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (NO_CUDA, "cpu-build"),
        (NO_DRIVER, "no-driver"),
        ("Cannot re-init\nialize CUDA in\n   forked subprocess", "fork-after-cuda"),
        ("Quadro K80 with CUDA capability sm_37 is not compatible with the current PyTorch "
         "installation. It supports CUDA capabilities sm_50 sm_60.", "arch-too-old"),
        ("ZeroDivisionError: division by zero", None),
        ("No module named 'torchmetrics'", None),
        ("ImportError: libGL.so.1: cannot open shared object file", None),
        ("torch.OutOfMemoryError: CUDA out of memory.", "out-of-memory"),
    ],
)  # fmt: skip
def test_a_hint_needs_only_the_error_and_is_silent_on_others(text, code):
    assert getattr(hint_for(text), "code", None) == code


def test_the_troubleshooting_page_has_one_entry_for_each_code():
    codes = {cause.code for cause in CAUSES} | {*BROKEN, "gpu-busy"}
    codes |= {"interrupted-install", "busy", "guard-broken", "guard-outdated"}  # the environment's
    codes |= {"package-fails", "package-warning", "smoke-failed"}
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    assert sorted(re.findall(r"^### `(.+)`", page, re.MULTILINE)) == sorted(codes)


def test_that_page_names_the_codes_of_the_other_commands_too():
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    assert [code for code in get_args(Code) if f"`{code}`" not in page] == []
