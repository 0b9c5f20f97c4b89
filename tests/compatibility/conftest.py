import json
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session", params=["41fe4f8", "40d63e6"])
def release(request):
    return Path(__file__).with_name(f"release-{request.param}")


@pytest.fixture
def stores(release, tmp_path, monkeypatch):
    """A copy of all that the release stored, as the working directory. The images have moved, as a user's may."""
    folder = shutil.copytree(release, tmp_path / "stores")
    shutil.copy(release.with_name("frozen_model.py"), folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    yield folder
    sys.modules.pop("frozen_model", None)


@pytest.fixture(scope="session")
def draws(release):
    return json.loads((release / "expected/draws.json").read_text())


@pytest.fixture(scope="session")
def released(release):
    return json.loads((release / "expected/surface.json").read_text())
