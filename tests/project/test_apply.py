from pathlib import Path

import pytest

from gpuwizard.model.problem import BadInput
from tests.machines import chooser, chosen, planned, snapshot_file

PINNED = ["torch 1.11.0+cu113", "torchvision 0.12.0+cu113", "numpy<2"]
WHEEL = "https://download.pytorch.org/whl/cu113/torch-1.11.0%2Bcu113-cp38-cp38-linux_x86_64.whl"


def project(text, name="requirements.txt", card="8.6", encoding="utf-8", **machine):
    Path(name).write_bytes(text.encode(encoding))
    machine = {"driver": "570", "python": "3.8", **machine}
    return "--snapshot", snapshot_file(("card", card), **machine), "--from", name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch==1.11.0+cu113\ntorchvision==0.12.0+cu113\n"),
        ("requirements.txt", "# Paper\r\n\r\nTorch == 1.11.0+cu113  # GPU\r\nTorchVision\r\n"),
        ("requirements.txt", "torch==1.11.0+cu113 \\\n  --hash=sha256:00\ntorchvision"),
        ("requirements.txt", f"torch @ {WHEEL}\ntorchvision"),
        ("requirements.txt", f"{WHEEL}\ntorchvision\n-e .\ngit+https://example.org/x.git"),
        ("requirements.txt", "torch==1.11.0 -i https://download.pytorch.org/whl/cu113\ntorchvision"),
        ("requirements.txt", "torch==1.11.0+cu113; os_name=='posix'\ntorch==2.0.0; os_name=='nt'\ntorchvision"),
        ("requirements.txt", "# conda\npytorch=1.11.0=py3.8_cuda11.3_cudnn8.2.0_0\ntorchvision=0.12.0=py38_cu113\n_x=1=h"),
        ("environment.yml", "dependencies:\n- pytorch::pytorch=1.11\n- cudatoolkit=11.3.1\n- torchvision"),
        ("environment.yml", "dependencies:\n- pytorch 1.11.0 *cuda11.3*\n- torchvision>=0.12,<0.13"),
        ("Env.YAML", "dependencies:\n- python=3.8\n- pip:\n  - torch==1.11.0+cu113\n  - torchvision"),
        ("pyproject.toml", '[project]\ndependencies = ["torch==1.11.0+cu113", "torchvision"]'),
        ("pyproject.toml", '[project.optional-dependencies]\ngpu = ["torch==1.11.0+cu113", "torchvision"]'),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.8"\ntorch = {version = "1.11.0+cu113"}\ntorchvision = "^0.12"'),
    ],
)  # fmt: skip
def test_every_way_to_write_the_same_pins(full_index, name, text):
    assert planned(*project(text, name)) == PINNED


def test_a_freeze_saved_by_powershell(full_index):
    text = "absl-py==1.0\r\ntorch==1.11.0+cu113\r\ntorchvision==0.12.0+cu113\r\n"
    assert planned(*project(text, encoding="utf-16")) == PINNED


def test_includes_and_constraints(full_index):
    Path("deps").mkdir()
    Path("deps/base.txt").write_text("torch\ntorchvision\n-c pins.txt")
    Path("deps/pins.txt").write_text("torch==1.11.0+cu113\ntorchaudio==0.11.0")
    assert planned(*project("--requirement=deps/base.txt")) == PINNED


def test_a_variant_that_cannot_run_moves_within_its_release(full_index):
    choice = chooser(*project("torch==1.11.0+cu102")).choice()
    assert chosen(choice) == "1.11.0+cu115"
    [note] = choice.notes
    assert "requirements.txt line 1 asks for cu102" in note.summary
    assert "has no code" in note.evidence[0]


def test_a_release_that_cannot_run_names_the_line_and_the_smallest_change(full_index):
    words = project("tqdm\ntorch==2.5.1\ntorchvision==0.20.1", card="12.0", python="3.11")
    refusal = chooser(*words).choice().refusal
    assert "requirements.txt line 2 asks for torch==2.5.1." in refusal.evidence
    assert "is torch==2.7.0, torchvision==0.22.0." in refusal.fix
    assert planned(*words, remedy=refusal.remedy)[:2] == [
        "torch 2.7.0+cu128",
        "torchvision 0.22.0+cu128",
    ]


def test_a_companions_pin_that_has_no_wheel_names_the_line_and_one_that_has(full_index):
    words = project("torch==2.0.0\ntorchvision==0.15.0")
    refusal = chooser(*words).choice().refusal
    assert refusal.evidence == ("requirements.txt line 2 asks for torchvision==0.15.0.",)
    assert planned(*words, remedy=refusal.remedy)[1] == "torchvision 0.15.1+cu117"


def test_a_uv_project_with_a_cpu_and_a_gpu_index_means_the_gpu_one(full_index):
    indexes = "".join(
        f'[[tool.uv.index]]\nurl = "https://download.pytorch.org/whl/{variant}"\n'
        for variant in ("cpu", "cu113")
    )
    words = project(f'[project]\ndependencies = ["torch~=1.11.0"]\n{indexes}', "pyproject.toml")
    assert planned(*words)[0] == "torch 1.11.0+cu113"


