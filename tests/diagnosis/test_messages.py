"""The data files, and what the structure of an exception shows without them."""

import json
import random
import re
import textwrap
from pathlib import Path
from typing import get_args

import pytest

from gpuwizard.diagnosis import causes
from gpuwizard.diagnosis.causes import Finder
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.transcript import split
from gpuwizard.doctor.examine import read_paste
from gpuwizard.model.codes import Code
from gpuwizard.model.snapshot_text import parse_snapshot
from tests.diagnosis.asking import CAUSES, EXAMPLES, OWN_EXAMPLES, advice, findings, first, hint_for
from tests.pastes import HEALTHY, MANGLINGS

PREFIXES = ("", "[rank3]: ", "2031-05-04 10:11:12,345 - ERROR - ", "(Worker pid=77) ", "> ")
FOLDERS = ("/home/ana/my env/lib/python3.12", "/opt/conda/envs/x/lib/python3.10")
ABOVE = ("", "Hello, since yesterday I see:\n\n", "$ python train.py\nLoading data\nEpoch 1/9\n")
BELOW = ("", "\n\nWhat can I do? Thanks", "\n\nProcess finished with exit code 1")


def varied(example, rng):
    """The example under another prefix, with other paths and surroundings."""
    text = example.replace("/env/site-", f"{rng.choice(FOLDERS)}/site-")
    if rng.random() < 0.3 and "File" not in text:
        text = "\n".join(textwrap.fill(line, 72) for line in text.splitlines())
    prefix = rng.choice(PREFIXES)
    text = "\n".join(prefix + line for line in text.splitlines())
    mangle = MANGLINGS[rng.choice(["untouched", "crlf", "bold", "code spans", "coloured"])]
    return mangle(rng.choice(ABOVE) + text + rng.choice(BELOW))


def is_from(finding, cause):
    wordings = [
        {"code": cause.code, **cause.wording, **each} for each in ({}, *cause.when.values())
    ]
    starts = [
        each["summary"].partition("{")[0] for each in wordings if each["code"] == finding.code
    ]
    return any(start in finding.summary for start in starts)


@pytest.mark.parametrize(
    ("cause", "example"),
    OWN_EXAMPLES,
    ids=lambda each: str(each)[-40:] if isinstance(each, str) else each.code,
)
def test_each_example_is_explained_by_its_own_cause_however_it_is_surrounded(cause, example):
    rng = random.Random(example)
    assert cause.message.source
    beside_a_machine = f"{example}\n\n{HEALTHY.replace('2.8.0', '1.6.0')}"
    for text in (example, *(varied(example, rng) for _ in range(4)), beside_a_machine):
        found = first(text)
        assert is_from(found, cause), (
            text,
            found,
        )
        assert found.evidence and found.fix and "{" not in found.summary + advice(found)


@pytest.mark.parametrize(("name", "signal"), causes.named_signals().items())
def test_each_shared_message_has_the_same_cause_however_it_is_surrounded(name, signal):
    for example in signal.examples:
        rng = random.Random(example)
        assert Finder(dict(enumerate(split(example)))).find(signal)
        codes = {first(text).code for text in (example, *(varied(example, rng) for _ in range(4)))}
        assert len(codes) == 1, example


def test_a_snapshot_of_a_paste_has_the_same_first_cause_as_the_paste():
    changed = []
    for example in (each for each in EXAMPLES if "Command '" not in each):  # no argument is kept
        stored = parse_snapshot(json.dumps(read_paste(example).to_json()), "it")
        if diagnose(stored)[0].code != first(example).code:
            changed.append((example, stored.error))
    assert not changed


