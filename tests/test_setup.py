"""What setup.py does with earlier builds, and without a compiler. Nothing is compiled."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

FOR_OTHER_ABIS = {"_kernel.cpython-310-x86_64-linux-gnu.so", "_kernel.cpython-314t-x86_64-linux-gnu.so", "_kernel.pyi"}
REPLACED = {"_kernel.abi3.so", "_kernel.cpython-311-x86_64-linux-gnu.so", "_kernel.cpython-313-darwin.so"}


@pytest.fixture
def native(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "setup.py", tmp_path)
    (folder := tmp_path / "loaders/native").mkdir(parents=True)
    (folder / "module.c").touch()
    return folder


def build_without_a_compiler(native, **variables):
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    variables = {
        **os.environ,
        "CC": "no-such-compiler",
        "CIBUILDWHEEL": "",
        "LOADERBENCH_REQUIRE_NATIVE": "",
        **variables,
    }
    return subprocess.run(command, cwd=native.parents[1], env=variables, capture_output=True, text=True)


@pytest.mark.skipif(sys.version_info < (3, 11) or sysconfig.get_config_var("Py_GIL_DISABLED"), reason="no stable ABI")
def test_no_earlier_build_is_left_to_hide_the_stable_one(native):
    for name in FOR_OTHER_ABIS | REPLACED:
        (native / name).touch()
    build_without_a_compiler(native)
    assert {path.name for path in native.glob("_kernel*")} == FOR_OTHER_ABIS


@pytest.mark.parametrize("variable", ["CIBUILDWHEEL", "LOADERBENCH_REQUIRE_NATIVE"])
def test_an_install_does_without_a_compiler_but_wheels_and_tests_do_not(native, variable):
    assert build_without_a_compiler(native).returncode == 0
    refused = build_without_a_compiler(native, **{variable: "1"})
    assert refused.returncode == 1 and "no-such-compiler" in refused.stderr
