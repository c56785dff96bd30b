import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.diagnosis.privacy import report, shareable
from gpuwizard.model.problem import BadInput
from gpuwizard.model.snapshot_text import parse_snapshot
from tests.pastes import COLLECT_ENV, CONDA_LIST, MANGLINGS, PIP_LIST, SMI, TRACEBACK

ALL = (SMI, COLLECT_ENV, PIP_LIST, CONDA_LIST, TRACEBACK)
mangled = pytest.mark.parametrize("mangle", MANGLINGS.values(), ids=MANGLINGS)


def cards(text):
    return [(gpu.name, gpu.capability) for gpu in parse_paste(text).machine.gpus or ()]


def errors(text):
    return [found.code for found in diagnose(parse_paste(text)) if found.severity == "error"]


@mangled
def test_the_table_gives_the_driver_and_only_the_cards(mangle):
    machine = parse_paste(mangle(SMI)).machine
    assert (machine.driver, machine.driver_cuda, machine.os) == ("551.86", "12.4", "linux")
    assert cards(mangle(SMI)) == [
        ("NVIDIA A100-SXM4-40GB", "8.0"),
        ("NVIDIA GeForce GTX 1080 Ti", "6.1"),
    ]


@mangled
def test_collect_env_gives_torchs_cuda_and_not_the_toolkits(mangle):
    snapshot = parse_paste(mangle(COLLECT_ENV))
    machine, installed = snapshot.machine, snapshot.installed
    assert (machine.os, machine.arch, machine.python) == ("linux", "x86_64", "3.10")
    assert (machine.driver, machine.driver_cuda, machine.glibc) == ("570.86.10", None, "2.35")
    assert (installed.torch_cuda, snapshot.evidence.nvcc) == ("12.1", "11.5")
    assert installed.version("torchvision") == "0.19.1+cu121"
    assert errors(mangle(COLLECT_ENV)) == ["arch-too-new"]


@mangled
def test_pip_list_gives_the_packages_that_bear_on_torch(mangle):
    snapshot = parse_paste(mangle(PIP_LIST))
    assert snapshot.machine.os == "windows"
    assert set(snapshot.installed.packages) == {"numpy", "torch", "torchvision"}
    assert errors(mangle(PIP_LIST)) == ["numpy-abi"]


@mangled
def test_conda_list_tells_the_package_from_the_channel(mangle):
    snapshot = parse_paste(mangle(CONDA_LIST))
    installed = snapshot.installed
    assert (installed.manager, installed.version("torch")) == ("conda", "2.0.1")
    assert (installed.torch_cuda, snapshot.machine.python) == ("11.7", "3.10")


@mangled
def test_a_traceback_is_diagnosed_and_keeps_nothing_private(mangle):
    snapshot = parse_paste(mangle(TRACEBACK))
    assert errors(mangle(TRACEBACK)) == ["driver-mismatch"]
    shared = json.dumps(shareable(snapshot).to_json()) + report(snapshot, diagnose(snapshot))
    assert not [word for word in ("maria", "lab-pc7", "hf_abc", "secret_model") if word in shared]


@pytest.mark.parametrize(
    ("banner", "expected"),
    [
        ("NVIDIA-SMI 610.47  KMD Version: 610.47  CUDA UMD Version: 13.3", ("610.47", "13.3")),
        ("NVIDIA-SMI 384.81  Driver Version: 384.81", ("384.81", None)),
        ("NVIDIA-SMI 470.82  Driver Version: 470.82  CUDA Version: N/A", ("470.82", None)),
        ("NVIDIA-SMI 470.82  Driver Version: 470.82  CUDA Version: ERR!", ("470.82", None)),
        ("NVIDIA-SMI 550.54  Driver Version: 55", (None, None)),
    ],
)
def test_every_banner_is_read(banner, expected):
    machine = parse_paste(f"| {banner}").machine
    assert (machine.driver, machine.driver_cuda, machine.gpus) == (*expected, None)


@pytest.mark.parametrize(
    ("name", "capability"),
    [("Tesla V100-SXM2...", "7.0"), ("GeForce RTX 208...", "7.5"), ("NVIDIA GeForce ...", None)],
)
def test_a_stump_settles_the_capability_only_where_it_can(name, capability):
    assert cards(f"|   0  {name} WDDM  | 00000000:01:00.0  On |   N/A |") == [(name, capability)]


