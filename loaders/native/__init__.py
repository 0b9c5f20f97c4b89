"""All our C. `kernel` is the compiled module, or None where it could not be compiled."""

import os

from ..checks import one_of

try:
    from . import _kernel as kernel
except ImportError:
    kernel = None  # type: ignore[assignment]

VARIABLE = "LOADERBENCH_INSTRUCTIONS"

_forced = os.environ.get(VARIABLE, "").strip().lower()
if kernel and _forced:
    kernel.use(one_of(f"On this CPU, {VARIABLE}", _forced, kernel.instruction_sets()))

# Our portable C is slower than libjpeg-turbo's vector code, so it decodes JPEGs only when it is asked for by name.
decodes_jpeg = bool(kernel and (_forced or kernel.instructions() != "portable"))


def instructions() -> str:
    """What the C uses here: "avx512-vbmi", "avx512", "avx2", "neon" or "portable"; or "torch" if there is no C."""
    return kernel.instructions() if kernel else "torch"
