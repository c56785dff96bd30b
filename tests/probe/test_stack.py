import json
import os
import subprocess
import sys

import pytest

from gpuwizard.probe.binaries import reader
from gpuwizard.probe.stack import judge_stack
from tests.standins.binaries import (
    EMPTY,
    ERROR_NEW_ABI,
    ERROR_OLD_ABI,
    WIDE,
    Site,
    dll,
    library,
    machine,
)
from tests.standins.wheels import torch_files

T4, A100, RTX_5090 = machine("7.5"), machine("8.0"), machine("12.0")
TORCH = "libtorch_cpu.so libtorch_cuda.so libcudart.so.12"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Site(tmp_path / "env" / "site").add_torch()


def extension(targets=WIDE, imports=EMPTY, needs=TORCH, **more):
    return library(targets, needs, imports, **more)


@pytest.mark.parametrize(
    ("targets", "on", "expected"),
    [
        ("sm_80", machine("8.9"), "runs"),
        ("sm_80", T4, "fails arch-too-old"),
        ("sm_80", RTX_5090, "fails arch-too-new"),
        ("sm_80", machine("7.5", "8.6"), "limited arch-too-old"),
        ("sm_80", machine(), "limited no-gpu"),
        ("sm_80", machine("8.0", cuda="11.4"), "fails driver-too-old"),
        ("sm_80", machine("8.0", cuda="12.0"), "runs"),
        ("sm_80 compute_80", RTX_5090, "limited arch-too-new"),
        ("sm_80 compute_80", machine("9.0", cuda="12.2"), "fails driver-too-old"),  # PTX of 12.4
        ("sm_80|" * 20 + "sm_90a", machine("9.0"), "limited card-lacks-feature"),
        ("sm_80|" * 20 + "sm_90a", machine("8.6"), "runs"),
        ("sm_80 compute_80|" * 20 + "sm_90a", machine("9.0"), "runs"),
        ("sm_90a compute_90a", machine("9.0"), "runs"),
        ("sm_90a compute_90a", RTX_5090, "fails arch-too-new"),
    ],
)
def test_a_package_of_any_name_is_judged_by_its_code(site, targets, on, expected):
    site.add("zebra", {"zebra/kernels.so": extension(targets)})
    assert site.verdict("zebra", on) == expected


def test_a_package_with_nothing_for_the_gpu_is_not_listed(site):
    site.add("plain", {"plain/fast.so": library(needs="libz.so.1"), "plain/libc.so": "INPUT(-lc)"})
    assert list(site.judged(T4)) == ["torch", "nvidia-cuda-runtime-cu12"]


@pytest.mark.parametrize("needs", [TORCH, ""], ids=["linked", "symbols-only"])
def test_a_symbol_that_torch_does_not_export_fails(site, needs):
    site.add("old", {"old/ops.so": extension("", ERROR_OLD_ABI, needs)})
    site.add("new", {"new/ops.so": extension("", ERROR_NEW_ABI, needs)})
    assert site.verdict("new", T4) == "runs"
    assert site.verdict("old", T4) == "fails companion-mismatch"
    assert "c10::Error" in site.judged(T4)["old"].reasons[0].evidence[0]


def test_a_package_may_supply_a_symbol_in_torchs_namespace_itself(site):
    files = {"own/a.so": extension(imports="_ZN2at4mineEv"), "own/b.so": library(exports="_ZN2at4mineEv")}  # fmt: skip
    assert site.add("own", files).verdict("own", T4) == "runs"


def test_a_cuda_extension_fails_beside_a_cpu_torch_and_without_torch(tmp_path):
    site = Site(tmp_path / "site").add("zebra", {"zebra/ops.so": extension()})
    assert site.verdict("zebra", T4) == "fails no-torch"
    assert site.add_torch(variant="cpu").verdict("zebra", machine()) == "fails companion-mismatch"


CUDA_11 = "libcudart.so.11.0"
ITS_FOLDER = "$ORIGIN/../nvidia/old/lib"