def test_a_new_environment_gets_a_python_that_has_the_release(full_index, tmp_path):
    words = project(
        "dependencies:\n- python=3.8\n- pytorch=1.11.0", "environment.yml", python="3.11"
    )
    assert "--new-env" in chooser(*words).choice().refusal.fix
    made = chooser(*words, "--new-env", tmp_path / "new")
    assert (made.machine.python, chosen(made.choice())) == ("3.8", "1.11.0+cu115")


@pytest.mark.parametrize(("pin", "kept"), [("1.26.4", "numpy<2,==1.26.4"), ("1.0", "numpy<2")])
def test_a_numpy_pin_is_kept_if_it_has_a_wheel(full_index, pin, kept):
    assert planned(*project(f"torch==1.11.0\nnumpy=={pin}"))[-1] == kept


def test_a_named_index_is_not_asked_without_consent(index):
    index.add_torch("2.4.0", "cu121")
    other = f"{index.root}/other"
    link = index.add_torch("2.4.1", "cu121").rename(
        index.folder / "torch-2.4.1+cu121-py3-none-any.whl"
    )
    index.pages["/other/torch/"] = f"<a href='/{link.name.replace('+', '%2B')}'>".encode()
    words = project(f"--extra-index-url {other}\ntorch")
    choice = chooser(*words, "--yes").choice()
    assert (chosen(choice), [note.code for note in choice.notes]) == (
        "2.4.0+cu121",
        ["needs-consent"],
    )
    assert index.sent("/other") == 0
    assert chosen(chooser(*words, "--index", other).choice()) == "2.4.1+cu121"


def test_the_rest_comes_on_request_without_torchs_own_libraries(full_index):
    words = project(
        "torch==1.11.0\npaper-tools>=4\nnvidia-cublas-cu11==11.1\npywin32; os_name=='nt'"
    )
    assert planned(*words) == ["torch 1.11.0+cu115", "numpy<2"]
    assert planned(*words, "--rest")[2:] == ["paper-tools>=4"]


def test_the_rest_keeps_what_only_sounds_like_torchs_and_names_what_it_leaves(full_index):
    kept = ["tritonclient==2.0", "nvidia-cutlass-dsl==4.0", "nvidia-cuda-nvcc-cu12==12.1"]
    lines = ["torch==2.5.1", "triton==3.1.0", "clip @ git+https://git.test/clip", *kept]
    words = *project("\n".join(lines), python="3.11"), "--rest"
    assert planned(*words)[2:] == kept
    library, unbuilt = chooser(*words).target.files.notes
    assert library.summary.endswith(": triton.")
    assert unbuilt.remedy.approved == ("git+https://git.test/clip",)


@pytest.mark.parametrize(("line", "kept"), [("numpy==1.26.4", "numpy==1.26.4"), ("", "numpy<2")])
def test_moving_torch_frees_its_companions_and_keeps_numpy(full_index, line, kept):
    words = project(f"torch==2.0.1\ntorchvision==0.15.2\n{line}", card="12.0", python="3.11")
    remedy = chooser(*words).choice().refusal.remedy
    assert planned(*words, remedy=remedy) == ["torch 2.7.0+cu128", "torchvision 0.22.0+cu128", kept]
    [note] = chooser(*words, remedy=remedy).target.files.notes
    assert note.evidence == ("requirements.txt line 2 asks for torchvision==0.15.2.",)


def test_another_packages_index_names_no_variant():
    words = project("torch\n-f https://mmcv.test/dist/cu118/torch2.0/index.html")
    assert chooser(*words).target.files.prefer_variant is None


def test_a_project_that_needs_torch_through_others_gets_one(index):
    for release in ("2.4.1", "2.5.1"):
        index.add_torch(release, "cu124")
    index.add("paper-kit", "1.0", requires=["torch<2.5"])
    index.add("paper-kit", "2.0", requires=["peft"])
    for line, release in {"transformers": "2.5.1", "paper-kit": "2.5.1", "paper-kit==1.0": "2.4.1"}.items():  # fmt: skip
        choice = chooser(*project(f"tqdm\n{line}", python="3.11")).choice()
        assert chosen(choice) == f"{release}+cu124"
        assert "line 2 asks for" in choice.notes[0].summary


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "torch\n\ntorch vision please", "requirements.txt line 3 cannot be read"),
        ("requirements.txt", "-r gone.txt", "line 1 includes gone.txt, which does not exist"),
        ("requirements.txt", "torch\n-r ./requirements.txt", "line 2 includes ./requirements.txt, which makes a circle"),
        ("requirements.txt", "pandas", "does not mention torch."),
        ("requirements.txt", "torch; os_name=='nt'", "does not mention torch for this machine"),
        ("environment.yml", "dependencies:\n- pytorch\n x: [", "environment.yml line 3"),
        ("pyproject.toml", "[project\n", "line 1"),
    ],
)  # fmt: skip
def test_bad_files_name_the_place(name, text, message):
    with pytest.raises(BadInput) as raised:
        chooser(*project(text, name))
    assert message in str(raised.value)