def test_every_condition_names_a_clue_and_every_code_is_known():
    source = "".join(path.read_text("utf-8") for path in Path(causes.__file__).parent.glob("*.py"))
    known = {*re.findall(r'"([a-z0-9-]+)"', source), *causes.named_signals()}
    known |= {f"{kind}-{code}" for kind in ("judged", "measured") for code in get_args(Code)}
    known |= {"windows", "linux", "macos", "nvidia", "amd", "intel", "apple"}
    for cause in CAUSES:
        conditions = " ".join([*cause.shown_by, *cause.weights, *cause.unless, *cause.when])
        assert set(re.findall(r"[\w-]+", conditions)) <= known, cause
        codes = {cause.code, *(each.get("code", cause.code) for each in cause.when.values())}
        codes.update(cause.message.follows if cause.message else ())
        assert codes - {"any", "hidden-gpu"} <= set(get_args(Code))


def test_a_name_that_the_installed_torch_has_is_not_blamed_on_its_age():
    text = f"AttributeError: module 'torch' has no attribute 'xpu'\n{HEALTHY}"
    assert first(text).code == "unsettled"


def test_the_fix_is_for_the_system_in_the_traceback():
    frame = r'File "C:\app\venv\Lib\site-packages\triton\runtime\build.py", line 5, in _build'
    found = first(f"{frame}\nRuntimeError: Failed to find C compiler.")
    assert "triton-windows" in found.fix and "apt" not in found.fix


def test_a_torch_that_cannot_reach_the_gpu_comes_before_what_follows_from_it():
    text = "cudaGetDeviceCount(). Error 804: x\nCUDA Setup failed despite GPU being available."
    assert hint_for(text).code == "driver-mismatch"


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"colou?r (a|b)+c|other", "color abc"),
        (r"x{0,3}yz\.[(|]end", "yz.|end"),
        (r"(?<!no)match(es)?\b|never", "MATCH"),
    ],
)
def test_the_quick_look_for_plain_text_loses_no_match(pattern, text):
    assert Finder(dict(enumerate(split(text)))).has(pattern)


def frame(path):
    return f'File "/env/site-packages/{path}", line 1, in f\n'


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (frame("peft/a.py") + "ImportError: cannot import name 'X' from 'transformers'", "package-versions"),
        (frame("trl/a.py") + "TypeError: f() got an unexpected keyword argument 'x'", "package-versions"),
        ("ModuleNotFoundError: No module named 'apex'", "package-missing"),
        ("cannot import name 'Options' from 'torch.onnx._internal'", "companion-mismatch"),
        (frame("torch/nn/modules/module.py") + "KeyError: 'labels'", "program-error"),
        ("Caught KeyError in DataLoader worker process 0.\nKeyError: 7", "program-error"),
        ("torch.cuda.is_available() is True here, but:\nNo GPU being used. Careful!", "wrong-environment"),
        ("RuntimeError: expected device cpu but got device cuda:0", "program-error"),
        ("On my MacBook:\nOSError: CUDA_HOME environment variable is not set.", "wrong-vendor"),
        ("No solution found: there is no version of torch==2.7.0+cu126 and your project depends on torch==2.7.0+cu126", "no-matching-wheel"),
    ],
)  # fmt: skip
def test_what_no_row_knows_is_judged_by_its_kind_and_its_place(text, code):
    found = first(text)
    assert found.code == code and "install apex" not in found.fix


def test_no_build_is_guessed_for_an_old_driver_of_unknown_version():
    text = "CUDA driver version is insufficient for CUDA runtime version"
    found = first(text)
    assert found.code == "driver-too-old" and "torch==" not in found.fix


NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"
IMPORTING_TORCH = 'File "/env/site-packages/torch/__init__.py", line 9, in <module>\n'
IN_COLAB = "<ipython-input-3-0> in <module>\n----> 2 import maps\n\n5 frames\n/usr/local/lib/python3.11/dist-packages/"


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (f"Found existing installation: torch 2.4.1+cu121\nUninstalling torch-2.4.1+cu121:\n\n{NO_CUDA}", "torch-replaced", "2.4.1+cu121"),
        ("RTX 5090 with torch 2.5.1 and CUDA 12.1. Output is black.", "arch-too-new", "cu128"),
        (frame("faster_whisper/a.py") + "RuntimeError: CUDA failed with error CUDA driver version is insufficient", "driver-too-old", "Another torch would not help"),
        (frame("faster_whisper/a.py") + "RuntimeError: parallel_for failed: cudaErrorNoKernelImageForDevice", "arch-too-new", "Another torch would not help"),
        ("ERROR: No matching distribution found for torch==2.0.1+cu118", "no-matching-wheel", "-m pip install torch==2.0.1+cu118 --extra-index-url https://download.pytorch.org/whl/cu118"),
        ("Python 3.13\nERROR: No matching distribution found for torch==2.2.2", "no-matching-wheel", "not published for Python 3.13"),
        ("Python 3.10, triton\nmain.c:5:10: fatal error: Python.h: No such file or directory", "no-compiler", "apt install python3.10-dev"),
        ("line 9: conda: command not found\nModuleNotFoundError: No module named 'torch'", "wrong-environment", "never activated"),
        ("It works in the terminal, but in Jupyter:\nModuleNotFoundError: No module named 'torch'", "wrong-environment", "%pip"),
        ("pytorch-cpu 1.2.0 py37_cpu_1 pytorch\nModuleNotFoundError: No module named 'torch'", "wrong-environment", "conda activate"),
        (IN_COLAB + "PIL/Image.py in <module>\nImportError: cannot import name 'a' from 'PIL._util'", "stale-kernel", "Restart"),
        (frame("kornia/a.py").replace("in f", "in <module>") + "ImportError: cannot import name 'a' from 'yaml' (/home/ana/yaml.py)", "wrong-environment", "file of yours"),
        ("ImportError: libc10.so: cannot open shared object file", "import-order", "Import torch first"),
        ("On Kaggle with a T4 GPU, the model is not on CUDA.", "program-error", ".to("),
        (IMPORTING_TORCH + "ImportError: Failed to load PyTorch C extensions:\nIt appears that PyTorch has loaded the `torch/_C` folder", "wrong-environment", "another version of Python"),
        (IMPORTING_TORCH + "ModuleNotFoundError: No module named 'torch.version'", "torch-fails", "damaged"),
        ("RuntimeError: cuda runtime error (3) initialization error", "fork-after-cuda", "spawn"),
        ("My 1650 Super gives black images", "card-lacks-feature", "float32"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_89'\nRuntimeError: Error compiling objects for extension", "nvcc-too-old", "sm_89"),
        ("torch.OutOfMemoryError: CUDA out of memory.\n" + frame("torch/distributed/run.py") + "ChildFailedError:", "out-of-memory", "batch"),
    ],
)  # fmt: skip
def test_the_facts_and_the_order_of_a_text_decide_its_cause_and_fill_the_fix(text, code, words):
    found = first(text)
    assert (found.code, words in f"{found.summary} {advice(found)}") == (code, True), found


def test_a_terminal_user_gets_pip_and_a_notebook_user_the_magic():
    error = "ModuleNotFoundError: No module named 'timm'"
    assert first(error).command == "python -m pip install timm"
    assert first(f"Cell In[2], line 1\n{error}").command == "%pip install timm"
    assert "%pip" not in first("ModuleNotFoundError: No module named 'torch'").fix


def test_causes_that_the_text_cannot_tell_apart_come_with_the_command_that_can():
    found = findings("torch.cuda.is_available() is False")
    assert [each.code for each in found] == ["cpu-build", "gpu-hidden", "driver-too-old"]
    assert "print(torch.version.cuda, torch.cuda.is_available())" in found[0].fix
    assert all(each.fix.count("If it") for each in found)


def test_a_clash_of_packages_leads_to_the_cure_with_the_import_that_fails():
    text = frame("peft/tuners/__init__.py").replace("in f", "in <module>")
    remedy = first(text + "ImportError: cannot import name 'X' from 'transformers'").remedy
    assert (remedy.command, remedy.code, remedy.fix) == ("doctor", "import peft.tuners", True)
