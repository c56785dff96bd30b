import json

import pytest

from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.diagnosis.privacy import anonymous, report
from gpuwizard.doctor.examine import read_paste
from gpuwizard.model.snapshot import Snapshot
from tests.values import Gpu, Installed, Machine


def reported(name="Tesla T4", error=None):
    machine = Machine(os="linux", driver="550.54.15", gpus=(Gpu("nvidia", name, "7.5"),))
    snapshot = Snapshot(machine, Installed(packages={"torch": "2.5.1+cpu"}), error)
    return report(snapshot, diagnose(snapshot))


def test_the_report_has_the_cause_the_cure_and_the_machine():
    text = reported()
    assert "**Error** `cpu-build`: torch 2.5.1 (CPU) cannot use your Tesla T4." in text
    assert "gpuwizard install --yes --torch 2.5.1 --variant cu124" in text
    assert "550.54.15" in text


def test_an_open_question_is_not_reported_as_healthy():
    assert "No problem" not in report(Snapshot(), diagnose(Snapshot()))


def test_foreign_text_cannot_become_markup():
    text = reported("<b>[x](y)", error="Error: ```\n# a heading")
    assert r"your \<b\>\[x\](y)" in text
    assert "````text\nError: ```\n````" in text


@pytest.mark.parametrize(
    ("text", "private"),
    [
        (r'File "C:\Users\Ana Lima\env\torch\x.py"', "Lima"),
        ("/scratch/alima/run and /proj/alima/data", "alima"),
        ("[alima@node17 ~]$ hostname\nnode17", "node17"),
        ("node17:4411:4411 [0] NCCL WARN Connect to 10.1.2.3<4000> failed", "node17"),
        ("NCCL WARN Connect to 10.1.2.3<4000> failed", "10.1.2.3"),
        ("write to a.lima@example.edu", "lima"),
        ("WANDB_API_KEY=0123abcd", "0123abcd"),
        ("login('hf_abcdefghijklmnopqrst')", "abcdefgh"),
        ("https://ana:pw@mirror.example.edu/simple", "example"),
        ("cannot open /home/students/alima/x.py", "alima"),
        ("cannot open /data/alima/env/lib/python3.11/site-packages/torch/x.py", "alima"),
        ("srun: error: gpu-server: task 0: Exited with exit code 1", "gpu-server"),
        ("[c10d] The client socket has failed to connect to [n7.example.edu]:29500", "example"),
        ("failed to connect to (10.20.30.40, 29500)", "10.20"),
        ("Command '['train', '--token', 'alpine', '--wandb-key', '12345']' returned 1", "alpine"),
        ("with '--wandb-key', '12345'", "12345"),
        ("cannot reach db7.lab.example as root with password hunter2", "hunter2"),
        ("cannot reach db7.lab.example, my password is memory", "is memory"),
        ("NCCL WARN no route from quokka-gpu3", "quokka"),
        ("export LD_LIBRARY_PATH=/net/quokka/cuda/lib64", "quokka"),
        ("alima may not write on quokka", "alima"),
        ("(UUID: GPU-1a2b3c4d-0000-1111-2222-333344445555)", "1a2b3c4d"),
    ],
)
def test_nothing_private_is_reported(text, private):
    for error in (text, f"RuntimeError: {text}", f"{text} CUDA out of memory"):
        assert private not in reported(error=error)
        assert private not in json.dumps(read_paste(f"{error}\ntorch 2.5.1").to_json())


@pytest.mark.parametrize(
    "line",
    [
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
        "RuntimeError: CUDA error: operation not permitted when stream is capturing",
    ],
)
def test_an_ordinary_error_line_is_reported_whole(line):
    assert f"\n{line}\n" in reported(error=f"[rank0] node7: {line}")


def test_versions_and_system_paths_are_not_mistaken_for_private():
    text = "/usr/local/cuda/lib64/libcudnn.so.9: nvidia-cudnn-cu12 9.1.0.70"
    assert anonymous(text, context="/home/nvidia/x") == text


def test_a_finding_does_not_name_a_private_package():
    snapshot = parse_paste(
        'File "/env/site-packages/transformers/a.py", line 1, in f\n'
        "ImportError: cannot import name 'Net' from 'acmeproj'"
    )
    findings = diagnose(snapshot)
    assert "acmeproj" in findings[0].summary
    assert "acmeproj" not in (text := report(snapshot, findings)) and "transformers" in text
