import json
from pathlib import Path

import pytest

from gpuwizard.model.problem import BadInput
from gpuwizard.project.reading import read_project
from gpuwizard.project.requirements import read_constraints
from tests.values import Machine

LINUX = Machine(os="linux", arch="x86_64", python="3.11")
MAC = Machine(os="macos", arch="arm64", python="3.11")
CU124 = "https://download.pytorch.org/whl/cu124"


def read(name, text=None, machine=LINUX):
    if text is not None:
        Path(name).write_text(text)
    return read_project(Path(name), machine, in_conda=False)[1]


def asked(project):
    return sorted(str(wish.requirement) for wish in project.asked)


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "!pip install no"}, *code]})


UV_LOCK = f"""
version = 1
requires-python = ">=3.10"

[[package]]
name = "paper"
version = "0.1.0"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "torch", version = "2.6.0", source = {{ registry = "https://own.test/simple" }}, marker = "sys_platform == 'darwin'" }},
    {{ name = "torch", version = "2.6.0+cu124", source = {{ registry = "{CU124}" }}, marker = "sys_platform != 'darwin'" }},
    {{ name = "tqdm" }},
]
[package.dev-dependencies]
dev = [{{ name = "pytest" }}]

[[package]]
name = "torch"
version = "2.6.0"
source = {{ registry = "https://own.test/simple" }}

[[package]]
name = "torch"
version = "2.6.0+cu124"
source = {{ registry = "{CU124}" }}

[[package]]
name = "tqdm"
version = "4.66.0"
source = {{ registry = "https://own.test/simple" }}
dependencies = [{{ name = "colorama", marker = "sys_platform == 'win32'" }}]
sdist = {{ url = "https://own.test/tqdm-4.66.0.tar.gz", hash = "sha256:00" }}

[[package]]
name = "colorama"
version = "0.4.6"
source = {{ registry = "https://own.test/simple" }}

[[package]]
name = "pytest"
version = "8.0.0"
source = {{ registry = "https://own.test/simple" }}
"""
POETRY_LOCK = f"""
[[package]]
name = "colorama"
version = "0.4.6"
[[package]]
name = "torch"
version = "2.6.0+cu124"
[package.source]
type = "legacy"
url = "{CU124}"
[[package]]
name = "tqdm"
version = "4.66.0"
[package.dependencies]
colorama = {{version = "*", markers = "platform_system == \\"Windows\\""}}
[[package]]
name = "pytest"
version = "8.0.0"
category = "dev"
"""
POETRY_2_LOCK = """
[[package]]
name = "torch"
version = "2.6.0"
groups = ["main"]
markers = "sys_platform == \\"darwin\\""
[[package]]
name = "torch"
version = "2.6.0+cu124"
groups = ["main", "dev"]
markers = {main = "sys_platform == \\"linux\\"", dev = "sys_platform == \\"win32\\""}
[[package]]
name = "tqdm"
version = "4.66.0"
groups = ["main"]
"""
PYLOCK = """
lock-version = "1.0"
[[packages]]
name = "torch"
version = "2.6.0+cu124"
[[packages]]
name = "tqdm"
version = "4.66.0"
[[packages]]
name = "colorama"
version = "0.4.6"
marker = "sys_platform == 'win32'"
"""
PIXI = """
[pypi-dependencies]
torch = "*"
tqdm = "==4.66.0"
[target.linux-64.pypi-dependencies]
torch = { version = "==2.6.0+cu124" }
[target.win-64.dependencies]
colorama = "*"
"""
PIPFILE = """
[[source]]
name = "pypi"
url = "https://own.test/simple"
[packages]
torch = {version = "==2.6.0+cu124", index = "pytorch"}
tqdm = "==4.66.0"
colorama = {version = "*", sys_platform = "== 'win32'"}
[dev-packages]
pytest = "*"
"""
PIPFILE_LOCK = {"default": {"torch": {"version": "==2.6.0+cu124"}, "tqdm": {"version": "==4.66.0"}}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", UV_LOCK),
        ("poetry.lock", POETRY_LOCK),
        ("poetry.lock", POETRY_2_LOCK),
        ("pylock.toml", PYLOCK),
        ("pylock.gpu.toml", PYLOCK),
        ("pixi.toml", PIXI),
        ("pyproject.toml", PIXI.replace("\n[", "\n[tool.pixi.")),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntqdm = "4.66.0"\n[tool.poetry.group.gpu.dependencies]\ntorch = "2.6.0+cu124"'),
        ("Pipfile", PIPFILE),
        ("Pipfile.lock", json.dumps(PIPFILE_LOCK)),
        ("setup.cfg", "[options]\ninstall_requires =\n  torch==2.6.0+cu124  # GPU\n  tqdm==4.66.0\n  colorama; os_name=='nt'"),
        ("setup.cfg", "[options]\ninstall_requires = tqdm==4.66.0\n[options.extras_require]\ngpu = torch==2.6.0+cu124"),
        ("a.ipynb", notebook(f"!pip install -q torch==2.6.0+cu124 \\\n  --index-url {CU124}", "%pip install 'tqdm==4.66.0' >/dev/null")),
        ("a.ipynb", notebook("!pip install torch==1.0\n# !pip install no", "!cd x && {sys.executable} -m pip -q install torch==2.6.0+cu124 && echo no", "%%bash\nuv pip install --python x tqdm==4.66.0 torch # it's new")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)  # fmt: skip
def test_every_kind_of_file_gives_the_same_wishes(name, text):
    project = read(name, text)
    assert asked(project) == ["torch==2.6.0+cu124", "tqdm==4.66.0"]
    assert set(project.indexes) <= {CU124}


@pytest.mark.parametrize(("name", "text"), [("uv.lock", UV_LOCK), ("poetry.lock", POETRY_2_LOCK)])
def test_a_lock_gives_each_machine_its_own_torch(name, text):
    assert asked(read(name, text, MAC)) == ["torch==2.6.0", "tqdm==4.66.0"]


def test_pixis_conda_tables_name_release_variant_and_python():
    text = (
        '[dependencies]\npython = "3.11.*"\npytorch = { version = ">=2.5, <3", build = "cuda126*" }'
    )
    project = read("pixi.toml", text)
    assert (asked(project), project.python) == (["torch<3,>=2.5"], "==3.11.*")
    assert project.variant == ("cu126", "pixi.toml line 3")


@pytest.mark.parametrize("name", ["pytorch", "pytorch-gpu", "pytorch-cpu"])
def test_pixis_feature_with_torch_is_found_under_any_of_condas_names(name):
    project = read("pixi.toml", f'[feature.ml.dependencies]\n{name} = ">=2.5"')
    assert asked(project) == ["torch>=2.5"]


def test_a_notebook_says_what_it_could_not_read():
    project = read("a.ipynb", notebook("!pip install -r gone.txt {name} timm", "import torch.nn"))
    assert asked(project) == ["timm"]
    assert [note.summary.split(" was ")[0] for note in project.notes] == [
        "-r gone.txt (a.ipynb cell 2)",
        "{name} (a.ipynb cell 2)",
    ]


def test_a_folder_gives_its_most_telling_file_and_says_which():
    files = {
        "uv.lock": UV_LOCK,
        "environment.yml": "dependencies: [pytorch]",
        "requirements.txt": "torch",
        "pyproject.toml": '[project]\ndependencies = ["torch"]',
    }
    for name, text in files.items():
        Path(name).write_text(text)
    for name in files:
        path, project = read_project(Path(), LINUX, in_conda=True)
        assert (path.name, project.notes[0].summary) == (name, f"Reading {name}.")
        if name == "environment.yml":
            assert read_project(Path(), LINUX, in_conda=False)[0].name == "requirements.txt"
        path.unlink()
    assert not read(".").asked


def test_a_folders_file_without_torch_is_passed_over_with_a_word():
    Path("requirements.txt").write_text("sphinx")
    Path("setup.cfg").write_text("[options]\ninstall_requires = peft")
    assert read(".").notes[0].evidence == ("requirements.txt does not mention torch.",)


def test_code_to_build_is_set_aside_and_the_other_lines_are_read():
    Path("repo").mkdir()
    Path("repo/requirements.txt").write_text(
        "clip @ git+https://git.test/clip@abc\nnumpy @ file:///croot/numpy_1/work\n-e .\nx.tar.gz"
    )
    text = "dependencies:\n- pip:\n  - submodules/simple-knn\n  - -r file:requirements.txt"
    project = read("repo/environment.yml", text)
    assert asked(project) == ["numpy"]
    assert [unbuilt.source for unbuilt in project.unbuilt] == [
        "repo/submodules/simple-knn",
        "clip @ git+https://git.test/clip@abc",
        "./repo",
        "repo/x.tar.gz",
    ]


def test_a_package_that_uv_takes_from_git_is_not_asked_of_an_index():
    text = '[project]\ndependencies = ["clip"]\n[tool.uv.sources]\nclip = { git = "https://git.test/c", tag = "v1" }'
    project = read("pyproject.toml", text)
    assert (asked(project), project.unbuilt[0].source) == ([], "clip @ git+https://git.test/c@v1")


def test_variables_are_filled_in_as_pip_does_but_never_where_they_would_be_shown(monkeypatch):
    monkeypatch.setenv("PIN", "2.5.1")
    Path("c.txt").write_text("torch==${PIN}\n-i https://me:${PIN}@own.test/${PIN}")
    assert str(read_constraints(["c.txt"], LINUX)["torch"].spec) == "==2.5.1"
    assert list(read("c.txt").indexes) == ["https://me:2.5.1@own.test/${PIN}"]
    monkeypatch.delenv("PIN")
    with pytest.raises(BadInput) as raised:
        read("c.txt")
    assert raised.value.problem.fix == "Set the variable PIN."


def test_what_includes_and_aliases_repeat_is_read_once():
    for n in range(40):
        Path(f"{n}.txt").write_text(f"-r {n + 1}.txt\n-r {n + 1}.txt")
    Path("40.txt").write_text("torch")
    assert asked(read("0.txt")) == ["torch"]
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert asked(read("e.yml", laughs + "? *a60\n: x\ndependencies: [&t pytorch, *t]")) == ["torch"]
    with pytest.raises(BadInput, match="should be one name"):
        read("e.yml", laughs + "channels: *a60")


def test_an_old_poetry_lock_with_a_release_for_each_python_gives_one():
    releases = {"1.6.0": ">=3.7", "1.9.3": ">=3.8", "1.18.0": ">=3.12"}
    scipy = '[[package]]\nname = "scipy"\nversion = "{}"\npython-versions = "{}"\n'
    project = read("poetry.lock", POETRY_LOCK + "".join(scipy.format(*r) for r in releases.items()))
    assert asked(project) == ["scipy==1.9.3", "torch==2.6.0+cu124", "tqdm==4.66.0"]
    assert "several releases of scipy" in project.notes[0].summary


def test_one_commands_options_do_not_bind_a_notebooks_other_packages():
    cell = "!pip install --no-index a -f ./wheels\n!pip install b -i https://own.test/simple"
    project = read("a.ipynb", notebook(cell))
    assert (project.options, project.roles["https://own.test/simple"]) == ({}, "extra")
    assert project.notes[0].summary.startswith("--no-index (a.ipynb cell 2) was left out")
