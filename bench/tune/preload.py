"""What the row processes' server imports ahead of time. It prints a traceback for any failure but an ImportError."""

import importlib

from ..system import torch_import

torch_import.require()
importlib.import_module("bench.measure.row_process")
