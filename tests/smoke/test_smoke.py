import zipfile
from dataclasses import replace

import pytest

from gpuwizard.choose.target import examine
from gpuwizard.diagnosis.findings import failed_transport
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Cancelled
from gpuwizard.model.request import Request
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.smoke import steps
from gpuwizard.smoke.report import Check, last_findings, last_result
from gpuwizard.smoke.run import _mark_cpu_editions, _Results, smoke
from gpuwizard.smoke.steps import ALL_REDUCE, BASIC, DEEP, companion_step
from gpuwizard.terminal.face import Face
from gpuwizard.terminal.text import smoke_text
from tests.standins.binaries import Site, library
from tests.standins.wheels import make_wheel

IN_THE_CHECKS = "import sys\nif 'run_checks' in sys.argv[0]:\n "
# As torch 2.13 does for CUDA, in torch/_native/ops/bmm_outer_product.
TO_TRITON = """import os, subprocess, torch
 def bmm(a, b):
     if a.shape[2] == 1:
         {triton}
     return torch.stack([x @ y for x, y in zip(a, b)])
 library = torch.library.Library("aten", "IMPL")
 library.impl("bmm", bmm, "CPU")
"""


def run(venv, deep=False, job=None, **options):
    return smoke(examine(Request(python=str(venv.python), **options)), job or Job(), deep)


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.ok}


