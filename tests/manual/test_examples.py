"""Every Python example in the README and under docs/ runs. test_commands.py runs those that are whole files.

A page's examples run in order and share their variables, in a folder of sample files. They may call `train_step`
without defining it. Where "It prints:" follows an example, the block after that must be what it printed.
"""

import os
import re
import shutil
import socket
from contextlib import ExitStack
from unittest import mock

import pytest
import torch

import loaders
from bench.cli import app
from bench.integrations import ultralytics

from ..loaders.sources.server import point_clients_at, serving
from . import sample_files
from .pages import DOCS, FILE, README, text_of

EXAMPLE = re.compile(r"^```py(?:thon)?\n(.*?)^```\n(?:\nIt prints:\n\n```\w*\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
FRAMEWORKS = re.compile(
    r"^(import lightning|from (lightning|accelerate)\b|from transformers import .*Trainer)", re.MULTILINE
)


def without_files(page):
    return FILE.sub(lambda found: "\n" * found[0].count("\n"), text_of(page))


def pages():
    for page in [README, *DOCS]:
        if "```py" in (text := without_files(page)):
            marks = [pytest.mark.integration, pytest.mark.timeout(400)] if FRAMEWORKS.search(text) else []
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The stand-in for S3, the Hub and a web server. It serves the sample files."""
    root = tmp_path_factory.mktemp("samples")
    sample_files.write(root)
    with serving(root) as running:
        yield running


@pytest.fixture(autouse=True)
def workplace(server, tmp_path, monkeypatch):
    """A folder with the sample files, from where nothing but loopback is reached. Global state is put back."""
    shutil.copytree(server.root, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    point_clients_at(server.url, monkeypatch)
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"An example wants to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with mock.patch.dict(os.environ), torch.random.fork_rng(devices=[]):
        yield


@pytest.fixture
def text(page):
    """The page. If it uses Ultralytics, that is started offline, and its changes to the process are undone."""
    text = without_files(page)
    with ExitStack() as undo:
        if "from ultralytics import" in text:
            ultralytics.load()
            undo.enter_context(ultralytics.contained())
        yield text


def extract_features():
    with pytest.raises(SystemExit) as stop:
        app(["extract", "photos/", "--encoder", "simulated:9999", "--seeded", "--device", "cpu", "--out", "features/"])
    assert not stop.value.code


@pytest.mark.parametrize("page", list(pages()))
def test_the_examples_run(page, text, server, capsys):
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```py")
    trained = []
    names = {"__name__": "__main__", "train_step": lambda images, *targets: trained.append(len(images))}
    for example in examples:
        code, printed = example.groups()
        code = code.replace("https://example.org", f"{server.url}/good")
        # Ultralytics would save its run beside its own package, and its plots take longer than the training.
        code = code.replace(".train(data=", f".train(project={os.getcwd()!r}, plots=False, data=")
        if "features/index.csv" in code:
            extract_features()
        trained.clear()
        capsys.readouterr()
        lines_before = text.count("\n", 0, example.start(1))  # so that a traceback shows the page's own line
        exec(compile("\n" * lines_before + code, page, "exec"), names)
        if "train_step(" in code:
            assert trained and sum(trained) % sample_files.IMAGES == 0, code
        if printed:
            assert capsys.readouterr().out == printed
    # An example that only builds a data set must have built one that loads.
    for value in names.values():
        if isinstance(value, loaders.ImageDataset | loaders.DetectionDataset):
            assert value[0][0].shape[0] == 3