@pytest.mark.parametrize(
    ("linking", "init", "on_path", "found"),
    [
        ({}, "", False, False),
        ({}, "", True, True),
        ({"rpath": ITS_FOLDER}, "", False, True),
        ({"runpath": ITS_FOLDER}, "", False, True),
        ({"runpath": "$ORIGIN/../elsewhere"}, "", False, False),
        ({}, "import ctypes\nctypes.CDLL(f'{__path__[0]}/../nvidia/old/lib/libcudart.so.11.0')", False, True),
    ],
)  # fmt: skip
def test_a_cuda_library_is_found_exactly_where_the_real_loader_finds_it(
    site, monkeypatch, linking, init, on_path, found
):
    site.add("nvidia-cuda-runtime-cu11", {f"nvidia/old/lib/{CUDA_11}": library(soname=CUDA_11)})
    site.add("zebra", {"zebra/__init__.py": init, "zebra/k.so": library(WIDE, CUDA_11, **linking)})
    if on_path:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(site.folder / "nvidia/old/lib"))
    load = [sys.executable, "-c", "import ctypes, zebra; ctypes.CDLL('zebra/k.so')"]
    assert (subprocess.run(load, cwd=site.folder, capture_output=True).returncode == 0) == found
    assert site.verdict("zebra", T4) == ("runs" if found else "fails cuda-libs-mismatch")


def test_a_bundled_library_counts_with_its_code_and_its_needs(site):
    files = {
        "zebra/ext.so": library(needs="libcore.so", rpath="$ORIGIN/../zebra.libs"),
        "zebra.libs/libcore.so": library("sm_80", "libcudart-0a1b2c3d.so.13"),
        "zebra.libs/libcudart-0a1b2c3d.so.13": library(),
    }
    site.add("zebra", files)
    assert site.verdict("zebra", A100) == "runs"
    assert site.verdict("zebra", T4) == "fails arch-too-old"
    assert site.verdict("zebra", machine("8.0", cuda="12.8")) == "fails driver-too-old"


def test_a_library_that_another_wheel_keeps_for_it_counts_too(site):
    site.add("nvidia-cuda-runtime-cu11", {f"nvidia/old/lib/{CUDA_11}": library()})
    site.add("libzebra", {"libzebra/libz1.so": library("sm_80", CUDA_11)}, requires=["nvidia-cuda-runtime-cu11"])  # fmt: skip
    site.add("zebra", {"zebra/ext.so": library(needs="libz1.so")}, requires=["libzebra"])
    assert site.verdict("zebra", A100) == "runs"
    assert site.verdict("zebra", T4) == "fails arch-too-old"


def test_a_missing_ffmpeg_is_said_and_is_no_fault_of_the_gpu_code(site):
    site.add("zebra", {"zebra/core1.so": extension(needs="libavcodec.so.1")})
    zebra = site.judged(T4)["zebra"]
    assert zebra.verdict == "runs" and "FFmpeg" in zebra.reasons[-1].summary


def test_a_bridge_to_torch_in_a_package_that_does_not_need_torch_raises_no_alarm(tmp_path):
    files = {f"zebra/{name}.so": library() for name in "abc"}
    site = Site(tmp_path / "site").add(
        "zebra", {**files, "zebra/bridge.so": library(imports=EMPTY)}
    )
    assert site.judged(T4)["zebra"].is_fine


def test_with_a_static_runtime_the_code_tells_which_cuda(site):
    site.add("zebra", {"zebra/k.so": library("sm_80", cuda=13)})
    assert site.verdict("zebra", machine("8.0", cuda="12.8")) == "fails driver-too-old"


