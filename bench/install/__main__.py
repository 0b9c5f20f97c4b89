"""`python -m bench.install VENV KIND [PIP ARGUMENT...]`: install the arguments, or with none, torch for KIND."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from .environment import Environment, Request

if __name__ == "__main__":
    folder, kind, *requirements = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled job also tidies up
    try:
        request = Request(kind, os.environ.get("TORCH_INDEX", "").strip(), os.environ.get("NPU_TORCH", "").strip())
        environment = Environment(Path(folder), request)
        environment.add(requirements) if requirements else environment.prepare()
    except (ValueError, OSError) as error:
        sys.exit(f"loaderbench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