@pytest.mark.parametrize(
    "text",
    [
        "GPU 0: NVIDIA A30 (UUID: GPU-1f)\n  MIG 1g.6gb  Device  0: (UUID: MIG-2e)\n"
        "GPU 1: Tesla T4 (UUID: GPU-3d)",
        "memory.total [MiB], compute_cap, name\n24576 MiB, 8.0, NVIDIA A30\n1 MiB, 7.5, Tesla T4",
        "name\nNVIDIA A30\nTesla T4",
        "NVIDIA A30, 535.54.03\nTesla T4, 535.54.03",
        "=====NVSMI LOG=====\nGPU 00000000:01:00.0\n  Product Name   : NVIDIA A30\n"
        "GPU 00000000:02:00.0\n  Product Name   : Tesla T4",
        "PyTorch version      : 2.5.1\nGPU models and configuration : \nGPU 0: NVIDIA A30\n"
        "GPU 1: Tesla T4\n\nNvidia driver version        : 535.54.03",
    ],
)
def test_cards_are_read_from_every_other_form(text):
    assert cards(text) == [("NVIDIA A30", "8.0"), ("Tesla T4", "7.5")]


def test_a_name_that_the_paste_cuts_short_is_not_taken_for_another_card():
    assert cards("PyTorch version: 2.5.1\nGPU models and configuration: GPU 0: NVIDIA A10") == []


def test_the_imported_torch_outranks_the_one_that_pip_lists():
    snapshot = parse_paste(COLLECT_ENV.replace("[pip3] torch==2.4.1", "[pip3] torch==2.8.0"))
    assert snapshot.installed.version("torch") == "2.4.1+cu121"
    assert "wrong-environment" in [found.code for found in diagnose(snapshot)]


def test_rocm_is_not_taken_for_cuda():
    snapshot = parse_paste(
        "PyTorch version: 2.5.1+rocm6.2\nCUDA used to build PyTorch: N/A\n"
        "ROCM used to build PyTorch: 6.2.41133\nIs CUDA available: True\n"
        "GPU models and configuration: AMD Instinct MI210 (gfx90a:sramecc+:xnack-)\n"
    )
    (gpu,) = snapshot.machine.gpus
    assert (gpu.vendor, gpu.gfx) == ("amd", "gfx90a")
    assert (snapshot.installed.torch_variant, snapshot.installed.torch_cuda) == ("rocm6.2", None)


@pytest.mark.parametrize(
    ("line", "variant"),
    [
        ("pytorch 0.4.1 py36_cuda90_cudnn7_1 pytorch", "cu90"),
        ("pytorch 1.4.0 py3.7_cuda10.1.243_cudnn7.6.3_0 pytorch", "cu101"),
        ("  - pytorch=2.10.0=cuda129_mkl_py313_h623d66f_303", "cu129"),
        ("[conda] pytorch 2.1.0 py3.9_cpu_0 pytorch", "cpu"),
    ],
)
def test_condas_build_string_gives_the_variant(line, variant):
    assert parse_paste(line).installed.torch_variant == variant


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.5.1+cpu",
        "torch @ file:///w/torch-2.5.1%2Bcpu-cp311-cp311-win_amd64.whl",
        "Name: torch\nVersion: 2.5.1+cpu",
        ">>> torch.__version__\n'2.5.1+cpu'",
        "Successfully uninstalled torch-2.4.0+cu121\nSuccessfully installed torch-2.5.1+cpu",
    ],
)
def test_torchs_version_is_read_from_every_other_form(text):
    assert parse_paste(text).installed.version("torch") == "2.5.1+cpu"


def test_torch_is_missing_only_from_a_list_that_goes_past_it():
    without = "".join(line for line in PIP_LIST.splitlines(True) if "torch" not in line)
    assert errors(without) == ["no-torch"]
    assert errors(PIP_LIST.partition("torch")[0]) == []


@pytest.mark.parametrize("line", ["GPU 0\uff1a Tesla T4", "GPU 0: Tesla T4 \u2190 mine!"])
def test_a_card_is_read_whatever_was_typed_around_it(line):
    assert cards(f"PyTorch version: 2.5.1\n{line}\n\nNvidia driver version: 550.54") == [
        ("Tesla T4", "7.5")
    ]


