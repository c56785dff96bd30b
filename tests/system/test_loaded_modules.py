import shutil
import sys
import types

import pytest

from gpuwizard.probe.python.kernel import loaded_packages


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the record of a package with these files, where this process finds it."""
    site = tmp_path / "site-packages"

    def write(name, *files):
        info = site / f"{name.replace('-', '_')}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))
        monkeypatch.syspath_prepend(site)
        return info

    return write


@pytest.mark.parametrize(
    ("file", "module"),
    [
        ("fastops.cpython-311-x86_64-linux-gnu.so", "fastops"),
        ("fastops.cp311-win_amd64.pyd", "fastops"),
        ("_fastops.abi3.so", "_fastops"),
        ("fastops.so", "fastops"),
        ("fastops.py", "fastops"),
        ("fastops/__init__.py", "fastops"),
        ("lab/fastops/__init__.py", "lab.fastops"),
    ],
)
def test_a_package_is_loaded_by_any_of_its_modules(install, file, module):
    install("my-kernels", file)
    assert loaded_packages(["my-kernels"], {module}) == ("my-kernels",)
    assert loaded_packages(["my-kernels"], {"lab", "other"}) == ()


def test_what_setuptools_loads_into_every_python_does_not_count(install):
    install("setuptools", "_distutils_hack/__init__.py", "setuptools/__init__.py")
    assert loaded_packages(["setuptools"], {"_distutils_hack"}) == ()
    assert loaded_packages(["setuptools"], {"_distutils_hack", "setuptools"}) == ("setuptools",)


def test_a_removed_package_is_known_by_the_module_that_it_left(install, monkeypatch):
    info = install("my-kernels", "fastops.so")
    module = types.ModuleType("fastops")
    module.__file__ = str(info.with_name("fastops.so"))
    monkeypatch.setitem(sys.modules, "fastops", module)
    shutil.rmtree(info)
    assert loaded_packages(["my-kernels", "never-loaded"], set(sys.modules)) == ("fastops",)


def test_condas_name_for_torch_counts():
    assert loaded_packages(["pytorch", "_openmp_mutex"], {"torch"}) == ("pytorch",)
