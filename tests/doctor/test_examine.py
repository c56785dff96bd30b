"""Real environments, broken on purpose. Only the driver and the tiny wheels are stand-ins."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.diagnosis.privacy import report
from gpuwizard.doctor.examine import doctor
from gpuwizard.model.environment import Kernel, Raised
from gpuwizard.model.problem import BadInput, all_clear
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot_text import one_line
from gpuwizard.probe import evidence
from tests.conftest import OUTSIDE, Venv
from tests.pastes import COLLECT_ENV, HEALTHY
from tests.standins.wheels import make_wheel, torch_wheel

# Just enough of torch for the doctor's first tensor.
COMPUTES = """
from unittest.mock import MagicMock
from torch import version
__version__ = version.__version__
ones, nn, backends = MagicMock(), MagicMock(), MagicMock()
"""
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"


def examined(venv, **options):
    return doctor(Request(python=str(venv.python), **options))


def errors(diagnosis):
    return [found.code for found in diagnosis.findings if found.severity == "error"]


def cause(diagnosis):
    first = diagnosis.findings[0]
    assert first.severity == "error", diagnosis
    return first.code, " ".join([first.summary, *first.evidence, first.fix, first.command or ""])


def library(path, source="int nothing;", *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", path, f"-Wl,-soname,{path.name}", "-xc", "-"]
    subprocess.run([*command, "-xnone", *flags], input=source, text=True, check=True)
    return path


def unpack(venv, *wheels):
    for wheel in wheels:
        shutil.unpack_archive(wheel, venv.site, "zip")


def small_torch(venv, code=COMPUTES, release="2.6.0", variant="cpu", files=(), **more):
    files = {"torch/__init__.py": code, **dict(files)}
    unpack(venv, torch_wheel("wheels", release, variant, "sm_75", files=files, **more))


@pytest.fixture
def in_kernel(venv, monkeypatch):
    """Asks the doctor as a kernel of `venv` would."""

    def ask(**known):
        monkeypatch.setattr(evidence, "_TOOL_LIMIT", 60)
        from gpuwizard.choose import target

        probe = target.probe_environment
        with monkeypatch.context() as patch:
            patch.setattr(target, "probe_environment", lambda _: probe(str(venv.python)))
            return doctor(Request(), Kernel(**known))

    return ask


@pytest.fixture
def with_real_torch(venv, real_torch):
    (venv.site / "real.pth").write_text(str(real_torch.site))
    return venv


@pytest.fixture
def with_cudnn(venv, tmp_path):
    """A small torch that is linked to NVIDIA's package as the real one was up to 2.5."""
    cudnn = library(tmp_path / "built" / CUDNN, "int cudnnGetVersion() { return 9; }")
    calls = "int cudnnGetVersion(); int use() { return cudnnGetVersion(); }"
    where = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/cudnn/lib"
    own = library(tmp_path / "built" / "libtorch_cuda.so", calls, cudnn, where)
    small_torch(
        venv,
        f"import ctypes\nctypes.CDLL(__path__[0] + '/lib/{own.name}')\n{COMPUTES}",
        variant="cu124",
        files={f"torch/lib/{own.name}": own.read_bytes()},
        requires=["nvidia-cudnn-cu12==9.1.0.70"],
    )
    unpack(venv, make_wheel("wheels", "nvidia-cudnn-cu12", "9.1.0.70", {CUDNN: cudnn.read_bytes()}))
    return venv


def test_the_real_torch_without_a_gpu_is_healthy(real_torch):
    diagnosis = examined(real_torch)
    assert (errors(diagnosis), diagnosis.snapshot.evidence.device) == ([], "cpu")
    assert "torch" not in sys.modules


def test_a_real_torchvision_for_another_torch_is_named(with_real_torch):
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "torchvision==0.29.1"]
    subprocess.run(command, env=OUTSIDE, check=True)
    unpack(with_real_torch, *Path().glob("torchvision-*.whl"))
    code, said = cause(examined(with_real_torch))
    assert (code, "torchvision::nms" in said) == ("companion-mismatch", True)


