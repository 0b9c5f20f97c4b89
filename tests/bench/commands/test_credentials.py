"""A command that refuses its input repeats no credential. Nothing here gets as far as a request."""

import json
import sys
from pathlib import Path

import pytest

from bench import cli
from bench.system.processes import one_line

URL = "https://bob:swordfish@127.0.0.1/a.yaml?signature=marmalade"
LONG = URL.replace("swordfish", "swordfish" * 10)  # a message that is cut short would lose the @
TRAIN = {"pipe_step": {"type": "TrainPipeStep"}}
BENCH = {"pipe_step": {"type": "BenchPipeStep"}, "model": {"name": "none"}}


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.delenv("LOADERBENCH_DEBUG", raising=False)
        monkeypatch.setattr(sys, "argv", ["loaderbench", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert stop.value.code
        said = " ".join([str(stop.value.code), *capsys.readouterr()])
        stored = [path.read_text() for path in Path().rglob("*") if path.is_file()]
        assert not [text for text in [said, *stored] if "swordfish" in text or "marmalade" in text]
        return said

    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile", "--", "HF_TOKEN=swordfish", "python"], "put `env` before it"),
        (["monitor", "--", "sh job.sh --key swordfish"], "without quotes"),
        (["monitor", "--", URL], "not a program"),
        (["run", URL], "https://127.0.0.1/a.yaml)"),
        (["run", URL.replace("swordfish", "a/b?swordfish")], "https://127.0.0.1/a.yaml)"),
        (["report", URL], "does not exist"),
        (["train", "--data", URL], "on this disk"),
        (["run", "--weights", URL], "Download it"),
        (["run", "--encoder", URL], "Download it"),
    ],
)
def test_a_command_line_is_refused_without_its_secrets(refusal, arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (BENCH | {"dataset": {"data_path": URL}}, "can't be an address"),
        (BENCH | {"dataset": {"data_path": "pipe:fetch --key swordfish"}}, "can't be an address"),
        (TRAIN | {"dataset": {"common": {"data_path": URL}}}, "can't be an address"),
        (TRAIN | {"dataset": {"data_path": [LONG]}}, "valid string"),
        (TRAIN | {"dataset": {"train": LONG}}, "keys and values"),
        (BENCH | {"model": {"name": "ofa-tiny", "pretrained_model_file": URL}}, "Download it"),
    ],
)
def test_an_experiment_is_refused_without_its_secrets(refusal, tmp_path, step, message):
    (tmp_path / "a.yml").write_text(json.dumps({"pipeline": ["one"], "one": step}))
    assert message in refusal("experiment", str(tmp_path / "a.yml"))


@pytest.mark.parametrize(
    "arguments",
    [["run"], ["tune"], ["monitor", "--device", "cpu"], ["profile"], ["train"], ["experiment"]],
    ids=lambda arguments: arguments[0],
)
def test_an_address_for_the_output_does_not_become_a_local_folder(refusal, tmp_path, arguments):
    out = "s3://bob:swordfish@bucket/a.csv"
    step = BENCH | {"loaders": [{"title": "a", "loader": "threads"}]}
    file = {"general": {"task": {"local_base_path": out}}, "pipeline": ["one"], "one": step}
    (tmp_path / "a.yml").write_text(json.dumps(file))
    given = [str(tmp_path / "a.yml")] if arguments == ["experiment"] else ["--out", out]
    job = [sys.executable, "-V"] if arguments[0] in ("monitor", "profile") else []
    assert "Nothing is uploaded" in refusal(*arguments, *given, *job)
    assert not list(Path().iterdir())


def test_the_error_that_a_report_keeps_of_a_loader_has_no_credentials():
    assert one_line(OSError(f"403 for {LONG}")) == "403 for https://127.0.0.1/a.yaml"
    worker = RuntimeError(f"Caught it.\nOriginal Traceback (most recent call last):\nOSError: 403 for {URL}\n")
    assert one_line(worker) == "OSError: 403 for https://127.0.0.1/a.yaml"


def test_a_token_in_an_addresses_fragment_is_left_out():
    assert "SECRET" not in one_line(OSError("No answer from https://example.org/a.tar#token=SECRET"))