def test_collect_env_is_read_without_its_first_lines():
    machine = parse_paste(COLLECT_ENV[COLLECT_ENV.index("Libc") :]).machine
    assert (machine.python, machine.arch, machine.glibc) == ("3.10", "x86_64", "2.35")


def test_an_old_collect_env_that_cannot_collect_torchs_cuda_shows_a_cpu_build():
    text = "PyTorch version: 1.6.0\nCUDA used to build PyTorch: Could not collect\n"
    assert errors(f"{text}Is CUDA available: No\n") == []
    assert errors(text + SMI) == ["cpu-build"]


def test_a_mac_without_cuda_is_healthy():
    text = (
        "PyTorch version: 2.6.0\nCUDA used to build PyTorch: None\nOS: macOS 15.1 (arm64)\n"
        "Is CUDA available: False\nNvidia driver version: No CUDA\n"
    )
    assert parse_paste(text).machine.os_version == "15.1"
    assert [found.severity for found in diagnose(parse_paste(text))] == ["note"]


def test_torchs_answers_at_the_prompt_are_read():
    text = (
        ">>> torch.version.cuda\n'12.8'\n>>> torch.cuda.get_arch_list()\n['sm_75', 'sm_120']\n"
        "_CudaDeviceProperties(name='Quadro P620', major=6, minor=1, total_memory=1990MB)\n"
    )
    installed = parse_paste(text).installed
    assert (installed.torch_cuda, installed.torch_archs) == ("12.8", ("sm_75", "sm_120"))
    assert errors(text) == ["arch-too-old"]
    assert errors("torch 2.6.0+cpu\n>>> torch.cuda.is_available()\nFalse") == ["cpu-build"]


@pytest.mark.parametrize(("value", "expected"), [("2", ["gpu-hidden"]), ("1", []), ("$N", [])])
def test_a_variable_set_for_one_command_counts(value, expected):
    assert errors(f"{SMI}\n~$ CUDA_VISIBLE_DEVICES={value} python train.py\n") == expected


def test_several_outputs_are_put_together():
    assert errors(f"{SMI}\n$ pip list | grep torch\ntorch 2.12.0+cu130\n")[0] == "driver-too-old"


def test_what_the_text_leaves_open_gets_the_command_that_settles_it():
    (finding,) = diagnose(parse_paste(SMI))
    assert (finding.severity, "collect_env" in finding.fix) == ("note", True)


def test_a_pasted_snapshot_is_read_as_one():
    snapshot = parse_paste(COLLECT_ENV)
    assert parse_paste(json.dumps(snapshot.to_json(), indent=1)) == snapshot


@pytest.mark.parametrize(
    "text",
    [
        "",
        bytes(range(256)).decode("latin-1") * 9,
        "Dear teacher, my homework failed. Sorry!",
        "name,age\nAda,36",
        "Traceback (most recent call last):\nKeyError: 'label'",
    ],
    ids=["empty", "binary", "prose", "table", "other error"],
)
def test_unrelated_text_is_refused_with_what_to_paste(text):
    with pytest.raises(BadInput, match="nothing recognised") as refusal:
        parse_paste(text)
    assert "nvidia-smi" in refusal.value.problem.fix


def test_more_than_five_megabytes_are_refused():
    with pytest.raises(BadInput, match="5 MB"):
        parse_paste(SMI * 4000)


def _survives(text):
    try:
        snapshot = parse_paste(text)
    except BadInput as refusal:
        assert "nothing recognised" in str(refusal)
        return
    assert parse_snapshot(json.dumps(snapshot.to_json()), "it").machine == snapshot.machine
    assert report(snapshot, diagnose(snapshot)).startswith("###")


WHOLE = "".join(ALL)
pieces = st.builds(
    lambda start, length: WHOLE[start : start + length],
    st.integers(0, len(WHOLE)),
    st.integers(1, 900),
)


@given(st.lists(pieces | st.text(max_size=20), max_size=8), st.sampled_from(sorted(MANGLINGS)))
def test_no_mixture_of_scraps_crashes_the_parser(scraps, mangling):
    _survives(MANGLINGS[mangling]("".join(scraps)))


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", [" ", "a", "1.", "| 0 ", "`", "/home/a", "torch", "Error: ", "a@"])
def test_no_repetition_stalls_the_parser(unit):
    _survives(f"RuntimeError: CUDA error\n{unit * (60_000 // len(unit))}")