@pytest.fixture
def beside(tmp_path, monkeypatch):
    """Puts a one-file package beside the shared torch, which itself stays as it is."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))

    def add(name, source, module=None):
        files = {f"{module or name.replace('-', '_')}.py": source}
        with zipfile.ZipFile(make_wheel(tmp_path, name, "1.0", files)) as wheel:
            wheel.extractall(site)

    return add


def test_without_a_gpu_it_passes_on_the_cpu_and_says_so(real_torch):
    report = run(real_torch)
    assert (report.ok, report.device, report.findings) == (True, "cpu", ())
    assert [check["name"] for check in report.to_json()["checks"]] == [s.name for s in BASIC]
    assert report.summary == "torch 2.13.0 (CPU) works on the CPU only, as no GPU was found."
    skipped = {c["name"]: c["ok"] for c in report.to_json()["checks"] if c.get("skipped")}
    assert skipped == {"cuDNN": True, "run-time compilation": True}
    assert "– run-time compilation: torch compiles" in smoke_text(report, Face(Request()))


@pytest.mark.slow
def test_a_cpu_build_beside_a_gpu_fails_unless_it_was_asked_for(real_torch, driver):
    driver()
    report = run(real_torch)
    assert (report.ok, list(failed(report))) == (False, ["GPU"])
    assert report.findings[0].code == "cpu-build"
    assert run(real_torch, variant="cpu").ok


def test_a_broken_driver_is_no_pass_on_the_cpu(real_torch, driver):
    driver(faults={"nvmlInit": 18, "cuInit": 803})
    report = run(real_torch)
    assert (report.ok, report.findings[0].code) == (False, "driver-mismatch")


def test_a_required_gpu_is_no_pass_on_the_cpu(real_torch):
    report = run(real_torch, require_gpu=True)
    assert (report.ok, report.findings[0].code) == (False, "no-gpu")


def test_a_package_that_passes_without_the_gpu_gets_no_tick(venv, driver):
    driver()
    Site(venv.site).add_torch().add("jax", {}, "0.10.2")
    results = _Results({"jax": Check("jax", True)})
    (warning,) = _mark_cpu_editions(examine(Request(python=str(venv.python))), results)
    assert (results.checks["jax"].mark, warning.remedy.companions) == ("!", ("jax[cuda12]",))


def test_a_missing_torch_is_named(venv):
    report = run(venv)
    assert (report.ok, list(failed(report))) == (False, ["import torch"])
    assert report.findings[0].code == "no-torch"


def test_a_kernel_that_gives_wrong_numbers_fails(real_torch, beside):
    lazy = "lambda a, b: a @ b if a.dtype == torch.float64 else torch.zeros_like(a)"
    beside(
        "sitecustomize",
        f"{IN_THE_CHECKS}import torch; torch.matmul = {lazy}",
    )
    report = run(real_torch)
    assert "wrong result" in failed(report)["matrix product"]
    assert [finding.code for finding in report.findings] == ["smoke-failed"]


@pytest.mark.parametrize(
    ("triton", "code", "told"),
    [
        ("raise RuntimeError('Failed to find C compiler.')", "no-compiler", "needs a C compiler"),
        ("subprocess.run(['cc', '-E', '-'], input=b'#include <Python.h>', check=True)", "no-compiler", "C headers"),
        ("raise RuntimeError('ptxas: sm_61 is not defined')", "smoke-failed", "fails here"),
    ],
)  # fmt: skip
def test_a_triton_that_lacks_only_its_compiler_is_a_warning(real_torch, beside, triton, code, told):
    beside("sitecustomize", IN_THE_CHECKS + TO_TRITON.format(triton=triton))
    report = run(real_torch)
    (finding,) = report.findings
    assert (report.ok, finding.code) == (code == "no-compiler", code)
    assert told in finding.summary and "TORCH_DISABLE_NATIVE_JIT=1" in finding.fix
    marks = {check.name: check.mark for check in report.checks}
    assert marks["transformer training step"] == ("!" if report.ok else "✗")


def test_the_last_result_holds_until_torch_or_the_gpu_changes(venv, driver, beside):
    def recalled():
        target = examine(Request(python=str(venv.python)))
        return last_result(target.environment, target.snapshot)

    assert recalled() is None
    run(venv)
    assert recalled().ok is False
    assert last_findings(probe_environment(str(venv.python)))[0].code == "no-torch"
    beside("tqdm", "")
    assert recalled()
    beside("torch", "")
    assert recalled() is None
    run(venv)
    driver()
    assert recalled() is None


def test_a_crash_or_a_hang_is_pinned_on_its_check_and_the_rest_run(real_torch, beside, monkeypatch):
    brief = lambda *names: replace(companion_step(*names), limit=2)  # noqa: E731
    monkeypatch.setattr(steps, "companion_step", brief)
    beside("flash-attn", "import ctypes; ctypes.string_at(0)")
    beside("sleepy", "import time; time.sleep(600)")
    beside("py-sound", "__version__ = '1.0'", module="sound")
    report = run(real_torch, companions=("sleepy", "Py_Sound>=1", "absent; os_name == 'none'"))
    assert failed(report) == {
        "flash-attn": "It crashed (SIGSEGV).",
        "sleepy": "It did not answer within 2 seconds.",
    }
    assert report.checks[-1].detail == "sound 1.0 imports; no operation of it was tried"


def test_a_companion_for_another_torch_gets_the_doctors_cause(real_torch, beside):
    beside("torchvision", "raise RuntimeError('operator torchvision::nms does not exist')")
    report = run(real_torch)
    assert (list(failed(report)), report.findings[0].code) == (
        ["torchvision"],
        "companion-mismatch",
    )


@pytest.mark.slow
def test_the_deep_checks_each_stand_alone(real_torch, monkeypatch, tmp_path):
    site = Site(tmp_path / "site")
    for name, source in {"aardvark": "import os; os.abort()", "zebra": ""}.items():
        site.add(name, {f"{name}/__init__.py": source, f"{name}/k.so": library("sm_80")})
    monkeypatch.setenv("PYTHONPATH", str(site.folder))
    plain = "import torch; torch.backends.cuda.enable_flash_sdp(False)"
    site.add("hook", {"sitecustomize.py": IN_THE_CHECKS + plain})
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "inductor")
    report = run(real_torch, deep=True)
    names = [step.name for step in (*BASIC, *DEEP, ALL_REDUCE)]
    assert [check.name for check in report.checks] == [*names, "aardvark", "zebra"]
    assert list(failed(report)) == ["torch.compile", "aardvark"]
    assert [finding.severity for finding in report.findings] == ["error", "warning"]
    assert "compiler" in report.findings[0].fix
    attention = next(check for check in report.checks if check.name == "attention")
    assert attention.mark == "–" and "no fused kernel" in attention.detail
    assert report.checks[-3].detail == "two processes, through gloo"


@pytest.mark.slow
def test_with_a_compiler_the_deep_checks_pass(real_torch):
    report = run(real_torch, deep=True)
    assert report.ok
    assert {check.name: check.mark for check in report.checks}["attention"] == "✓"


def test_it_can_be_cancelled(real_torch):
    job = Job(lambda event: job.cancel.set())
    with pytest.raises(Cancelled):
        run(real_torch, job=job)


def test_another_machines_snapshot_cannot_be_tested(venv, tmp_path):
    (tmp_path / "other.json").write_text('{"machine": {"gpus": []}}')
    with pytest.raises(BadInput, match="another machine"):
        run(venv, snapshots=("other.json",))


@pytest.mark.parametrize(
    ("line", "setting"),
    [
        ("node7:1:2 [0] ibvwrap.cc:2 NCCL WARN Call to ibv_create_qp failed", "NCCL_IB_DISABLE=1"),
        ("node7:1:2 NCCL WARN Error while creating shared memory segment", "NCCL_SHM_DISABLE=1"),
        ("node7:1:2 NCCL WARN Bootstrap : no socket interface found", "NCCL_SOCKET_IFNAME"),
        ("node7:1:2 NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/IPC", "NCCL_P2P_DISABLE=1"),
    ],
)
def test_an_nccl_failure_names_the_setting_to_try(line, setting):
    problem = failed_transport(f"node7:1:2 NCCL INFO NET/IB : No device found.\n{line}")
    assert setting in problem.fix
    assert "node7" not in repr(problem)
