"""Every parser of ours gives an answer or a clear error, whatever it is handed.

Random text seldom gets past a parser's first line, so most inputs are good ones, damaged.
"""

import contextlib
import json
import os
from pathlib import Path

import pytest
import tomlkit
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.judge.tags import parse_wheel_name
from gpuwizard.model.build import Settings
from gpuwizard.model.plan import FromFiles
from gpuwizard.model.problem import BadInput, Failure, redact
from gpuwizard.model.request import Request, admits
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.model.versions import Version
from gpuwizard.project.apply import with_project, with_rest
from gpuwizard.project.consent import with_sources
from gpuwizard.project.policy import parse_policy
from gpuwizard.project.reading import read_project
from gpuwizard.system.addresses import checked_address, without_credentials
from gpuwizard.system.files import read_text
from gpuwizard.terminal.arguments import parse, request_from
from tests import pastes
from tests.project import test_reading as samples

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "40"))
quickly = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))

AWKWARD = [
    *"\n\r\t\0 []{}()'\"\\/@#;:=,.*~^|&$%-+!<>٣²€\ufeff\u2028",
    "9" * 5000, "[" * 600, "(" * 600, "===foo", "~nouser/x", "http://[", "file://[", "${X}", " -r ",
    "; python_version ~= '3'", "; os_name < 'a'", "\\ud800", "x" * 300, "null", "true", "1e999",
]  # fmt: skip
pieces = st.sampled_from(AWKWARD) | st.text(max_size=4)
values = st.recursive(
    pieces | st.booleans() | st.integers(-1, 2**62) | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(pieces, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 6)) :]
    return text


@st.composite
def with_a_wrong_value(draw, data):
    """The same tables and lists, with another value at one place."""
    if not data or not isinstance(data, (dict, list)) or not draw(st.integers(0, 9)):
        return draw(damaged(data) | values if isinstance(data, str) else values)
    key = draw(st.sampled_from(list(data) if isinstance(data, dict) else range(len(data))))
    changed = data.copy()
    changed[key] = draw(with_a_wrong_value(data[key]))
    return changed


def variations(text):
    """Of a file's text and, if it is JSON or TOML, of its values."""
    for loads, dumps in ((json.loads, json.dumps), (lambda t: tomlkit.parse(t).unwrap(), as_toml)):
        with contextlib.suppress(ValueError):
            return damaged(text) | with_a_wrong_value(loads(text)).map(dumps)
    return damaged(text)


def as_toml(data):
    return tomlkit.dumps(data if isinstance(data, dict) else {"value": data})


@contextlib.contextmanager
def at_worst_a_clear_error():
    try:
        yield
    except Failure as failure:
        assert failure.problem.summary and failure.problem.fix


PROJECTS = {
    "requirements.txt": f"-i {samples.CU124}\ntorch==2.5.1+cu124 ; os_name == 'posix'\ntorchvision>=0.20\nnumpy==1.26.4\n-e ./x\na @ https://h.test/a-1-py3-none-any.whl\n-c b.txt",
    "export.txt": "pytorch=1.11.0=py3.8_cuda11.3_0\ncudatoolkit=11.3.1=h2\npython=3.8.5=h0",
    "environment.yml": "channels: [pytorch]\ndependencies:\n- python>=3.8\n- pytorch 2.1 *cuda12.1*\n- cudatoolkit=11.3\n- pip:\n  - tqdm==4.0",
    "pyproject.toml": '[project]\nrequires-python = ">=3.9"\ndependencies = ["torch==2.5.1"]\n[tool.uv.sources]\ntorch = [{index = "a", marker = "os_name == \'posix\'"}]\n[[tool.uv.index]]\nname = "a"\nurl = "https://h.test/cu124"\n[tool.poetry.dependencies]\npython = "^3.9"\ntorchvision = {version = "~0.20", python = "<3.13", platform = "linux", extras = ["a"]}',
    "uv.lock": samples.UV_LOCK,
    "poetry.lock": samples.POETRY_LOCK,
    "two.poetry.lock": samples.POETRY_2_LOCK,
    "pylock.toml": samples.PYLOCK,
    "pixi.toml": samples.PIXI + '[dependencies]\npytorch = {version = "2.5.*", build = "cuda126*"}',
    "Pipfile": samples.PIPFILE,
    "Pipfile.lock": json.dumps(samples.PIPFILE_LOCK),
    "setup.cfg": "[options]\npython_requires = >=3.8\ninstall_requires =\n  torch==2.5.1\n  tqdm",
    "a.ipynb": samples.notebook("!pip install -q 'torch==2.5.1' -f x", "%conda install -c a b=1"),
}
PROJECT_VARIATIONS = {name: variations(text) for name, text in PROJECTS.items()}


def use_project(name, text):
    Path("b.txt").write_text("numpy<2")
    Path(name).write_text(text)
    path, project = read_project(Path(name), samples.LINUX, in_conda=False)
    request, files = with_sources(Request(), FromFiles(), project.indexes, (), Settings())
    request, files = with_project(request, files, path, project, samples.LINUX)
    with_rest(files, path, project, Request(with_rest=True), "pip")
    for limit in filter(None, [request.torch, files.python]):
        limit.admits(Version("2.5.1"))


