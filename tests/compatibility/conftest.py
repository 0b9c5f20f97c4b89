import json
import shutil
import sys
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("release-0.1.0")


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """A copy of all that the release stored, as the working directory. The images have moved, as a user's may."""
    folder = shutil.copytree(RELEASE, tmp_path / "stores")
    shutil.copy(RELEASE.with_name("frozen_model.py"), folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    yield folder
    sys.modules.pop("frozen_model", None)


@pytest.fixture(scope="session")
def draws():
    return json.loads((RELEASE / "expected/draws.json").read_text())


@pytest.fixture(scope="session")
def released():
    return json.loads((RELEASE / "expected/surface.json").read_text())
