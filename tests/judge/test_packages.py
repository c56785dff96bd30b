"""The judge's rules that need more than one file's code. For those, see tests/probe/test_stack.py."""

import pytest

from gpuwizard.judge.packages import judge, judge_snapshot
from gpuwizard.model.judgement import PackageFacts
from gpuwizard.model.snapshot import Snapshot
from tests.standins.binaries import WIDE, Site, library, machine
from tests.standins.wheels import torch_files
from tests.values import Build, Installed

T4 = machine("7.5", cuda="13.2")
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
PYBIND = "onnxruntime/capi/onnxruntime_pybind11_state.so"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Site(tmp_path / "env" / "site").add_torch("2.14.1", "cu130")


def listed(**packages):
    """The verdicts on a bare list of packages, as a paste gives."""
    versions = {name.replace("_", "-"): version for name, version in packages.items()}
    judged = judge_snapshot(Snapshot(T4, Installed(packages=versions))).installed.gpu_packages
    return {each.name: each for each in judged or ()}


def add_onnxruntime_gpu(site, needs="libcudart.so.13"):
    files = {
        "onnxruntime/__init__.py": "def preload_dlls():\n    ctypes.CDLL('nvidia/cu13/lib')",
        PYBIND: library(exports="gpu"),
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": library(WIDE, needs),
    }
    return site.add("onnxruntime-gpu", files, "1.30.0", ["nvidia-curand~=10.0; extra == 'cuda'"])


def test_names_and_versions_are_enough_to_fail_but_not_to_pass():
    judged = listed(torch="2.9.1+cu128", flash_attn="2.8.3", torchcodec="0.2.1", vllm="0.11.0")
    assert {name: (each.verdict, each.reasons[0].code) for name, each in judged.items()} == {
        "flash-attn": ("fails", "arch-too-old"),
        "torchcodec": ("fails", "companion-mismatch"),
        "vllm": ("unknown", "not-checked"),
    }
    reason = judged["torchcodec"].reasons[0]
    assert (reason.package, reason.remedy.companions) == ("torchcodec", ("torchcodec",))


@pytest.mark.parametrize(
    ("torch", "torchaudio", "verdict"),
    [
        ("2.14.1+cu132", "2.11.0", "fails"),
        ("2.14.1+cu132", "2.11.0+cu130", "fails"),
        ("2.14.1+cu130", "2.11.0", "unknown"),
        ("2.14.1+cu132", "2.11.1+cu130", "unknown"),
        ("2.14.1+cu132", "2.11.1+cu126", "fails"),
    ],
)
def test_torchaudio_compares_the_minor_cuda_too_until_2_11_1(torch, torchaudio, verdict):
    assert listed(torch=torch, torchaudio=torchaudio)["torchaudio"].verdict == verdict


def test_xformers_has_no_kernels_beside_an_empty_mslk():
    judged = listed(torch="2.14.1+cu130", xformers="0.0.36", mslk="0.0.0")
    assert judged["xformers"].reasons[0].summary == "xformers 0.0.36 has no attention kernels."
    judged = listed(torch="2.14.1+cu130", xformers="0.0.36", mslk="1.1.0+cu130")
    assert judged["xformers"].verdict == "unknown"


@pytest.mark.parametrize(
    ("requires", "verdict"),
    [
        (["torch>=2.6; extra == 'torch'", "torch>=2.1; extra == 'serving'"], "limited"),
        (["torch>=2.6; extra == 'train'", "torch>=2.1; extra == 'serve'"], None),
        (["torch>=2.6; extra == 'dev'"], None),
        (["torch>=2.5; extra == 'torch'"], None),
        (["torch>=2.6; extra == 'torch' and os_name == 'nt'"], None),
    ],
)
def test_a_floor_on_torch_under_an_extra_is_a_warning(requires, verdict):
    package = PackageFacts("zebra", "1.0", requires=tuple(requires), compiled=False)
    assert judge(package, Build("2.5.1", "cu124", "12.4"), T4).verdict == verdict


def test_of_two_packages_that_own_one_file_the_loser_fails_and_the_winner_is_named(site):
    add_onnxruntime_gpu(site).add("onnxruntime", {PYBIND: library(exports="cpu")}, "1.30.0")
    loser = site.judged(T4)["onnxruntime-gpu"]
    assert (loser.verdict, loser.reasons[0].code) == ("fails", "overwritten")
    assert loser.reasons[0].summary.startswith("onnxruntime was installed over onnxruntime-gpu")
    assert add_onnxruntime_gpu(site).verdict("onnxruntime-gpu", T4) == "runs"


