"""Install the hooks, and then give way to the `sitecustomize` that Python would have run without us."""

import contextlib
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def _install() -> None:
    """By path and under a private name: the job may have another environment, or a `bench` of its own."""
    path = os.path.join(os.path.dirname(HERE), "hooks", "__init__.py")
    spec = importlib.util.spec_from_file_location("_loaderbench_hooks", path)
    if spec and spec.loader:
        hooks = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hooks)
        hooks.install()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    with contextlib.suppress(Exception):
        _install()
    _ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