def test_a_library_loaded_in_place_of_the_real_torchs_is_named(real_torch, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(library(tmp_path / "other" / "libc10.so")))
    code, said = cause(examined(real_torch))
    assert code == "library-shadowed"
    assert "libc10.so is loaded from" in said and "unset LD_PRELOAD" in said


def test_the_entry_of_the_library_path_that_shadows_is_named(with_cudnn, tmp_path, monkeypatch):
    library(tmp_path / "home" / "old-cuda" / "libcudnn.so.9")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere:{tmp_path}/home/old-cuda")
    diagnosis = examined(with_cudnn)
    code, said = cause(diagnosis)
    assert (code, f"LD_LIBRARY_PATH has {tmp_path}/home/old-cuda." in said) == (
        "library-shadowed",
        True,
    )
    assert str(tmp_path) not in report(diagnosis.snapshot, diagnosis.findings)


def test_a_missing_nvidia_package_is_named_with_its_command(with_cudnn):
    with_cudnn.pip("uninstall", "-y", "nvidia-cudnn-cu12")
    code, said = cause(examined(with_cudnn))
    assert (code, "--no-deps nvidia-cudnn-cu12==9.1.0.70" in said) == ("cuda-libs-mismatch", True)


def test_a_package_overwritten_by_that_for_another_cuda_is_named(with_cudnn):
    unpack(with_cudnn, make_wheel("wheels", "nvidia-cudnn-cu13", "9.20.0", {CUDNN: "other"}))
    code, said = cause(examined(with_cudnn))
    assert (code, "nvidia-cudnn-cu12 were deleted or over" in said) == ("cuda-libs-mismatch", True)


def test_a_second_nccl_laid_over_torchs_as_on_colab_is_no_fault(venv, driver):
    driver()
    small_torch(venv, release="2.11.0", variant="cu128", requires=["nvidia-nccl-cu12==2.28.9"])
    for name, version in {"nvidia-nccl-cu12": "2.28.9", "nvidia-nccl-cu13": "2.31.2"}.items():
        nccl = library(Path(name, "libnccl.so.2"), f"char v[{version[2:4]}000] = {{1}};")
        files = {"nvidia/nccl/lib/libnccl.so.2": nccl.read_bytes()}
        unpack(venv, make_wheel("wheels", name, version, files))
    diagnosis = examined(venv)
    assert diagnosis.snapshot.evidence.damaged == {"nvidia-nccl-cu12": "2.28.9"}
    assert all_clear(diagnosis.findings), diagnosis.findings


def test_a_healthy_gpu_machine_gets_no_error(with_cudnn, driver):
    driver()
    diagnosis = examined(with_cudnn)
    assert (errors(diagnosis), diagnosis.snapshot.evidence.device) == ([], "cuda")


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"faults": {"cuInit": 802}}, "fabric-manager"), ({"visible": "3"}, "gpu-hidden")],
)
def test_what_the_driver_says_comes_first(with_cudnn, driver, fault, code):
    driver(**fault)
    assert errors(examined(with_cudnn)) == [code]


@pytest.mark.parametrize(
    ("code", "ending"),
    [("import time; time.sleep(60)", "did not answer"), ("import os; os.abort()", "SIGABRT")],
)
def test_an_import_that_hangs_or_crashes_is_reported(venv, monkeypatch, code, ending):
    monkeypatch.setattr(evidence, "IMPORT_LIMIT", 1)
    small_torch(venv, code)
    found, said = cause(examined(venv))
    assert (found, ending in said) == ("torch-fails", True)


def test_a_file_named_torch_is_noticed_and_not_run(venv):
    small_torch(venv)
    Path("torch.py").write_text("open('ran', 'w')")
    assert errors(examined(venv)) == ["wrong-environment"]
    assert not Path("ran").exists()


def test_a_modules_torch_in_front_of_the_environments_is_named(make_venv, driver, monkeypatch):
    venv, module = make_venv(), make_venv("module")
    small_torch(venv, variant="cu124")
    small_torch(module, release="2.1.0")
    monkeypatch.setenv("PYTHONPATH", str(module.site))
    monkeypatch.setenv("LOADEDMODULES", "PyTorch/2.1.0")
    driver()
    code, said = cause(examined(venv))
    assert (code, "Unload torch's module" in said) == ("wrong-environment", True)