@pytest.mark.parametrize("name", PROJECTS)
@quickly
@given(st.data())
def test_a_projects_file(name, data):
    with at_worst_a_clear_error():
        use_project(name, data.draw(PROJECT_VARIATIONS[name]))


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("r.txt", "torch===foo", "r.txt line 1 cannot be read: torch===foo"),
        ("r.txt", "torch; python_version ~= '3'", "r.txt line 1 has a marker"),
        ("r.txt", "torch==1." + "9" * 5000, "r.txt line 1 cannot be read"),
        ("r.txt", "-r ~nouser/x", "~nouser is nobody's home folder"),
        ("r.txt", "-i http://[", "not an address for r.txt line 1"),
        ("e.yml", "[" * 600 + "]" * 600, "nested too deeply"),
    ],
    ids=range(6),
)
def test_an_error_in_a_projects_file_names_its_cause(name, text, told):
    with pytest.raises(BadInput, match=told):
        use_project(name, text)


@quickly
@given(variations('format = 1\ntorch = ">=2.4"\nwith = ["a<2"]\nindex = "~/w"\nhelp = "Ana"'))
def test_a_policy(text):
    with at_worst_a_clear_error():
        if torch := parse_policy(text, Path("gpuwizard.toml")).get("torch"):
            torch.value.admits(Version("2.5.1"))


SNAPSHOT = {
    "machine": {"os": "linux", "python": "3.11", "driver": "550.54", "env": {"CUDA_VISIBLE_DEVICES": "0"}, "gpus": [{"vendor": "nvidia", "name": "T4", "capability": "7.5"}]},
    "installed": {"packages": {"torch": "2.5.1+cu124", "torchvision": "0.20.1", "numpy": "2.0"}, "torch_archs": ["sm_75", "compute_90"], "torch_variant": "cu124", "requires_torch": {"torchvision": "==2.5.1"}},
    "error": "CUDA error: no kernel image is available",
}  # fmt: skip


def use_snapshot(snapshot):
    json.dumps([snapshot.to_json(), [f.to_json() for f in diagnose(snapshot)]], ensure_ascii=False).encode()  # fmt: skip


@quickly
@given(variations(json.dumps(SNAPSHOT)))
@example(json.dumps(SNAPSHOT).replace("T4", "\\ud800"))
@example(json.dumps(SNAPSHOT).replace("2.5.1", "2." + "9" * 5000))
@example(json.dumps(SNAPSHOT).replace("sm_75", "sm_" + "9" * 5000))
@example(json.dumps(SNAPSHOT).replace('"0"', '"' + "9" * 5000 + '"'))
def test_a_snapshot(text):
    with at_worst_a_clear_error():
        use_snapshot(parse_snapshot(text, "machine.json"))


PASTES = [text for name, text in vars(pastes).items() if name.isupper() and isinstance(text, str)]


@quickly
@given(st.sampled_from(PASTES).flatmap(damaged))
def test_a_paste(text):
    with at_worst_a_clear_error():
        use_snapshot(parse_paste(text))


OPTIONS = {"--torch": ">=2.4,<2.8", "--with": "a[b]==1.0", "--index": "https://me:pw@h.test:80/whl", "--cuda": "12.4", "--variant": "cu126", "--from": "~/x"}  # fmt: skip


@pytest.mark.parametrize("option", OPTIONS)
@quickly
@given(st.data())
def test_an_option(option, data):
    with at_worst_a_clear_error():
        request = request_from(
            parse("install", [f"{option}={data.draw(damaged(OPTIONS[option]))}"])
        )
        assert request_from(parse("install", ["=".join(request.words())] if request.words() else [])).words() == request.words()  # fmt: skip
        if request.torch:
            admits(request.torch.spec, Version("2.5.1"))


@quickly
@given(damaged("https://h.test/torch-2.5.1%2Bcu124-1-cp311-cp311-linux_x86_64.whl#sha256=0"))
def test_a_wheels_name(address):
    if wheel := parse_wheel_name(address):
        assert wheel.version >= Version("0.dev0")


@quickly
@given(st.binary(max_size=40))
def test_any_bytes_in_a_comment_leave_the_lines_after_it(comment):
    Path("file").write_bytes(b"# " + comment + b"\ntorch==2.5.1\n")
    with at_worst_a_clear_error():
        assert read_text("file").endswith("\ntorch==2.5.1\n")


@quickly
@given(st.text(st.sampled_from("aZ09/@:#?[]%&=+€é\\'\""), min_size=1, max_size=8))
@example("/t")
@example("@/")
@example("@a/")
def test_no_part_of_a_password_is_shown(part):
    address = f"http://bob:S3cr{part.replace('://', '')}et@host.test:8080/whl"
    assert redact(f"Cannot reach {address}.") == "Cannot reach http://****@host.test:8080/whl."
    assert without_credentials(checked_address(address, "--index")) == "http://host.test:8080/whl"