def test_of_one_library_for_each_cuda_only_torchs_counts(site):
    files = {
        "zebra/libk_cuda118.so": library(WIDE, CUDA_11),
        "zebra/libk_cuda124.so": library(WIDE, "libcudart.so.12"),
        "zebra/libk_cuda126.so": library("sm_75 sm_80", "libcudart.so.12"),
        "zebra/libk_cuda130.so": b"cut",
        "zebra/libk_rocm64.so": library(needs="libamdhip64.so.6"),
    }
    site.add("zebra", files, requires=["torch"])
    assert site.verdict("zebra", T4) == "runs"
    assert site.verdict("zebra", RTX_5090) == "fails arch-too-new"


@pytest.mark.parametrize(
    ("files", "init", "expected"),
    [
        ({"_C.so": {}, "hopper.so": {"targets": "sm_90a"}}, "", "runs"),
        ({"_C.so": {"targets": "sm_80"}, "helper.so": {}}, "", "fails arch-too-old"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "", "runs"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "from . import a, b", "fails arch-too-old"),
        ({"a.so": {}, "trt.so": {"targets": "", "needs": "libnvinfer.so.10"}}, "", "runs"),
        ({"cpu.so": {"targets": "", "needs": ""}, "gpu.so": {"targets": "sm_80"}}, "", "fails arch-too-old"),
        ({"a.so": {}, "b.so": {"imports": ERROR_OLD_ABI}}, "", "fails companion-mismatch"),
        ({"a.so": {}, "b.so": {"imports": ERROR_OLD_ABI}}, "try:\n    from . import b\nexcept ImportError: pass", "runs"),
        ({"a.so": {}, "b.so": {"imports": ERROR_OLD_ABI}}, "try:\n    # optional\n    from . import b\nexcept ImportError: pass", "runs"),
        ({"a.so": {}, "b.so": {"imports": ERROR_OLD_ABI}}, "with suppress(OSError):\n    CDLL(here / 'b.so')", "runs"),
        ({"a.so": {}, "b.so": {"imports": ERROR_OLD_ABI}}, "try: import b\nexcept ImportError: raise", "fails companion-mismatch"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "from . import (\n    a,\n    b,\n)", "fails arch-too-old"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "'''Use:\nfrom zebra import b\n'''", "runs"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "def later():\n    from . import b", "runs"),
        ({"a.so": {}, "b.so": {"targets": "sm_80"}}, "import b b", "runs"),
        ({"tests/data/sample.so": {"targets": "sm_35"}}, "", None),
        ({"torch27.so": {"imports": ERROR_OLD_ABI}, "torch28.so": {}}, "", "runs"),
        ({"ops_precxx11.so": {"imports": ERROR_OLD_ABI}, "ops_cxx11.so": {}}, "", "runs"),
        ({"ops_old_abi.so": {"imports": ERROR_OLD_ABI}, "ops.so": {}}, "", "runs"),
        ({"core4.so": {"needs": "libavcodec.so.58"}, "core7.so": {"needs": "libavcodec.so.61"}}, "", "runs"),
        ({"cutlass_90a.so": {"targets": "sm_90a"}}, "", "limited arch-too-old"),
        ({"k_sm80.so": {"targets": "sm_80"}, "k_sm90.so": {"targets": "sm_90a"}}, "", "fails arch-too-old"),
        ({"k.cpython-310-x.so": {}, "k2.cpython-311-x.so": {"targets": "sm_80"}}, "", "fails arch-too-old"),
        ({"k.cpython-310-x.so": {}, "k.cpython-311-x.so": {"targets": "sm_80"}}, "", "fails arch-too-old"),
    ],
)  # fmt: skip
def test_only_what_would_be_loaded_decides(site, files, init, expected):
    compiled = {f"zebra/{name}": extension(**how) for name, how in files.items()}
    site.add("zebra", {"zebra/__init__.py": init, **compiled})
    assert site.verdict("zebra", T4) == expected


def test_without_torch_the_fix_for_its_libraries_is_torch(tmp_path):
    site, kernels = Site(tmp_path / "site"), library(WIDE, "libcublas.so.11")
    site.add("zebra", {"zebra/k.so": kernels}, requires=["torch"]).add("yak", {"yak/k.so": kernels})
    fixes = {name: each.reasons[0].fix for name, each in site.judged(T4).items()}
    assert fixes["zebra"] == "Install torch." and "a torch for CUDA 11" in fixes["yak"]