def test_a_kernel_that_holds_the_old_torch_is_told_to_restart(venv, in_kernel):
    small_torch(venv)
    assert errors(in_kernel(imported={"torch": "2.5.1+cpu"})) == ["stale-kernel"]


def test_torch_behind_another_pip_is_found(make_venv, in_kernel, monkeypatch):
    other = make_venv("other")
    small_torch(other)
    script = other.prefix / "bin" / "pip"
    script.write_text(f'#!/bin/sh\nexec "{other.python}" -m pip "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
    code, said = cause(in_kernel())
    assert (code, "pip lists torch 2.6.0+cpu" in said) == ("wrong-environment", True)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("ModuleNotFoundError: No module named 'torch'", []),
        ("KeyError: 'private'", []),
        ("RuntimeError: Cannot re-initialize CUDA in forked subprocess", ["fork-after-cuda"]),
        ("AssertionError: Torch not compiled with CUDA enabled", ["no-gpu"]),
    ],
)
def test_the_kernels_last_error_counts_only_while_it_can_hold(venv, in_kernel, error, expected):
    small_torch(venv)
    diagnosis = in_kernel(raised=Raised(*error.split(": ", 1)))
    assert errors(diagnosis) == expected
    assert all_clear(diagnosis.findings) == (not expected)


def test_a_cpu_build_that_replaced_the_loaded_torch_is_cured_before_the_restart(
    venv, in_kernel, driver
):
    driver()
    small_torch(venv)
    first = in_kernel(imported={"torch": "2.6.0+cu124"}).findings[0]
    assert (first.code, first.remedy.variant, "restart" in first.fix) == (
        "torch-replaced",
        "cu124",
        True,
    )


def test_an_unmet_requirement_that_stops_torch_is_named_with_its_cure(venv):
    small_torch(venv, "from helper import new", requires=["helper>=2"])
    unpack(venv, make_wheel("wheels", "helper", "1.0", {"helper.py": ""}))
    diagnosis = examined(venv)
    code, said = cause(diagnosis)
    assert (code, "torch needs helper>=2, and 1.0 is installed" in said) == (
        "package-versions",
        True,
    )
    assert (diagnosis.code, diagnosis.raised.name, diagnosis.findings[0].remedy.fix) == (
        "import torch",
        "new",
        True,
    )


def test_another_kernel_that_has_torch_is_named(make_venv, in_kernel, tmp_path, monkeypatch):
    other = make_venv("other")
    small_torch(other)
    spec = tmp_path / "jupyter" / "kernels" / "lab" / "kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": [str(other.python)], "display_name": "Lab"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    code, said = cause(in_kernel())
    assert (code, 'The kernel "Lab" has torch 2.6.0+cpu' in said) == ("wrong-environment", True)


def test_what_is_measured_outranks_what_is_pasted(with_cudnn, driver):
    driver()
    paste = "RTX 5090, torch 2.1.0+cpu\nAssertionError: Torch not compiled with CUDA enabled"
    assert doctor(Request(), paste=paste).findings[0].code == "cpu-build"
    diagnosis = doctor(Request(python=str(with_cudnn.python)), paste=paste)
    assert diagnosis.snapshot.installed.version("torch") == "2.6.0+cu124"
    assert errors(diagnosis) == ["wrong-environment"]


def test_a_pasted_error_that_the_measurement_refutes_gets_no_all_clear(with_cudnn, driver):
    driver()
    paste = "Failed to initialize NVML: Driver/library version mismatch"
    first = doctor(Request(python=str(with_cudnn.python)), paste=paste).findings[0]
    assert (first.code, "computes here now" in first.summary) == ("unsettled", True)


@pytest.mark.parametrize(
    ("code", "expected"),
    [("import user", ["package-versions"]), ("1 / 0", ["unsettled"]), ("import helper", [])],
)
def test_code_that_is_tried_is_an_error_if_it_fails(venv, code, expected):
    small_torch(venv)
    unpack(venv, make_wheel("wheels", "helper", "2.0", {"helper.py": ""}))
    unpack(venv, make_wheel("wheels", "user", "1.0", {"user.py": "from helper import old"}))
    diagnosis = examined(venv, code=code)
    assert (errors(diagnosis), diagnosis.code) == (expected, code if expected else None)


