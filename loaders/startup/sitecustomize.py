"""Install the hook, and then give way to the `sitecustomize` that Python would have run without us."""

import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))

if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    # By path, since importing the package would import torch.
    _spec = importlib.util.spec_from_file_location("_loaderbench_startup", os.path.join(HERE, "__init__.py"))
    assert _spec and _spec.loader
    _spec.loader.exec_module(_startup := sys.modules.setdefault(_spec.name, importlib.util.module_from_spec(_spec)))
    _startup.install()
    _ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
