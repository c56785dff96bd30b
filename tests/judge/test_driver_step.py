import pytest

from gpuwizard.judge import facts
from gpuwizard.judge.advice import with_driver_step
from gpuwizard.model.problem import Problem
from gpuwizard.model.versions import Version
from gpuwizard.probe.host import distribution
from tests.machines import chooser, snapshot_file
from tests.values import Gpu, Machine

RTX_5090, GTX_1080, K80, T4 = ("RTX 5090", "12.0"), ("GTX 1080", "6.1"), ("K80", "3.7"), ("T4", "7.5")  # fmt: skip


def step(*cards, cuda=None, **machine):
    gpus = tuple(Gpu("nvidia", *card) for card in cards)
    machine = Machine(**{"os": "linux", "gpus": gpus, **machine})
    return with_driver_step(Problem("no-driver", "No driver."), machine, Version.parse(cuda))


@pytest.mark.parametrize(
    ("cards", "system", "cuda", "told", "command"),
    [
        ([RTX_5090], {"distribution": "ubuntu"}, "12.8", "driver 570 or newer", "sudo apt install nvidia-driver-580-open"),
        ([RTX_5090], {"distribution": "ubuntu"}, None, "driver 580 or newer", "sudo apt install nvidia-driver-580-open"),
        ([GTX_1080], {"distribution": "ubuntu"}, None, "driver 525 to 580 (later ones", "sudo apt install nvidia-driver-580"),
        ([GTX_1080, T4], {"distribution": "ubuntu"}, "12.6", "525 to 580", "sudo apt install nvidia-driver-580"),
        ([K80], {"distribution": "ubuntu"}, None, "450 to 470", "sudo apt install nvidia-driver-470"),
        ([()], {"distribution": "ubuntu"}, None, "Install NVIDIA's driver,", "sudo ubuntu-drivers install"),
        ([GTX_1080], {"distribution": "fedora"}, None, "RPM Fusion", "sudo dnf install akmod-nvidia-580xx xorg-x11-drv-nvidia-580xx-cuda"),
        ([RTX_5090], {"distribution": "debian"}, None, "debian.html", None),
        ([RTX_5090], {"distribution": "rhel"}, None, "open kernel modules", None),
        ([T4], {"os": "windows"}, "12.6", "528 or newer from https://www.nvidia.com/drivers", None),
        ([T4], {"distribution": "ubuntu", "wsl": True, "container": True}, "13.0", "never inside WSL", None),
    ],
)  # fmt: skip
def test_each_system_gets_its_branches_and_its_command_or_page(cards, system, cuda, told, command):
    problem = step(*cards, cuda=cuda, **system)
    assert told in problem.fix
    assert problem.command == command


@pytest.mark.parametrize(
    "place", [{"platform": "colab"}, {"container": True}, {"env": {"SLURM_JOB_GPUS": "0"}}]
)
def test_who_cannot_change_the_driver_gets_a_build_and_a_sentence_to_send(place):
    problem = step(T4, cuda="13.0", driver="550.54.15", distribution="ubuntu", **place)
    assert problem.remedy.variant.startswith("cu12") and problem.command is None
    assert "\"Please install NVIDIA's driver 580 or newer" in problem.fix


def test_no_driver_is_advised_that_has_dropped_the_card():
    problem = step(K80, cuda="12.1", driver="470.82", distribution="ubuntu")
    assert "470 is the last" in problem.fix and problem.command is None
    assert problem.remedy.variant.startswith("cu11")


def test_the_chooser_gives_the_step_where_only_a_driver_will_do(full_index):
    file = snapshot_file(RTX_5090, driver="470.82", distribution="ubuntu")
    refusal = chooser("--snapshot", file).choice().refusal
    assert "driver 570 or newer" in refusal.fix
    assert refusal.command == "sudo apt install nvidia-driver-580-open"
    assert refusal.fix.startswith("Install NVIDIA's") and refusal.fix.endswith("--variant cpu.")
    (floor,) = refusal.evidence
    assert "needs driver 570 or newer" in floor


@pytest.mark.parametrize("container", [True, False])
def test_a_build_that_the_hosts_driver_holds_back_comes_with_the_sentence(full_index, container):
    choice = chooser("--snapshot", snapshot_file(T4, driver="470.82", container=container)).choice()
    (note,) = (note for note in choice.notes if note.code == "newer-with-driver")
    assert choice.selected
    assert ("\"Please install NVIDIA's driver 580 or newer" in note.fix) == container


def test_each_row_names_its_source():
    table = facts.table("drivers")
    rows = [*table["last_branches"], *table["systems"].values(), table["open_modules"]]
    assert all(row["source"] for row in rows)


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ('VERSION_ID="24.04"\nID=ubuntu\nID_LIKE=debian', "ubuntu"),
        ('ID=linuxmint\nID_LIKE="ubuntu debian"', "ubuntu"),
        ('ID="rocky"\nID_LIKE="rhel centos fedora"', "rhel"),
        ("ID=fedora", "fedora"),
        ('ID="amzn"\nID_LIKE="fedora"', None),
        ("ID=arch", None),
    ],
)
def test_the_family_of_a_linux_is_read_from_os_release(tmp_path, text, family):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").write_text(text)
    assert distribution(tmp_path) == family