def test_code_that_is_tried_is_explained_although_torch_fails_too(venv):
    small_torch(venv, "raise SystemError('odd')")
    diagnosis = examined(venv, code="import timm")
    assert errors(diagnosis) == ["package-missing", "torch-fails"]


def test_a_projects_imports_are_tried_and_its_own_code_is_not_run(venv):
    small_torch(venv)
    Path("project").mkdir()
    Path("project/main.py").write_text("import torch\nimport timm\nimport lost\nopen('ran', 'w')")
    diagnosis = examined(venv, from_file="project")
    assert cause(diagnosis)[0] == "package-missing" and "timm" in diagnosis.findings[0].summary
    assert "line 3: import lost" in " ".join(diagnosis.findings[-1].evidence)
    assert not list(Path().rglob("ran"))


def test_two_failures_at_once_are_refused():
    with pytest.raises(BadInput, match="--try and pasted text"):
        doctor(Request(code="1"), paste="torch")


def test_a_paste_saved_by_powershell_is_read(cli):
    Path("sent.txt").write_text(COLLECT_ENV, encoding="utf-16")
    done = cli("doctor", "--json", "--paste", "sent.txt")
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["code"]) == (1, "arch-too-new")


def test_a_snapshots_line_is_a_paste_and_an_error_beside_it_is_kept(cli):
    line = one_line(parse_paste(HEALTHY))
    Path("sent.txt").write_text(f"Hello!\n> {line[:60]}\n> {line[60:]}\nCUDA out of memory.")
    done = cli("doctor", "--paste", "sent.txt")
    assert "RTX 3090" in done.stdout and "more GPU memory" in done.stdout
    assert doctor(Request(), paste=line).snapshot.machine == parse_paste(HEALTHY).machine
    quoted = f"> Hand in all that it prints, from gpuw1- to -end:\n{line}"
    assert doctor(Request(), paste=quoted).snapshot.machine == parse_paste(HEALTHY).machine
    with pytest.raises(BadInput, match="several machines"):
        doctor(Request(), paste=f"{line}\n{one_line(parse_paste(COLLECT_ENV))}")


@pytest.fixture
def big(tmp_path):
    """Installs gigabytes of the real torch, and removes them afterwards."""
    venv = Venv(tmp_path / "big")

    def install(*wanted):
        subprocess.run([sys.executable, "-m", "venv", venv.prefix], check=True)
        venv.pip("install", "-q", "--no-compile", "--no-cache-dir", *wanted, env=OUTSIDE)
        return venv

    yield install
    shutil.rmtree(venv.prefix, ignore_errors=True)


@pytest.mark.heavy
def test_the_real_cuda_build_without_its_cudnn(big):
    venv = big("torch==2.14.1")
    assert errors(examined(venv)) == []
    venv.pip("uninstall", "-y", "nvidia-cudnn-cu13")
    code, said = cause(examined(venv))
    assert (code, "--no-deps nvidia-cudnn-cu13==" in said) == ("cuda-libs-mismatch", True)


@pytest.mark.heavy
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="this torch has no wheel for it")
def test_an_older_real_cuda_build_beside_numpy_2_or_a_toolkit(big, tmp_path, monkeypatch):
    venv = big("torch==2.2.2", "numpy>=2")
    assert errors(examined(venv)) == ["numpy-abi"]
    toolkit = library(tmp_path / "toolkit" / "libnvJitLink.so.12").parent
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit))
    code, said = cause(examined(venv))
    assert (code, "libnvJitLink.so.12 is loaded from" in said) == ("library-shadowed", True)


@pytest.mark.parametrize(
    ("code", "severity"), [("1", "note"), ("import zebra", "note"), ("import torch", "error")]
)
def test_a_missing_torch_is_an_error_only_for_code_that_needs_it(venv, code, severity):
    findings = examined(venv, code=code).findings
    assert [each.severity for each in findings if each.code == "no-torch"] == [severity]
