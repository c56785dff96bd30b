import random
import string

import pytest

from gpuwizard.model.problem import redact


@pytest.mark.parametrize(
    ("address", "secret"),
    [
        ("https://{}@lab.test/simple", "ann:hunter2"),
        ("https://lab.test/x.whl?token={}&a=1", "hunter2"),
        ("https://lab.test/t/{}/channel", "an-easy-one"),
        ("https://lab.test/t/{}/channel", "rose"),
        ("https://lab.test/priv/{}/org/repo/pypi/simple", "rose"),
        ("https://dl.cloudsmith.test/{}/org/repo/python/simple/", "sun.shine"),
        ("lab.test/t/{}/channel/linux-64", "an-easy-one"),
        ("https://dl.lab.test/{}/org/repo/python/simple/", "k3Xp9QzL2mWv7aBc"),
        ("http://127.0.0.1:8080/{}/whl", "s3cr3tT0k3n"),
        ("http://127.0.0.1:8080/{}/whl", "SECRETTOKEN123"),
        ("https://lab.test/{}", "0123456789abcdef0123"),
        ("https://lab.test/{}/x-1.0-py3-none-any.whl", "3f2b8c1e-9d4a-4c6b-8e7f-1a2b3c4d5e6f"),
    ],
)
def test_a_secret_is_hidden_wherever_an_address_has_it(address, secret):
    assert redact(f"See {address.format(secret)} now") == f"See {address.format('****')} now"


@pytest.mark.parametrize(
    "text",
    [
        "https://dl.cloudsmith.test/public/org/repo/python/simple/",
        "/tmp/t/a_folder_of_mine/requirements.txt",
        "https://download.pytorch.org/whl/cu126/torch-2.6.0%2Bcu126-cp311-cp311-win_amd64.whl",
        f"https://files.test/packages/ab/cd/{'0a1b' * 15}/x-1.0.tar.gz",
        f"https://git.test/NVlabs/StyleGAN2-ADA-PyTorch/tree/{'0a1b' * 10}/ops",
        f"git+https://git.test/facebookresearch/detectron2.git@{'0a1b' * 10}",
        "https://lab.test/manylinux2014/cu121torch24/ubuntu2204/py310_cu118_pyt201/tokenizers/",
        "https://git.test/AUTOMATIC1111/3DGaussianSplatting/Pointnet2_PyTorch",
    ],
)
def test_ordinary_paths_stay(text):
    assert redact(text) == text


def test_a_token_that_came_from_a_variable_is_hidden_whatever_it_looks_like(monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "rose")
    monkeypatch.setenv("LAB_GROUP", "vision")
    assert redact("https://lab.test/rose/vision/whl") == "https://lab.test/****/vision/whl"


def test_nearly_every_random_token_is_found():
    choose = random.Random(0).choices
    tokens = ["".join(choose(string.ascii_letters + string.digits, k=16)) for _ in range(1000)]
    missed = [token for token in tokens if token in redact(f"https://lab.test/{token}/simple")]
    assert len(missed) <= 10
