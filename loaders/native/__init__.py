"""All our C. `kernel` is the compiled module, or None where it could not be compiled."""

import os
import warnings
from importlib.util import find_spec

from ..checks import one_of

# The folder shows when a script is importing an uncompiled checkout instead of the installed package.
why_missing = f"it was not compiled in {os.path.dirname(__file__)}"
try:
    from . import _kernel as kernel
except ImportError as error:
    kernel = None  # type: ignore[assignment]
    if find_spec(f"{__name__}._kernel"):
        why_missing = f"it cannot be loaded ({error})"

COST = (
    "A Preprocess runs in Pillow, and loaders.compile and loaders.DataLoader run your own transform, so they are "
    "hardly faster than torch."
)
if os.path.exists(os.path.join(os.path.dirname(__file__), "..", "..", "setup.py")):
    FIX = (
        "That is a checkout. If loaderbench is installed, run your script from another folder. "
        "Or run `pip install -e .` in the checkout, with a C compiler and Python's headers."
    )
else:
    FIX = (
        "Run pip install with --force-reinstall --no-deps --no-cache-dir, either on a wheel of loaderbench, "
        "or on its source once you have a C compiler and Python's headers."
    )
NO_VECTOR_CODE = "loaderbench has no vector code here, so it gains less, and a Dataset of your own runs as it is."
VECTOR_FIX = "Full speed needs a CPU with AVX2 or NEON, and a build by GCC or Clang."
# In the environment, so that spawned workers, which import the script and unpickle the transform again, inherit it.
_HAS_WARNED = "_LOADERBENCH_WARNED_OF_NATIVE_CODE"

VARIABLE = "LOADERBENCH_INSTRUCTIONS"

_forced = os.environ.get(VARIABLE, "").strip().lower()
if kernel and _forced:
    kernel.use(one_of(f"On this CPU, {VARIABLE}", _forced, kernel.instruction_sets()))

# Our portable C is slower than libjpeg-turbo's vector code, so it decodes JPEGs only when it is asked for by name.
decodes_jpeg = bool(kernel and (_forced or kernel.instructions() != "portable"))


def instructions() -> str:
    """What the C uses here: "avx512-vbmi", "avx512", "avx2", "neon" or "portable"; or "torch" if there is no C."""
    return kernel.instructions() if kernel else "torch"


def has_vector_code() -> bool:
    """False where the compiler could not build any, or this CPU can run none."""
    return bool(kernel and len(kernel.instruction_sets()) > 1)


def warn_if_slow() -> None:
    """Once in a program, at the line that called the caller."""
    if not (has_vector_code() or os.environ.get(_HAS_WARNED)):
        os.environ[_HAS_WARNED] = "1"
        missing = f"loaderbench's native code is missing: {why_missing}. {COST} {FIX}"
        warnings.warn(f"{NO_VECTOR_CODE} {VECTOR_FIX}" if kernel else missing, RuntimeWarning, 3)