def test_another_module_may_guard_the_import(site):
    files = {"zebra/_C.so": extension(), "zebra/fast.so": extension(imports=ERROR_OLD_ABI)}
    site.add("zebra", {**files, "zebra/ops.py": "try:\n    from . import fast\nexcept: pass"})
    assert site.verdict("zebra", T4) == "runs"


def test_code_for_an_old_card_does_not_pass_for_an_old_cuda(site):
    site.add("zebra", {"zebra/_C.so": library("sm_75 sm_80", "libcudnn.so.8")})
    reason = site.judged(T4)["zebra"].reasons[0]
    assert reason.summary == "zebra 1.0 needs CUDA libraries that it will not find."


@pytest.mark.parametrize("driver", ["12.4", "13.0"])
def test_ptx_that_the_driver_cannot_read_blames_the_driver(site, driver):
    site.add("zebra", {"zebra/_C.so": library("compute_75", cuda=13)})
    reason = site.judged(machine("8.6", cuda=driver))["zebra"].reasons[0]
    assert reason.code == "driver-too-old" and "the driver" in reason.fix


@pytest.mark.parametrize("damage", [lambda data: data[:900], lambda data: b"", lambda data: data[::-1]])  # fmt: skip
def test_a_damaged_library_is_not_checked(site, damage):
    site.add("zebra", {"zebra/a.so": extension(), "zebra/b.so": damage(extension())})
    assert site.verdict("zebra", T4) == "unknown not-checked"


def test_a_pipe_in_a_librarys_place_does_not_hang(site):
    site.add("zebra", {"zebra/a.so": b""})
    (site.folder / "zebra/a.so").unlink()
    os.mkfifo(site.folder / "zebra/a.so")
    assert site.verdict("zebra", T4) == "unknown not-checked"


def test_a_damaged_torch_condemns_no_other_package(site):
    site.add("zebra", {"zebra/a.so": extension()})
    (site.folder / "torch/lib/libtorch_cpu.so").write_bytes(library()[:500])
    assert site.verdict("torch", T4) == site.verdict("zebra", T4) == "unknown not-checked"


def test_the_table_adds_what_is_opened_by_name_and_checked_in_code(tmp_path):
    site = Site(tmp_path / "site").add_torch("2.9.0", "cu130")
    site.add("ctranslate2", {"ctranslate2/_ext.so": library(WIDE)}, "4.9.4")
    site.add("flash-attn", {"flash_attn_2_cuda.so": library(WIDE)}, "2.8.3")
    assert site.verdict("flash-attn", T4) == "fails arch-too-old"
    assert site.verdict("ctranslate2", T4) == "fails cuda-libs-mismatch"
    site.add_torch().add("nvidia-cublas-cu12", {"nvidia/cublas/lib/libcublas.so.12": library(WIDE)})
    assert site.verdict("ctranslate2", T4) == "runs"


def test_of_nvidias_libraries_only_those_that_torch_cannot_lack_can_fail(site):
    site.add("nvidia-cusparselt-cu12", {"nvidia/a/libcusparseLt.so.0": library("sm_80")})
    site.add("nvidia-cublas", {"nvidia/cu13/lib/libcublas.so.13": library("sm_75", cuda=13)})
    pascal = machine("6.1", cuda="12.8")
    assert all(each.is_fine for each in site.judged(pascal).values())
    site.add("nvidia-cudnn-cu12", {"nvidia/cudnn/lib/libcudnn_ops.so.9": library("sm_75")}, "9.5")
    assert site.verdict("nvidia-cudnn-cu12", pascal) == "fails arch-too-old"
    assert site.verdict("torch", pascal) == "limited arch-too-old"


