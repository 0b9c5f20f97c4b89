"""Build the C extension. pyproject.toml can't, because the flags depend on the compiler and the ABI on the Python."""

import os
import re
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("loaders/native")
# The buffer protocol joined the stable ABI in 3.11. A free-threaded Python does not have that ABI.
IS_STABLE = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
BUILT_WITHOUT_STABLE_ABI = re.compile(r"(cpython-|cp)(310|3\d+t)-")

# A multiplication fused with an addition would round differently from one CPU to the next.
# The two -fno options let loops of floats be vectorised, and change no result.
GCC_FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden", "-DNDEBUG"]
MSVC_FLAGS = ["/std:c11", "/fp:precise", "/D_USE_MATH_DEFINES", "/DNDEBUG"]


class BuildKernel(build_ext):
    def run(self) -> None:
        self.remove_earlier_builds(Path(self.build_lib, NATIVE))
        if self.inplace:
            self.remove_earlier_builds(NATIVE)
        super().run()

    def remove_earlier_builds(self, folder: Path) -> None:
        """Python prefers a library that is named for its own version, and would go on importing the old code.

        A stable build replaces those of all the Pythons that it serves. The others' builds stay.
        """
        (folder / f"_kernel{EXTENSION_SUFFIXES[0]}").unlink(missing_ok=True)
        for library in folder.glob("_kernel.*") if IS_STABLE else ():
            if library.suffix in (".so", ".pyd") and not BUILT_WITHOUT_STABLE_ABI.search(library.name):
                library.unlink()

    def build_extension(self, extension: Extension) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS if is_msvc else GCC_FLAGS
        extension.libraries = [] if is_msvc else ["m"]
        super().build_extension(extension)


kernel = Extension(
    "loaders.native._kernel",
    sources=sorted(path.as_posix() for path in NATIVE.rglob("*.c")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
    py_limited_api=IS_STABLE,
    # Without a compiler the install still succeeds, and the first loader warns.
    # A wheel for others must have the C, and so must the tests, or a compile error would go unseen.
    optional=not (os.environ.get("CIBUILDWHEEL") or os.environ.get("LOADERBENCH_REQUIRE_NATIVE")),
)

setup(
    ext_modules=[kernel],
    cmdclass={"build_ext": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE else {},
)