def test_two_packages_may_share_a_file_that_is_the_same(site):
    for name in ("yak", "zebra"):
        site.add(name, {"shared/k.so": library(WIDE)})
    assert site.verdict("yak", T4) == site.verdict("zebra", T4) == "runs"


def test_one_cudnn_over_another_takes_down_whoever_needs_the_loser(site, tmp_path):
    site.add("nvidia-cudnn-cu12", {CUDNN: library(WIDE, exports="a")}, "9.10")
    site.add("zebra", {"zebra/k.so": library(WIDE)}, requires=["nvidia-cudnn-cu12; extra == 'a'"])
    new = Site(tmp_path / "new").add("nvidia-cudnn-cu13", {CUDNN: library(WIDE, exports="b")})
    assert site.verdict("zebra", T4) == "runs"
    assert site.verdict("zebra", T4, staged=[new.folder]) == "fails overwritten"
    assert site.verdict("torch", T4, staged=[new.folder]) == "runs"

    site.add("nvidia-cudnn-cu13", {CUDNN: library(WIDE, exports="b")})
    site.add("nvidia-cudnn-cu12", {CUDNN: library(WIDE, exports="a")}, "9.10")
    assert site.verdict("nvidia-cudnn-cu13", T4) == "fails overwritten"
    assert site.verdict("torch", T4) == "limited overwritten"


def test_cupy_needs_more_of_its_cuda_than_the_compiler(site):
    site.add("nvidia-cuda-nvrtc-cu12", {"nvidia/nvrtc/lib/libnvrtc.so.12": library()})
    needs = ["cuda-pathfinder", "cuda-bindings<13"]
    site.add("cupy-cuda12x", {"cupy/cub.so": library(WIDE)}, "14.3.0", needs)
    assert site.verdict("cupy-cuda12x", T4) == "fails cuda-libs-mismatch"
    site.add("nvidia-cublas-cu12", {"nvidia/cublas/lib/libcublas.so.12": library(WIDE)})
    assert site.verdict("cupy-cuda12x", T4) == "runs"
    site.add("cuda-bindings", {}, "13.0")
    assert site.verdict("cupy-cuda12x", T4) == "limited cuda-libs-mismatch"


def test_a_library_that_only_torch_loads_is_named_also_where_the_package_could_search(site):
    site.add("nvidia-cudnn-cu13", {CUDNN: library(WIDE)})
    reasons = add_onnxruntime_gpu(site, "libcudnn.so.9").judged(T4)["onnxruntime-gpu"].reasons
    assert reasons[-1].summary == "Import torch before it, so that it finds libcudnn.so.9."


def test_what_torch_does_not_require_it_does_not_load(tmp_path):
    site = Site(tmp_path / "site")
    requires = ["cuda-toolkit[cublas,cudart]==13.2.2"]
    site.add("torch", torch_files("2.15.0", "cu132", WIDE), "2.15.0", requires)
    site.add("zebra", {"zebra/k.so": library(WIDE, "libcurand.so.10")})
    add_onnxruntime_gpu(site, needs="libcurand.so.10")
    reason = site.judged(T4)["onnxruntime-gpu"].reasons[0]
    assert (reason.file, reason.remedy.companions) == ("libcurand.so.10", ("nvidia-curand",))

    site.add("nvidia-curand", {"nvidia/cu13/lib/libcurand.so.10": library(WIDE)})
    judged = site.judged(T4)
    assert "preload_dlls()" in judged["onnxruntime-gpu"].reasons[-1].summary
    assert "LD_LIBRARY_PATH" in judged["zebra"].reasons[0].fix


def test_an_edition_for_the_cpu_gets_no_tick_beside_a_card_and_raises_no_alarm(site):
    site.add("onnxruntime", {PYBIND: library()}, "1.30.0")
    found = site.judged(T4)["onnxruntime"]
    assert (found.verdict, found.is_fine) == ("limited", True)
    assert "onnxruntime" not in site.judged(machine())


def test_a_recent_torch_also_loads_the_wheels_of_another_cuda(site):
    site.add("nvidia-cublas-cu12", {"nvidia/cublas/lib/libcublas.so.12": library(WIDE)})
    site.add("zebra", {"zebra/k.so": library(WIDE, "libcublas.so.12")})
    assert site.verdict("zebra", T4) == "fails cuda-libs-mismatch"
    (site.folder / "torch/__init__.py").write_text("_preload_cuda_deps(required=False)")
    assert site.judged(T4)["zebra"].reasons[-1].code == "import-order"