def test_torch_fails_without_a_library_that_it_is_linked_to(site):
    (site.folder / "nvidia/cuda_runtime/lib/libcudart.so.12").unlink()
    assert site.verdict("torch", T4) == "fails cuda-libs-mismatch"


def test_a_vendors_torch_is_judged_by_the_targets_of_most_of_its_kernels(tmp_path):
    files = torch_files("2.9.0", "cu128")
    files["torch/version.py"] = "__version__ = '2.9.0a0+git12ab'\ncuda = '12.8'"
    files["torch/lib/libtorch_cuda.so"] = library("sm_80|sm_80|sm_80|sm_80 sm_90a")
    site = Site(tmp_path / "site").add("torch", files, "2.9.0a0+git12ab")
    assert site.verdict("torch", A100) == "runs"
    assert site.verdict("torch", machine("9.0")) == "fails arch-too-new"


@pytest.mark.parametrize("style", ["pth", "finder", "egg"])
def test_a_package_that_is_developed_in_place_is_judged(site, tmp_path, style):
    source = tmp_path / "project"
    for name, content in {
        "zebra/__init__.py": b"",
        "zebra/ops.so": extension("sm_80"),
        "build/lib/zebra/ops.so": extension(),
    }.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    if style == "egg":
        (site.folder / "zebra").symlink_to(source / "zebra")
        (site.folder / "zebra.egg-info").mkdir()
        (site.folder / "zebra.egg-info/PKG-INFO").write_text("Name: zebra\nVersion: 1\n")
    elif style == "pth":
        site.add("zebra", {"__editable__.zebra.pth": f"{source}\n"})
    else:
        mapping = f"MAPPING: dict[str, str] = {{'zebra': '{source}/zebra'}}"
        site.add("zebra", {"__editable___zebra_finder.py": mapping})
    assert site.verdict("zebra", T4) == "fails arch-too-old"


def test_conda_keeps_libraries_under_its_prefix(tmp_path):
    site, prefix = Site(tmp_path / "conda" / "site"), tmp_path / "conda"
    (prefix / "conda-meta").mkdir()
    (prefix / "lib").mkdir()
    packages = {
        "libtorch": {"libtorch_cpu.so": library(exports=EMPTY), "libtorch_cuda.so": library("sm_80", "libcudart.so.12")},
        "cuda-cudart": {"libcudart.so.12": library()},
        "libzebra": {"libzebra.so.1": library("sm_86", "libcudart.so.12")},
    }  # fmt: skip
    for name, files in packages.items():
        record = {"files": [f"lib/{file}" for file in files]}
        (prefix / f"conda-meta/{name}-1.0-0.json").write_text(json.dumps(record, indent=2))
        for file, content in files.items():
            (prefix / "lib" / file).write_bytes(content)
    module = library(needs="libtorch_cpu.so libtorch_cuda.so")
    site.add("torch", {**torch_files("2.8.0", "cu128"), "torch/_C.so": module}, "2.8.0")
    site.add("zebra", {"zebra/ext.so": library(needs="libzebra.so.1")})
    site.add("vision", {"vision/_C.so": extension()})
    environment = site.environment(conda_packages=dict.fromkeys(packages, ("1.0", "0")))
    assert {each.name: each.verdict for each in judge_stack(environment, A100)} == {
        "torch": "runs", "cuda-cudart": "runs", "vision": "runs", "zebra": "fails", "libzebra": "fails",
    }  # fmt: skip


def test_windows_libraries_are_judged_by_their_imports(tmp_path):
    files = torch_files("2.8.0", "cu128")
    files["torch/lib/torch_cpu.dll"] = dll(exports="?empty@at@@YAXXZ")
    files["torch/lib/torch_cuda.dll"] = dll(WIDE, {"cudart64_12.dll": "cudaMalloc"})
    files["torch/lib/cudart64_12.dll"] = dll()
    site = Site(tmp_path / "site").add("torch", files, "2.8.0")
    fitting = {"torch_cpu.dll": "?empty@at@@YAXXZ", "CUDART64_12.dll": "cudaMalloc"}
    for name, targets, imports in [
        ("good", WIDE, fitting),
        ("ampere", "sm_80", fitting),
        ("older", WIDE, {"torch_cpu.dll": "?gone@at@@YAXXZ"}),
        ("eleven", WIDE, {"cudart64_110.dll": "cudaMalloc"}),
    ]:
        site.add(name, {f"{name}/_C.cp311-win_amd64.pyd": dll(targets, imports)})
    on = machine("7.5", os="windows")
    assert {name: site.verdict(name, on) for name in site.judged(on)} == {
        "torch": "runs",
        "good": "runs",
        "ampere": "fails arch-too-old",
        "older": "fails companion-mismatch",
        "eleven": "fails cuda-libs-mismatch",
    }
    assert "at::gone" in site.judged(on)["older"].reasons[0].evidence[0]


def test_staged_files_are_judged_as_if_they_were_in_place(site, tmp_path):
    site.add("zebra", {"zebra/k.so": extension(imports=ERROR_NEW_ABI)})
    site.add("nvidia-cuda-runtime-cu11", {f"nvidia/old/lib/{CUDA_11}": library()})
    module = Site(tmp_path / "module").add("yak", {"yak/k.so": library(WIDE, CUDA_11, rpath=ITS_FOLDER)})  # fmt: skip
    assert site.verdict("yak", T4, staged=[module.folder]) == "runs"
    without = {"staged": [module.folder], "removed": ["nvidia-cuda-runtime-cu11"]}
    assert site.verdict("yak", T4, **without) == "fails cuda-libs-mismatch"

    older = Site(tmp_path / "older").add_torch("2.5.1", "cu124", exports=ERROR_OLD_ABI)
    assert site.verdict("torch", T4, staged=[older.folder]) == "runs"
    assert site.verdict("zebra", T4, staged=[older.folder]) == "fails companion-mismatch"
    assert site.verdict("zebra", T4) == "runs"


def test_a_file_is_read_again_only_once_it_has_changed(site, monkeypatch, tmp_path):
    site.add("zebra", {"zebra/k.so": extension("sm_75")})
    assert site.verdict("zebra", T4) == "runs"
    read, real = [], reader.read_binary
    monkeypatch.setattr(reader, "read_binary", lambda path: read.append(path) or real(path))
    (site.folder / "zebra/k.so").write_bytes(extension("sm_80"))
    assert site.verdict("zebra", T4) == "fails arch-too-old"
    assert read == [str(site.folder / "zebra/k.so")]
    for cache in (tmp_path / "home").rglob("*.json"):
        cache.write_text(cache.read_text().replace("sm_80", "sm_75"))
    assert site.verdict("zebra", T4) == "fails arch-too-old"


def test_a_runtime_that_torch_ships_under_another_file_name_is_found_by_its_own(tmp_path):
    shipped = "libcudart-a7b20f20.so.11.0"
    files = {
        **torch_files("1.11.0", "cu113", WIDE),
        "torch/lib/libtorch_cuda.so": library(WIDE, shipped, runpath="$ORIGIN", cuda=11),
        f"torch/lib/{shipped}": library(soname="libcudart.so.11.0"),
    }
    site = Site(tmp_path / "env" / "site").add("torch", files, "1.11.0")
    site.add("yak", {"yak/_C.so": library(WIDE, "libtorch_cuda.so libcudart.so.11.0", cuda=11)})
    assert {each.verdict for each in judge_stack(site.environment(), T4)} == {"runs"}


def test_the_stub_in_nvblas_does_not_speak_for_cublas(site):
    nvblas = library("sm_52", "libcublas.so.12", runpath="$ORIGIN")
    files = {"libcublas.so.12": library(WIDE), "libnvblas.so.12": nvblas}
    site.add("nvidia-cublas-cu12", {f"nvidia/cublas/lib/{n}": code for n, code in files.items()})
    assert {each.verdict for each in judge_stack(site.environment(), T4)} == {"runs"}
